"""Where the judge points when no rule was broken and no run has passed."""

import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.diagnosis import build_report, judge_by_evidence, render_text
from failgraph.graph_schema import Knowledge
from tests.builders import call, make_run, say, user
from tests.traces.reading import only_run

ASK = user("How many bridges cross the river in the old town?")
BRIEF = say("You are given a question about bridges. Work it out together, and check the result.", "Planner")
PLAN = say("1. Find a list of the bridges.\n2. Count them.\n3. Report.", "Historian")
CODE = say("I will count them.\n```python\nprint(len(load('bridges')))\n```", "Coder")
AGREES = say("I have checked it, and there are **17 bridges**.", "Checker")
BYE = say("TERMINATE", "Planner")
IDLE = say("There is no code in the last 1 message to execute.", "Runner")


def ran(output, code=0):
    return say(f"exitcode: {code}\nCode output: {output}", "Runner")


def judge(*turns, knowledge=None):
    analysis = analyse(make_run(*turns, outcome="failure"))
    return judge_by_evidence(analysis, check_run(analysis, Knowledge()), knowledge or Knowledge())


@pytest.mark.parametrize(
    ("turns", "step", "agent"),
    [
        ((BRIEF, PLAN, say("From memory there are 17.", "Mapper"), AGREES, BYE), 4, "Mapper"),
        ((say("I recall that there are 17.", "Mapper"), PLAN, AGREES, BYE), 2, "Mapper"),
        ((BRIEF, CODE, ran("17"), AGREES, BYE), 3, "Coder"),
        ((BRIEF, PLAN, say("Agreed, go on.", "Checker"), BYE), 3, "Historian"),
        (
            (BRIEF, CODE, ran("no rows"), say("Try the archive.", "Checker"), CODE, ran("none found")),
            3,
            "Coder",
        ),
        ((BRIEF, IDLE, PLAN, say("I count 17.", "Mapper"), IDLE, BYE), 5, "Mapper"),
    ],
    ids=["unsupported", "unsupported opening", "computed", "no answer", "out of turns", "idle runner"],
)
def test_a_group_chat_is_traced_to_the_work_that_its_answer_rests_on(turns, step, agent):
    verdict = judge(ASK, *turns)
    assert (verdict.certainty, verdict.step, verdict.agent_at_fault) == ("likely_step", step, agent)
    assert "Runner" not in [suspect.agent for suspect in verdict.suspects]


def test_a_group_chat_with_no_request_may_go_wrong_in_its_first_message():
    assert judge(say("I recall 17 bridges.", "Mapper"), PLAN, AGREES, BYE).step == 1


@pytest.mark.parametrize(
    ("names", "roles"),
    [(("Coder", "Critic"), ["user", "assistant", "assistant"]), (("Ada", "Emil"), ["user"] * 3)],
)
def test_named_users_are_agents_only_where_their_names_are_jobs(names, roles):
    messages = [{"role": "user", "name": name, "content": "Hello."} for name in (*names, names[0])]
    assert [step.role for step in only_run({"messages": messages}).steps] == roles


def test_the_only_turn_is_a_likelier_suspect_than_the_last_of_many():
    chat = [turn for _ in range(6) for turn in (user("Go on."), say("Well."))]
    assert judge(ASK, say("Well.")).confidence > 3 * judge(*chat).confidence


def test_made_up_data_outranks_the_first_contribution():
    made_up = say("The list is offline, so let us assume 17 bridges.", "Mapper")
    verdict = judge(ASK, BRIEF, CODE, ran("no rows"), made_up, AGREES, BYE)
    assert [suspect.step for suspect in verdict.suspects][:2] == [5, 3]


def test_a_search_is_traced_to_where_the_agent_took_up_its_answer():
    verdict = judge(
        user("Who designed the oldest bridge?"),
        call("search", {"query": "oldest bridge"}, "Several bridges are old."),
        call("search", {"query": "bridge designers"}, "Ada Brunner and Emil Roth built bridges."),
        call("search", {"query": "Emil Roth biography"}, "Emil Roth was an engineer."),
        say("<answer>Emil Roth</answer>"),
    )
    assert [suspect.step for suspect in verdict.suspects] == [6, 4, 8]
    assert "from step 5" in verdict.root_cause


def test_a_lead_never_reads_as_a_cause():
    turns = ASK, BRIEF, PLAN, say("From memory there are 17.", "Mapper"), AGREES, BYE
    analysis, verdict = analyse(make_run(*turns)), judge(*turns)

    text = render_text(build_report(analysis, check_run(analysis, Knowledge()), verdict))

    assert "Likely at step 4, cause unknown" in text
    assert not any(label in text for label in ("Root cause", "Critical step", "At fault"))
    confidences = [suspect.confidence for suspect in verdict.suspects]
    assert confidences == sorted(confidences, reverse=True) and sum(confidences) < 1
    assert all(
        entry.quote in analysis.step(entry.step).content for s in verdict.suspects for entry in s.evidence
    )
