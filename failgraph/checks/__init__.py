"""One kind of check, be it built in, learned, in a user's Python or in CEL, and one log of results."""

from failgraph.checks.audit import Audit, ConstraintUsage, Violation, audit_run, list_constraints
from failgraph.checks.protocol import Check, Precedence, Rule, Signal
from failgraph.checks.registry import check_behind, check_run, registered_checks
from failgraph.checks.weights import facts_of, weigh
