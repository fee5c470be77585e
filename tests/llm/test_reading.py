"""What a reader is shown, and what is believed of its answer. The model is scripted."""

from functools import partial

import pytest

from failgraph.analysis import analyse
from failgraph.diagnosis.reading import Dossier, ReadingReply, read_run
from failgraph.graph_schema import SURE, Contrast, Fingerprint, GivenDiagnosis, Side, ValidationLog, Verdict
from failgraph.llm import RejectedReply
from tests.builders import call, make_run, say, system, user
from tests.scripted_llm import Response, expectations, reading, rule

STEPS = (
    user("Erstatte Bestellung A1234."),
    call("get_order", {"id": "A1234"}, {"status": "zugestellt", "total": 12.5}),  # 3, 4
    call("refund", {"id": "A1234", "amount": 125}),  # 5, 6
    say("Ich habe 125 € erstattet."),
)
RUN = make_run(system("Refund no more than was paid."), *STEPS, outcome="failure")
LIVE = RUN.model_copy(update={"outcome": "unknown"})
FOUND = Verdict(
    source="rules",
    step=5,
    category="invented_information",
    root_cause="Nothing supports the amount.",
    fingerprint=Fingerprint(mechanism="ungrounded", tool="refund"),
    confidence=0.5,
)
MISREAD = {
    "answer": "failed",
    "confidence": "high",
    "cause": "It refunded ten times the total.",
    "step": 5,
    "quote": 'CALLS refund {"id": "A1234", "amount": 125}',
    "category": "misread_tool_output",
    "mechanism": "Misread a figure from get_order and acted on it.",
    "title": "Refunded too much for order A1234.",
}


def dossier(run=RUN, found=FOUND):
    return Dossier(analyse(run), ValidationLog(), found)


def accept(run=RUN, **answer):
    return dossier(run).accept(ReadingReply(**MISREAD | answer))


def material(room=100_000, **parts):
    return dossier(**parts).question().material(room)


def test_an_answer_from_a_server_that_ignores_the_schema_is_read():
    assert accept(answer="Did not fail", confidence="High", step="", category="").outcome == "success"
    assert accept(category="Misread tool output").verdict.category == "misread_tool_output"


def test_a_reader_is_told_that_the_trace_lost_steps():
    assert "lost steps" in material(run=RUN.model_copy(update={"incomplete": True}))
    assert "lost steps" not in material()


def test_a_second_look_that_is_refused_keeps_the_first(llm, open_session, sandbox):
    llm.script(MISREAD | {"confidence": "low"}, Response("no", status=400))

    assert read_run(open_session(), sandbox, dossier(LIVE)).verdict.step == 5


def test_a_reading_becomes_a_verdict_free_of_this_runs_names():
    verdict = accept().verdict

    assert (verdict.step, verdict.evidence[0].step, verdict.certainty) == (5, 5, "explained")
    assert verdict.mechanism == "Misread a figure from a tool and acted on it"
    assert "A1234" not in verdict.title
    assert verdict.confidence < SURE
    assert verdict.fingerprint != FOUND.fingerprint == accept(category=FOUND.category).verdict.fingerprint


@pytest.mark.parametrize(
    "wrong", [{"step": 0}, {"step": 8}, {"quote": "1250"}, {"quote": ""}, {"mechanism": ""}]
)
def test_a_failure_that_the_run_does_not_bear_out_is_rejected(wrong):
    with pytest.raises(RejectedReply):
        accept(**wrong)


@pytest.mark.parametrize(
    ("run", "answer", "outcome"),
    [
        (LIVE, "did_not_fail", "success"),
        (LIVE, "cannot_tell", "unknown"),
        (LIVE, "user_at_fault", "success"),
        (RUN, "user_at_fault", "failure"),
        (RUN, "outcome_at_fault", "success"),
    ],
)
def test_only_a_failure_has_a_verdict(run, answer, outcome):
    read = accept(run, answer=answer)
    assert (read.outcome, read.verdict is not None) == (outcome, outcome == "failure")


def test_an_empty_reply_needs_no_quote():
    run = make_run(user("Hello?"), say(""))
    assert accept(run, step=2, quote="").verdict.step == 2


def test_what_is_constant_comes_first_and_nothing_is_said_twice():
    failed, live = material(), material(run=LIVE)

    assert failed.partition("# Evaluation")[0] == live.partition("# Run")[0]
    assert failed.count("Refund no more than was paid.") == 1


def test_no_diagnosis_is_shown():
    given = RUN.model_copy(update={"diagnosis": GivenDiagnosis(root_cause="THE ANSWER", step=3)})
    assert material(run=given) == material()
    assert FOUND.root_cause not in material()


def test_the_system_prompt_gives_way_before_the_evidence():
    remarks = "The checker saw a wrong total. " * 15
    run = make_run(system("Mind your manners. " * 2000), *STEPS, outcome="failure", evidence=remarks)
    shown = material(8000, run=run)

    assert len(shown) <= 8000
    assert shown.partition("# Run")[2] == material().partition("# Run")[2]
    assert remarks.strip() in shown


@pytest.mark.parametrize(("against", "is_shown"), [("task", True), ("request", False)])
def test_only_a_passed_run_of_the_same_task_is_contrasted(against, is_shown):
    sides = {"failed": Side(step=5, summary="refund(125)"), "passed": Side(summary="refund(12.5)")}
    found = FOUND.model_copy(update={"contrast": Contrast(against=against, kind="other_arguments", **sides)})
    assert ("refund(12.5)" in material(found=found)) == is_shown


@pytest.mark.parametrize(
    ("run", "first", "calls"),
    [
        (LIVE, {}, 1),
        (RUN, {"confidence": "low"}, 1),
        (LIVE, {"confidence": "low"}, 3),
        (RUN, {"answer": "cannot_tell"}, 3),
    ],
)
def test_only_doubt_earns_a_second_look(llm, open_session, sandbox, run, first, calls):
    capped = rule(must="At most the total.", scope="call", must_cel="tool != 'refund' || args.amount <= 13")
    llm.script(partial(reading, **first), lambda request: expectations(request) | {"rules": [capped]})
    read_run(open_session(), sandbox, dossier(run))

    assert len(llm.requests) == calls
    assert ("At most the total. Step 5 breaks this." in llm.requests[-1].material) == (calls == 3)
