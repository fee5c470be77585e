"""Replace secrets and personal values with keyed placeholders."""

from failgraph.traces.redaction.redactor import Redactor

__all__ = ["Redactor"]
