"""Rules and names that a model writes."""

from failgraph.llm import LlmClient, LlmError, LlmSettings

__all__ = ["LlmClient", "LlmError", "LlmSettings"]
