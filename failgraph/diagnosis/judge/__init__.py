"""The evidence judge, which needs no LLM."""

from failgraph.diagnosis.judge.contrast import NEAR_REQUEST, closest_twins
from failgraph.diagnosis.judge.outline import Outline, Twin, goal_of, is_same_goal, outline_of
from failgraph.diagnosis.judge.verdict import judge_by_evidence
