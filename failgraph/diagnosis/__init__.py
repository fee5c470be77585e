"""Where a run went wrong, and why: the evidence judge and reports. What memory knows comes as `Knowledge`."""

from failgraph.diagnosis.judge import judge_by_evidence
from failgraph.diagnosis.report import Report, build_report, render_markdown, render_text
