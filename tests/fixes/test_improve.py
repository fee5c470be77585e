import pytest
from typer.testing import CliRunner

from failgraph import Client, InvalidInput, improve
from failgraph.cli.app import app
from failgraph.fixes.brief import render_brief
from failgraph.fixes.edits import Edit, objection_to
from failgraph.fixes.improve import split_by_task
from failgraph.fixes.proposals import Improvement
from tests.fixes.conftest import PROMPT, TOOLS, hotel_model
from tests.made_up import CURE, guessed, passed, release


@pytest.fixture
def pattern_id(embedded):
    runs = [run | {"tools": TOOLS} for run in release("1.0", failures=9, runs=20, prompt=PROMPT)]
    return embedded.ingest(runs).runs[0].diagnosis.pattern_id


def test_a_planted_flaw_goes_from_failing_runs_to_a_held_fix(embedded, pattern_id, llm):
    llm.edits = [{"text": "Always greet Ada."}, {"text": "Be kind."}, {"text": CURE, "line": 3}]
    budgets, calls = [], []

    found = improve(
        embedded, pattern_id, respond=hotel_model, on_budget=budgets.append, progress=calls.append
    )

    assert (found.verdict, [bool(one.edit) for one in found.attempts]) == ("proved", [False, True, True])
    assert f" Cancel a booking when its guest asks.\n+{CURE}\n Be brief." in found.diff
    assert (found.search.runs, found.unseen.runs, found.unseen.old.rate, found.unseen.candidate.rate) == (
        3,
        6,
        1,
        0,
    )
    assert sum(calls) == found.cost.calls <= budgets[0].calls
    *_, last = (asked.material for asked in llm.requests if asked.prompt.startswith("You mend"))
    assert "Be kind." in last and "0 of 9 answers were right" in last
    seen, unseen = split_by_task(embedded.patterns.cases(pattern_id, failed=24, passed=24))
    shown = [
        [case.did.tool_calls[0].arguments["booking"] in last for case in part.failed]
        for part in (seen, unseen)
    ]
    assert shown == [[True] * 3, [False] * 6]
    embedded.proposals.add(pattern_id, Improvement(agent="hotel", verdict="no_edit", summary="A later try."))
    assert f"+{CURE}" in render_brief(embedded.patterns.brief(pattern_id))

    embedded.ingest(release("1.1", failures=9, runs=20, prompt=PROMPT))
    embedded.ingest(release("1.2", failures=0, runs=20, prompt=f"{PROMPT}\n- {CURE.lower()}"), candidate=True)
    assert embedded.fixes.list().fixes == []
    embedded.releases.ship("hotel", "1.2")

    [fix], [_, kept] = embedded.fixes.list().fixes, embedded.proposals.list(pattern_id).proposals
    assert (fix.release, fix.state, kept.shipped_in) == ("1.2", "held", "1.2")
    assert embedded.patterns.brief(pattern_id).held_lines == [CURE.lower()]

    embedded.releases.ship("hotel", "1.2", shipped=False)
    embedded.ingest(passed(1, release="1.3", prompt=f"{PROMPT}\n{CURE}"))
    assert [fix.release for fix in embedded.fixes.list().fixes] == ["1.3"]


def test_an_edit_to_a_tool_is_taken_up_by_the_release_that_has_it(embedded, pattern_id, llm):
    llm.edits = [{"text": CURE, "tool": "cancel_booking"}]
    assert improve(embedded, pattern_id, respond=hotel_model).verdict == "proved"

    tools = [TOOLS[0], TOOLS[1] | {"description": f"Cancel a booking. {CURE}"}]
    embedded.ingest([passed(1, release="1.1", tools=TOOLS), passed(2, release="1.2", tools=tools)])

    assert [fix.release for fix in embedded.fixes.list().fixes] == ["1.2"]


def test_an_edit_that_gains_only_where_it_was_searched_is_not_proposed(embedded, llm, monkeypatch):
    runs = [(guessed if n < 9 else passed)(n, task=f"t{n % 9}", prompt=PROMPT) for n in range(18)]
    for number, run in enumerate(runs):
        run["messages"][1]["content"] += f" Task t{number % 9}."
    pattern_id = embedded.ingest(runs).runs[0].diagnosis.pattern_id
    seen, unseen = split_by_task(embedded.patterns.cases(pattern_id, failed=24, passed=24))
    tasks = {case.task for case in seen.failed}

    def overfitted(request):
        if request["messages"][1]["content"][-3:-1] not in tasks:
            request["messages"][0]["content"] = PROMPT
        return hotel_model(request)

    found = improve(embedded, pattern_id, respond=overfitted)

    assert tasks.isdisjoint(case.task for case in (*unseen.failed, *unseen.passed))
    assert (found.edit, found.search.candidate.rate, found.unseen.candidate.rate) == (None, 0, 1)


def test_a_guard_rule_is_offered_when_no_edit_helps(embedded, pattern_id):
    found = improve(embedded, pattern_id, respond=hotel_model, edits=["Be kind."])

    rules = {rule.id: rule.state for rule in embedded.rules.list().rules}
    assert (found.verdict, found.edit, rules[found.rule_id]) == ("rule", None, "proposed")
    assert "Of the edits: No edit helped." in found.notes


@pytest.mark.parametrize(
    ("edit", "objection"),
    [
        ({"text": "Greet Ada first."}, "a name or a value"),
        ({"text": "Booking 70005 is special."}, "a name or a value"),
        ({"text": "Talk a lot.", "line": "Be brief.", "replaces": True}, "a held fix"),
        ({"text": "be brief"}, "said already"),
        ({"text": CURE, "tool": "fly"}, "no such tool"),
        ({"text": "Call find_booking first. Say that it is cancelled only when it is."}, None),
        ({"text": "Meals are extra.", "line": "Breakfast is from seven.", "replaces": True}, None),
    ],
)
def test_what_an_edit_may_not_do(cases, edit, objection):
    found = objection_to(Edit(**edit), cases.failed[0].run, [*cases.failed, *cases.passed], ["Be brief."])

    assert objection in found if objection else found is None


def test_the_command_works_through_a_server_and_the_pages_show_the_result(http, teach):
    with Client(str(http.base_url)) as client:
        pattern_id = teach(client)
        with pytest.raises(InvalidInput, match="set FAILGRAPH_LLM_MODEL"):
            improve(client, pattern_id, respond=hotel_model)
        arguments = [
            "improve",
            pattern_id,
            "--function",
            "tests.fixes.conftest:hotel_model",
            "--edit",
            f"{CURE} <b>",
        ]
        found, listed = (
            CliRunner().invoke(app, each, env={"FAILGRAPH_URL": str(http.base_url)})
            for each in (arguments, ["patterns", "proposals", pattern_id])
        )

        assert (found.exit_code, "The budget is at most" in found.stderr) == (0, True)
        assert f"+{CURE}" in found.stdout and found.stdout in listed.stdout
        for page in ("", "/brief"):
            assert f"<span>{CURE} &lt;b&gt;</span>" in http.get(f"/patterns/{pattern_id}{page}").text
        assert client.proposals.delete(client.proposals.list(pattern_id).proposals[0].id).proposals == []
