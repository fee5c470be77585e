"""Releases in order, the fixes that they shipped, the regression gate, and risk before deployment."""

from failgraph.memory.releases.order import release_order, set_release_order

__all__ = ["release_order", "set_release_order"]
