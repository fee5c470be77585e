import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from failgraph.analysis import analyse
from failgraph.checks.cel import CelSandbox
from tests.builders import make_run, say
from tests.checks.cel.test_rules import constraint

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and an enforced memory cap")

RUN = make_run(say("hello"))


def between_two_sound_rules(sandbox, run, assertion):
    rules = [constraint("text == ''", None, "step", "before"), constraint(assertion, None, "step", "guilty")]
    log = sandbox.evaluate(analyse(run), [*rules, constraint("text != ''", None, "step", "after")])
    by_rule = {evaluation.constraint_id: evaluation for evaluation in log.evaluations}
    assert [by_rule[name].status for name in ("before", "guilty")] == ["violated", "error"]
    assert log.passed == {"after": 1}
    return by_rule["guilty"].detail


def test_a_runaway_loop_is_stopped(sandbox):
    loops = "lists.range(1000).all(a, lists.range(1000).all(b, a + b >= 0))"
    assert "budget" in between_two_sound_rules(sandbox, RUN, loops)


def test_a_slow_rule_is_stopped_and_harms_no_other():
    slow = "lists.range(9000).all(n, !(text + string(n)).lowerAscii().matches('[a-z]+9z'))"
    with closing(CelSandbox(seconds=1, megabytes=8192)) as sandbox:
        assert "more than 1 s" in between_two_sound_rules(sandbox, make_run(say("word " * 100_000)), slow)


@on_linux
def test_a_greedy_rule_is_stopped_and_harms_no_other():
    greedy = "text" + ".replace('l', 'llllllllllllllllllll')" * 7 + " == ''"
    with closing(CelSandbox(megabytes=100, seconds=30)) as sandbox:
        assert "100 MB" in between_two_sound_rules(sandbox, RUN, greedy)


def test_no_process_starts_for_rules_in_words(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert CelSandbox().evaluate(analyse(RUN), [constraint(None)]).evaluations == []


def test_threads_get_the_answers_for_their_own_runs(sandbox):
    def status(number):
        rule = constraint(f"text == '{number}'", scope="step")
        return sandbox.evaluate(analyse(make_run(say(str(number)))), [rule]).passed["rule"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(status, range(64))) == {1}


def test_a_closed_sandbox_starts_again(sandbox):
    sandbox.close()
    assert sandbox.compile_error(constraint("true")) is None


@on_linux
def test_the_worker_does_not_rerun_the_main_script_and_dies_with_its_parent(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, pathlib\n"
        "from failgraph.checks.cel import CelSandbox\n"
        "from tests.checks.cel.test_rules import constraint\n"
        "open('starts', 'a').write('x')\n"
        "sandbox = CelSandbox()\n"
        "assert sandbox.compile_error(constraint('true')) is None\n"
        "print(sandbox._worker._process.pid, flush=True)\n"
        "os._exit(0)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    worker = int(subprocess.check_output([sys.executable, script], cwd=tmp_path, env=environment))

    def is_running():
        try:
            return "zombie" not in Path(f"/proc/{worker}/status").read_text()
        except OSError:
            return False

    deadline = time.monotonic() + 20
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running()
    assert (tmp_path / "starts").read_text() == "x"
