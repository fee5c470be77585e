"""How asking an LLM can fail. These messages are stored, so none holds a key or text from a trace."""

from failgraph.graph_schema import FailgraphError


class LlmError(FailgraphError):
    """The LLM gave no usable answer."""


class LlmUnavailable(LlmError):
    """Nothing is wrong with the question, so it may be asked again later."""


class BudgetExceeded(LlmUnavailable):
    """The agent has had its calls for the day."""


class TimedOut(LlmUnavailable):
    """The server may have read, and billed, the prompt."""


class RejectedReply(LlmError):
    """The server answered, but the answer cannot be used."""


class ContextExceeded(LlmError):
    """The prompt does not fit in the model's context."""


class Refused(LlmError):
    """The server did not take the request as it was written."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint
        """The server's words. They may echo the prompt or the key, so they are never shown."""
