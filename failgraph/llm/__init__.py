"""One client, with its cache and budget, for every job that asks a model."""

from failgraph.llm.client import LlmClient, estimate_tokens
from failgraph.llm.errors import BudgetExceeded, LlmError, LlmUnavailable, RejectedReply
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session
from failgraph.llm.settings import LlmSettings
