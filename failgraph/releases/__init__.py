"""Releases in order, the fixes that they shipped, the regression gate, and risk before deployment."""

from failgraph.graph_schema.nodes import ConfigDiff
from failgraph.memory.configs import config_names
from failgraph.memory.order import accept_release, release_order, set_release_order
from failgraph.releases.comparison import Comparison, compare_releases
from failgraph.releases.effects import is_gone
from failgraph.releases.history import History, load_history
from failgraph.releases.ledger import (
    Fix,
    SuggestedFix,
    delete_fix,
    list_fixes,
    record_fix,
    record_fix_changes,
    suggest_fixes,
)
from failgraph.releases.rates import Rate
from failgraph.releases.regressions import (
    Finding,
    GateReport,
    check_release,
    check_traffic,
    record_asks,
    unrecorded_asks,
)
from failgraph.releases.rendering import render_junit, render_markdown
from failgraph.releases.risk import Candidate, Risk, RiskReport, assess_risk
from failgraph.releases.trends import (
    Overview,
    ReleaseSummary,
    Trends,
    agent_overview,
    list_releases,
    release_trends,
)

__all__ = [
    "Candidate",
    "Comparison",
    "ConfigDiff",
    "Finding",
    "Fix",
    "GateReport",
    "History",
    "Overview",
    "Rate",
    "ReleaseSummary",
    "Risk",
    "RiskReport",
    "SuggestedFix",
    "Trends",
    "accept_release",
    "agent_overview",
    "assess_risk",
    "check_release",
    "check_traffic",
    "compare_releases",
    "config_names",
    "delete_fix",
    "is_gone",
    "list_fixes",
    "list_releases",
    "load_history",
    "record_asks",
    "record_fix",
    "record_fix_changes",
    "release_order",
    "release_trends",
    "render_junit",
    "render_markdown",
    "set_release_order",
    "suggest_fixes",
    "unrecorded_asks",
]  # fmt: skip
