"""One client, with its cache and budget, for every job that asks a model."""

from failgraph.llm.client import LlmClient
from failgraph.llm.errors import BudgetExceeded, LlmError, LlmUnavailable
from failgraph.llm.session import ReplyCache, Session
from failgraph.llm.settings import LlmSettings
