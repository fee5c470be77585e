"""A pull request's way through the gate."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from failgraph import Client, Conflict, InvalidInput
from failgraph.memory.baselines import load_baseline
from failgraph.releases.rendering import render_markdown
from failgraph.service.detect.learning import Learner
from failgraph.service.guard import _context
from failgraph.storage.models import Agent
from tests import made_up
from tests.made_up import guessed, passed
from tests.releases.test_through_service import evaluation
from tests.servers import serving
from tests.service.test_twins import booking


def test_a_candidate_counts_nowhere_until_it_ships(embedded):
    releases = embedded.releases
    embedded.ingest(evaluation("main", range(12)))
    embedded.ingest(evaluation("better", []), candidate=True)
    embedded.ingest(evaluation("same", range(12)), candidate=True)

    def counted():
        names = [each.name for each in releases.trends("post").releases]
        return releases.regressions("post", "same").verdict, names, releases.overview("post").total.runs

    assert counted() == ("pass", ["main"], 40)
    assert releases.regressions("post", "same", baseline="better").verdict == "fail"
    with pytest.raises(Conflict, match="mark it as shipped"):
        releases.accept("post", "better")
    releases.ship("post", "better")
    assert counted() == ("fail", ["main", "better"], 80)
    releases.ship("post", "better", shipped=False)
    assert counted() == ("pass", ["main"], 40)


def test_only_a_candidate_is_replaced_and_only_by_runs(embedded):
    embedded.ingest(evaluation("main", [], tasks=2))
    embedded.ingest(evaluation("pr", [], tasks=2), candidate=True)
    with pytest.raises(Conflict, match="has shipped"):
        embedded.ingest(evaluation("main", [0], tasks=1), candidate=True, replace=True)
    with pytest.raises(InvalidInput, match="as a candidate"):
        embedded.ingest(evaluation("other", [0], tasks=1), replace=True)
    assert embedded.ingest(b"{broken", release="pr", candidate=True, replace=True).errors
    assert [each.runs for each in embedded.releases.list("post").releases] == [2, 2]


def test_a_client_replaces_once_however_many_parts_it_sends(tmp_path, monkeypatch):
    monkeypatch.setattr("failgraph.service.ingest.sources._PART_RUNS", 2)
    with serving(tmp_path / "store") as http, Client(str(http.base_url)) as client:
        for failing in (range(5), []):
            client.ingest(evaluation("pr", failing, tasks=5), candidate=True, replace=True)
        assert [(each.runs, each.failed) for each in client.releases.list("post").releases] == [(5, 0)]


def test_a_release_with_no_rate_cannot_be_accepted(embedded):
    embedded.ingest(evaluation("1.0", range(3), tasks=3))
    with pytest.raises(Conflict, match="cannot be a baseline"):
        embedded.releases.accept("post", "1.0")


def test_the_report_links_the_tasks_that_its_comparison_shows(embedded):
    for release, failing in (("1.0", [0]), ("1.1", [1]), ("1.2", range(8))):
        embedded.ingest(evaluation(release, failing))
    report = embedded.releases.regressions("post", "1.2")
    assert report.tasks == embedded.releases.compare("post", "1.1", "1.2").tasks
    report.public_url = "https://example.com/"
    assert f"[t0](https://example.com/runs/{report.tasks.pairs[0].release_run})" in render_markdown(report)


def test_the_workflow_of_the_manual(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "releases.md").read_text(encoding="utf-8")
    steps = yaml.safe_load(re.search("```yaml\n(.*?)```", manual, re.DOTALL)[1])["jobs"]["gate"]["steps"]
    gate, ship = (step["run"] for step in steps if "name" in step)
    (tmp_path / "evaluation").mkdir()

    def job(release, failing, script, **options):
        lines = "\n".join(map(json.dumps, evaluation(None, failing, tasks=24)))
        (tmp_path / "evaluation" / "runs.jsonl").write_text(lines)
        settings = {"RELEASE": release, "FAILGRAPH_STORE": "store", "GITHUB_STEP_SUMMARY": "summary.md"}
        command = ["bash", "-ec", f'failgraph() {{ "{sys.executable}" -m failgraph "$@"; }}\n{script}']
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, check=False, **options
        ).returncode

    assert [job("abc1234", [0], gate + ship), job("pr-1", range(12), gate), job("pr-1", [0], gate)] == [
        0,
        1,
        0,
    ]
    assert "11 tasks broke" in (tmp_path / "summary.md").read_text()
    reader, closed = os.pipe()
    os.close(reader)
    assert job("pr-1", [0], "failgraph regressions --release pr-1", stdout=closed) == 2
    os.close(closed)


def test_the_pages_judge_a_candidate_and_ship_it(http):
    names = [f"feature/a-very-long-branch-name-{end}" for end in ("one", "two")]
    for name, failing, candidate in zip(names, ([], range(9)), (False, True), strict=True):
        lines = "\n".join(map(json.dumps, evaluation(name, failing, tasks=20)))
        http.post("/api/v1/runs", params={"candidate": candidate}, content=lines).raise_for_status()
    scope = {"agent": "post", "release": names[1]}
    page = http.get("/releases", params=scope | {"baseline": names[0]}).text
    assert all(words in page for words in ("+45.0 points", "Mark as shipped"))
    page = http.get("/compare", params=scope | {"base": names[0]}).text
    assert all(words in page for words in ("Worse", "Run in …", "branch-name-one</a>", "branch-name-two</a>"))
    http.put("/api/v1/releases/shipped", json=scope).raise_for_status()
    assert "Mark as shipped" not in http.get("/releases", params=scope).text


def test_a_candidate_moves_no_rate_of_a_pattern(embedded):
    embedded.ingest([passed(0, release="main"), guessed(1, release="main")])

    def rates():
        [listed] = embedded.patterns.list().patterns
        pattern = embedded.patterns.get(listed.id)
        [related] = embedded.graph.related(category=pattern.category).patterns
        return pattern.rate, pattern.impact, pattern.trend, pattern.tools, pattern.configs, related.rates

    before = rates()
    embedded.ingest([guessed(number, release="pr") for number in range(2, 6)], candidate=True)
    assert rates() == before
    assert embedded.patterns.list(release="pr").patterns[0].rate == 1
    assert embedded.patterns.cohorts("hotel", release="pr").failed == 4


def test_the_fix_of_one_candidate_is_no_part_of_another(embedded):
    pattern_id = embedded.ingest(made_up.release("main", failures=8)).runs[0].diagnosis.pattern_id
    embedded.ingest(made_up.release("one", failures=0), candidate=True)
    embedded.fixes.record(pattern_id, agent="hotel", release="one", description="Look it up.")
    embedded.ingest(made_up.release("other", failures=8), candidate=True)
    assert not any("fix" in note for note in embedded.releases.regressions("hotel", "other").notes)


def test_nothing_learns_from_a_candidate_until_it_ships(embedded):
    def teachers():
        runtime = embedded._runtime
        with runtime.store.read() as tx:
            baseline = load_baseline(tx, Agent.id_for("default", "hotel"))
        guard, detector = _context(runtime, "default"), Learner(runtime, "default")
        return len(guard.latest("hotel", 9)), len(detector.samples("hotel")), baseline

    embedded.ingest(booking("bad", 3, "failure"))
    before = teachers()
    trials = [booking("good", 2, "success"), booking("worse", 4, "failure")]
    embedded.ingest([run.model_copy(update={"release": "pr"}) for run in trials], candidate=True)

    assert teachers() == before
    assert embedded.runs.get("bad").diagnosis.contrast is None
    assert embedded.runs.get("worse").diagnosis.contrast
    embedded.releases.ship("hotel", "pr")
    assert teachers()[:2] == (3, 3) and teachers()[2] != before[2]
    embedded.releases.ship("hotel", "pr", shipped=False)
    assert teachers()[:2] == (1, 1)


def test_a_second_push_keeps_what_was_decided_about_the_candidates_own_pattern(embedded):
    [first] = embedded.ingest(guessed(1, release="pr"), candidate=True).runs
    embedded.patterns.update(first.diagnosis.pattern_id, title="Guesses", muted=True)

    [second] = embedded.ingest(guessed(2, release="pr"), candidate=True, replace=True).runs

    pattern = embedded.patterns.get(second.diagnosis.pattern_id)
    assert (pattern.title, pattern.muted) == ("Guesses", True)
