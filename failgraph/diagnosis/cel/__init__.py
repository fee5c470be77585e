"""Constraints written in CEL: the sandbox that runs them, and the file in which users keep their own."""

from failgraph.diagnosis.cel.constraints_file import UserConstraints, load_constraints
from failgraph.diagnosis.cel.sandbox import CelSandbox

__all__ = ["CelSandbox", "UserConstraints", "load_constraints"]
