"""The evidence judge, which needs no LLM."""

from failgraph.diagnosis.judge.evidence import infers_failure, judge_by_evidence

__all__ = ["infers_failure", "judge_by_evidence"]
