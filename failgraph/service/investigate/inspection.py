"""Diagnose and audit runs with what memory knows, and store nothing."""

import logging
from collections.abc import Iterable
from functools import partial

from pydantic import Field

from failgraph.checks import Audit, audit_run
from failgraph.checks.policy import check_in_words, extract_policy
from failgraph.diagnosis import Report, build_report
from failgraph.graph_schema import Constraint, Rejection, Run
from failgraph.llm import LlmError
from failgraph.service.ingest.cases import Case, Examiner
from failgraph.service.ingest.checking import Checker, redacted_runs
from failgraph.service.ingest.sources import PerRun
from failgraph.service.llm_sessions import llm_session, require_llm
from failgraph.service.runtime import Runtime

logger = logging.getLogger(__name__)


class Reports(PerRun):
    reports: list[Report] = Field(default_factory=list)


class Audits(PerRun):
    audits: list[Audit] = Field(default_factory=list)


def diagnose_runs(runtime: Runtime, team: str, items: Iterable[Run | Rejection]) -> Reports:
    result, examiner = Reports(), Examiner(runtime, team)
    for run in redacted_runs(runtime, items, result.errors):
        result.reports.append(_report(Case(examiner, run), may_read=runtime.llm is not None))
    return result


def _report(case: Case, *, may_read: bool) -> Report:
    log, has_failed = case.log, case.has_failed()
    verdict = None if case.run.outcome == "success" else case.recalled or case.found
    if verdict and may_read and not (case.recalled and has_failed):
        try:
            read = case.read()
            log, verdict, has_failed = read.log, read.verdict or verdict, case.has_failed(read.outcome)
        except LlmError as error:
            verdict = verdict.model_copy(update={"llm_error": str(error)})
    return build_report(case.analysis, log, verdict if has_failed else None)


def _policy(runtime: Runtime, team: str, run: Run) -> list[Constraint]:
    if runtime.llm is None:
        return []
    try:
        return extract_policy(
            llm_session(runtime, team, run.agent), runtime.sandbox, run.system_prompt, run.tools
        )
    except LlmError as error:
        logger.warning("the audit goes without the rules of the system prompt: %s", error)
        return []


def audit_runs(runtime: Runtime, team: str, items: Iterable[Run | Rejection], read: bool) -> Audits:
    if read:
        require_llm(runtime)
    result, checker = Audits(), Checker(runtime, team, partial(_policy, runtime, team))
    for run in redacted_runs(runtime, items, result.errors):
        analysis, knowledge = checker.analyse(run), checker.knowledge(run)
        log = checker.check(analysis)
        if read:
            log = log.joined(
                check_in_words(llm_session(runtime, team, run.agent), run, knowledge.constraints)
            )
        result.audits.append(audit_run(analysis, log, knowledge))
    return result
