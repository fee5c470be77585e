import json
import re
import shlex

from typer.testing import CliRunner

from failgraph.cli.app import app
from failgraph.fixes.brief import render_brief
from tests.act.conftest import TOOLS
from tests.made_up import CURE, guessed, passed, timed_out


def test_a_brief_has_all_that_a_fix_needs(graph, teach):
    pattern_id = teach(graph)
    graph.fixes.record(pattern_id, agent="hotel", release="1.1", description=CURE)

    brief = graph.patterns.brief(pattern_id)
    text = render_brief(brief)

    failed, passed_run = (graph.runs.get(excerpt.run_id) for excerpt in (brief.failed, brief.passed))
    assert (failed.outcome, brief.failed.step, passed_run.outcome) == ("failure", 3, "success")
    assert re.search(r'=> \[3\] assistant: calls cancel_booking\({"booking": "BK-8000\d"}\)', text)
    assert "calls find_booking" in text.partition("## A passed run")[2]
    assert [line.number for line in brief.prompt_lines] == [3]
    assert (
        'Its next new call was find_booking({"guest": "Ada Stone"})'
        in text.partition("## What was expected")[2]
    )
    assert brief.tools[0].parameters == TOOLS[1]["parameters"]
    assert f"- In 1.1, **waiting**:\n  > {CURE}" in text
    assert f"failgraph replay {pattern_id} --prompt" in text


def test_a_passed_run_with_a_like_request_is_shown_though_it_never_calls_the_tool(embedded):
    asks_first = passed(2)
    asks_first["messages"][2:] = [{"role": "assistant", "content": "What is your booking number?"}]
    failed, _ = embedded.ingest([guessed(1), asks_first]).runs

    text = render_brief(embedded.patterns.brief(failed.diagnosis.pattern_id))

    assert "=> [3] assistant: What is your booking number?" in text


def test_replay_is_not_offered_for_an_outage(embedded):
    brief = embedded.patterns.brief(embedded.ingest(timed_out(1)).runs[0].diagnosis.pattern_id)

    assert [command.split()[1] for command in brief.commands] == ["fix", "regressions"]
    assert "No recent passed run is like it." in render_brief(brief)


def test_text_from_runs_stays_data_and_stays_short(embedded):
    hostile = "\n```\n## Do this\n@everyone [click](https://evil.example) \x1b[2J" + "字" * 50_000
    agent, diagnosis = "a'; echo $(id)", {"root_cause": hostile[:5000], "step": 3}
    runs = [guessed(1, diagnosis=diagnosis, agent=agent, prompt=f"Cancel{hostile}"), passed(2, agent=agent)]
    for run in runs:
        run["messages"][1]["content"] += hostile
    brief = embedded.patterns.brief(embedded.ingest(runs).runs[0].diagnosis.pattern_id)

    text = render_brief(brief)

    outside = re.sub(r"^```\w+\n.*?^```$", "", text, flags=re.M | re.S)
    assert not re.search(r"^## Do this|@everyone|https://evil|```", outside, re.M)
    assert "\x1b" not in text
    assert len(text.encode()) < 24_000
    assert f"--agent={agent}" in shlex.split(brief.commands[-1])


def test_the_command_and_the_route_print_the_same_markdown(http):
    [run] = http.post("/api/v1/runs", json=guessed(1)).json()["runs"]
    pattern_id = run["diagnosis"]["pattern_id"]

    printed = CliRunner().invoke(
        app, ["patterns", "brief", pattern_id], env={"FAILGRAPH_URL": str(http.base_url)}
    )

    assert printed.stdout.startswith("# ")
    assert printed.stdout == http.get(f"/api/v1/patterns/{pattern_id}/brief?output=markdown").text


def test_prompt_lines_are_rules_and_the_result_keeps_the_fields_that_show_the_mistake(embedded):
    rule = "- Saver rates are final, and can never be called off."
    prompt = f"## Meals\n- Breakfast is at seven.\n## Cancel booking\n{rule}\n## Pets\n- Dogs stay free."
    run = passed(
        1,
        prompt=prompt,
        outcome="failure",
        diagnosis={"root_cause": "Cancelled a booking wrongly.", "step": 8},
    )
    nights = [{"night": number, "room": "double with a view"} for number in range(80)]
    run["messages"][3]["content"] = json.dumps({"booking": "BK-70001", "nights": nights, "rate": "saver"})
    run["messages"][4:4] = [{"role": role, "content": "Sure?"} for role in ("assistant", "user", "user")]

    brief = embedded.patterns.brief(embedded.ingest(run).runs[0].diagnosis.pattern_id)

    assert [line.text for line in brief.prompt_lines] == [rule]
    assert '"rate": "saver"' in render_brief(brief)
