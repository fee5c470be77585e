"""Which known failures to expect from a config that has not shipped."""

from failgraph.releases.risk.assessment import assess_risk
from failgraph.releases.risk.report import Candidate, PastConfig, Risk, RiskReport, UndoneFix

__all__ = ["Candidate", "PastConfig", "Risk", "RiskReport", "UndoneFix", "assess_risk"]
