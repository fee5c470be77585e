"""Constraints written in CEL: the sandbox that runs them, and the file in which users keep their own."""

from failgraph.checks.cel.constraints_file import load_constraints
from failgraph.checks.cel.sandbox import CelRule, CelSandbox
