"""Group root causes into patterns, rank them, and grow the taxonomy above them."""

from failgraph.memory.patterns.lookup import patterns_of_causes, require_pattern

__all__ = ["patterns_of_causes", "require_pattern"]
