import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
import typer

from failgraph.cli import main
from tests.made_up import CURE, PROMPT, guessed, lines, passed, release, silent, timed_out
from tests.servers import environment, serving


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAILGRAPH_STORE", str(tmp_path / "store"))

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["failgraph", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(params=["local", "remote"])
def anywhere(request, cli, tmp_path, monkeypatch):
    if request.param == "local":
        yield cli
        return
    key = cli("keys", "create", "--team", "north").out.strip()
    with serving(tmp_path / "store") as http:
        monkeypatch.setenv("FAILGRAPH_URL", str(http.base_url))
        monkeypatch.setenv("FAILGRAPH_API_KEY", key)
        yield cli


def test_from_traces_to_a_fix_and_a_failing_gate(anywhere, tmp_path):
    cli = anywhere
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces" / "a.jsonl").write_bytes(lines(release("1.0", failures=9)))
    (tmp_path / "prompt.txt").write_text(PROMPT.replace("\n", "\r\n"), encoding="utf-16")

    assert "30 new" in cli("ingest", "traces").out
    pattern_id = cli("patterns", "--json").json()["patterns"][0]["id"]
    assert "waiting" in cli("fix", pattern_id, "--release", "1.1", "--description", CURE).out
    assert cli("regressions", "--release", "1.1").code == 3
    cli("ingest", "-", stdin=lines(release("1.1", failures=0, prompt=f"{PROMPT}\n{CURE}")))
    assert cli("regressions", "--release", "1.1").code == 0
    assert f"1.1, held: {CURE}" in cli("triage", stdin=lines([guessed(77)])).out
    assert cli("risk", "--threshold", "0.1").code == 0
    risky = cli("risk", "--prompt", "prompt.txt", "--threshold", "0.1")
    assert (risky.code, "UNDOES A FIX" in risky.out) == (1, True)
    cli("ingest", "traces", "--release", "1.2")
    gate = cli("regressions", "--release", "1.2")
    assert (gate.code, "regressed" in gate.out) == (1, True)
    assert "regressed" in cli("patterns").out
    assert "*·" in cli("trends").out
    assert cli("patterns", "mute", pattern_id).code == cli("regressions", "--release", "1.2").code == 0


def test_json_is_what_the_route_returns(cli, tmp_path):
    run = cli("ingest", "--json", stdin=lines([passed(1), guessed(2), timed_out(3)])).json()["runs"][1]
    pattern_id = run["diagnosis"]["pattern_id"]
    with serving(tmp_path / "store") as http:
        for command, route in {
            "patterns": "patterns",
            f"patterns show {pattern_id}": f"patterns/{pattern_id}",
            "runs": "runs",
            "runs show r2": f"runs/{run['id']}",
            "runs log r2": "runs/r2/log",
            "regressions --release 1.0": "regressions?agent=hotel&release=1.0",
            **{name: f"{name}?agent=hotel" for name in ("trends", "releases", "constraints", "fixes")},
            **{name: name for name in ("taxonomy", "agents", "stats")},
        }.items():
            assert cli(*command.split(), "--json").json() == http.get(f"/api/v1/{route}").json(), command


def test_one_bad_file_stops_no_other(cli, tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(guessed(1)))
    (tmp_path / "cut.json").write_text(json.dumps(guessed(2))[:-20])

    result = cli("ingest", "cut.json", "missing.json", "good.json", "--json")

    assert (result.code, len(result.json()["runs"])) == (2, 1)
    assert [line.split()[1].rstrip(":") for line in result.err.splitlines()] == ["cut.json", "missing.json"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("patterns show pat_nope", "pat_nope"),
        ("regressions --release 1", "no runs are stored"),
        ("risk --agent a --prompt nope.txt", "nope.txt"),
        ("ingest --format nope", "nope"),
        ("import nope.jsonl", "nope.jsonl"),
        ("serve --host 0.0.0.0", "without a key"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    result = cli(*arguments.split(), stdin=b"{}")

    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert cause in result.err


@pytest.mark.parametrize(
    "command",
    [
        *("export backup.gz", "keys", "alerts destinations", "runs", "patterns", "mcp --read-only"),
        *("runs delete --user kim", "prune --older-than 1", "patterns mute pat_1234"),
    ],
)
def test_a_command_that_brings_no_data_creates_no_store_even_in_a_folder_that_exists(cli, tmp_path, command):
    (tmp_path / "store").mkdir()
    (tmp_path / "backup.gz").write_text("a good backup")

    done = cli(*command.split())

    assert ("no store at" in done.err) == (done.code != 0) == (command not in ("runs", "patterns"))
    assert not any((tmp_path / "store").iterdir())
    assert (tmp_path / "backup.gz").read_text() == "a good backup"


def test_only_a_verdict_exits_as_a_failed_gate(cli, monkeypatch):
    cli("ingest", stdin=lines([passed(1)]))
    monkeypatch.setattr("failgraph.cli.agents.confirm", Mock(side_effect=typer.Abort))
    assert cli("agents", "delete", "hotel").code == 2

    reader, closed = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "failgraph", "regressions", "--release", "1", "--agent", "nobody"]
    assert subprocess.run(command, stdout=closed, stderr=closed).returncode not in (0, 1, 3)
    os.close(closed)


def test_diagnose_and_audit_leave_no_store_behind(cli, tmp_path):
    failing = lines([guessed(1)])

    assert "Invented information" in cli("diagnose", stdin=failing).out
    assert cli("diagnose", "--output", "markdown", stdin=failing).out.startswith("#")
    assert [cli("audit", stdin=runs).code for runs in (failing, lines([passed(2)]))] == [1, 0]
    assert cli("audit", "--min-score", "0.1", stdin=failing).code == 0
    assert not (tmp_path / "store").exists()


def test_a_large_file_gives_the_pool_several_parts_at_once(cli, monkeypatch):
    handed = []

    def in_this_process(pool, work, parts):
        handed.append([*parts])
        return map(work, handed[-1])

    monkeypatch.setenv("FAILGRAPH_WORKERS", "2")
    monkeypatch.setattr("failgraph.service.ingest.intake._IN_ORDER", 0)
    monkeypatch.setattr("failgraph.service.runtime._in_pool", [])
    monkeypatch.setattr("failgraph.service.ingest.pool.ProcessPool.map", in_this_process)
    monkeypatch.setattr("failgraph.cli.traces._BATCH", 300)

    result = cli("ingest", stdin=lines(passed(n) for n in range(310)))

    assert [[len(part) for part in parts] for parts in handed] == [[200, 100]]
    assert "Read 310 runs: 310 new" in result.out


def test_trace_text_stays_text_in_every_output(cli):
    hostile = "\x1b]0;owned\x07\x1b[31m[bold]x[/bold] <b>|</b>\u202e"
    label = {"root_cause": f"Broke {hostile}", "step": 3}
    runs = [
        silent(n, id=f"r{n}", diagnosis=label, release=f"1.{n // 25}", prompt=hostile * (1 + n // 25))
        for n in range(25, 50)
    ]
    runs += [passed(n) for n in range(25)] + [passed(99, release="1.1")]
    runs[0]["messages"][2]["content"] = hostile
    cli("ingest", stdin=lines(runs))
    pattern_id = cli("patterns", "--json").json()["patterns"][0]["id"]
    cli("fix", pattern_id, "--release", "1.2", "--description", hostile)

    commands = [
        "patterns",
        f"patterns show {pattern_id}",
        "runs",
        "runs show r25",
        "runs log r25",
        "taxonomy",
    ]
    commands += [
        "fixes",
        "trends",
        "releases",
        "risk",
        "constraints",
        "stats",
        "agents",
        "triage",
        "diagnose",
    ]
    commands += [
        f"regressions --release 1.1 --output {output}" for output in ("table", "markdown", "json", "junit")
    ]
    results = [cli(*command.split(), stdin=lines(runs[:1])) for command in commands]

    assert all(result.out and not result.err for result in results)
    assert not any(code in result.out for result in results for code in "\x1b\x07\u202e")
    assert "[bold]x[/bold]" in results[0].out
    assert ElementTree.fromstring(results[-1].out).find(".//failure") is not None


def test_operations(cli, tmp_path, monkeypatch):
    cli("ingest", stdin=lines([passed(1), guessed(2), timed_out(3)]))
    assert "person" in cli("runs", "correct", "r2", "--category", "plan_adherence").out
    assert "1 run" in cli("rediagnose").out
    assert "3 runs" in cli("reindex").out
    key_id = cli("keys", "create", "--access", "read", "--json").json()["id"]
    cli("keys", "revoke", key_id)
    assert cli("keys", "--json").json()["keys"][0]["revoked_at"]
    cli("export", "backup.jsonl.gz")
    assert "3 runs" in cli("prune", "--older-than", "0").out

    monkeypatch.setenv("FAILGRAPH_STORE", str(tmp_path / "restored"))
    cli("import", "backup.jsonl.gz")

    assert "Plan adherence" in cli("runs", "show", "r2").out
    assert "3 runs" in cli("agents", "delete", "hotel").out


def test_help_loads_neither_the_service_nor_a_model():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "failgraph", "--help"], capture_output=True, text=True
    )

    assert "triage" in result.stdout
    assert [
        name for name in ("failgraph.service", "onnxruntime", "numpy", "fastapi") if name in result.stderr
    ] == []


def test_the_demo_tells_the_whole_story_and_leaves_the_users_store_alone(tmp_path):
    settings = environment(store=tmp_path / "mine", llm_model="unreachable", llm_base_url="not a url")
    result = subprocess.run(
        [sys.executable, "-m", "failgraph", "demo"], env=settings, capture_output=True, text=True
    )

    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])
    moments = [
        "made up",
        "recorded replies",
        "were read",
        "Critical step",
        ": held",
        ": known, ",
        "UNDOES A FIX",
        "FAIL: ",
        "Regressed: ",
        "no call failed",
    ]
    assert sorted(moments, key=result.stdout.index) == moments
