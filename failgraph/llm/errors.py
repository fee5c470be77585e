"""How asking an LLM can fail. These messages are stored, so none holds a key or text from a trace."""

from failgraph.graph_schema import FailgraphError


class LlmError(FailgraphError):
    """The LLM gave no usable answer."""


class BudgetExceeded(LlmError):
    """This process has spent its tokens."""


class LlmUnavailable(LlmError):
    """The server is down, overloaded or silent, so the same question may work later."""


class RejectedReply(LlmError):
    """The server answered, but the answer cannot be used."""


class ContextExceeded(LlmError):
    """The prompt does not fit in the model's context."""
