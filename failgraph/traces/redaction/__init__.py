"""Replace secrets and personal values with keyed placeholders."""

from failgraph.traces.redaction.redactor import Redactor, secrets_in

__all__ = ["Redactor", "secrets_in"]
