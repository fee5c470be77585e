"""The parts of diagnosis that ask an LLM: policy extraction, per-run constraints and the judge."""

from failgraph.diagnosis.llm.judge import CALLS_PER_RUN, Judgement, judge_with_llm
from failgraph.diagnosis.llm.judge_prompt import MAX_PATTERNS
from failgraph.diagnosis.llm.policy import extract_policy
from failgraph.llm.client import LlmClient
from failgraph.llm.errors import BudgetExceeded, LlmError, LlmUnavailable
from failgraph.llm.session import Session
from failgraph.llm.settings import LlmSettings

__all__ = [
    "CALLS_PER_RUN",
    "MAX_PATTERNS",
    "BudgetExceeded",
    "Judgement",
    "LlmClient",
    "LlmError",
    "LlmSettings",
    "LlmUnavailable",
    "Session",
    "extract_policy",
    "judge_with_llm",
]
