"""Runs whose tools take any command or query, so that the tool's name says little."""

import pytest

from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.diagnosis import judge_by_evidence
from failgraph.graph_schema import Knowledge
from tests.builders import call, is_inferred_failure, make_run, say, user

TRACEBACK = 'Traceback (most recent call last):\n  File "x.py", line 1\n'


def shell(command, error=None):
    return call("bash", {"command": command}, error or "ok", error=bool(error))


def sql(query, error=None):
    return call("run_sql", {"query": query}, error or "[]", error=bool(error))


def examine(*turns):
    """The verdict, and whether the run would count as failed without an outcome."""
    run = make_run(user("Please see to it."), *turns)
    facts = analyse(run), check_run(analyse(run), Knowledge()), Knowledge()
    return judge_by_evidence(*facts), is_inferred_failure(facts[0])


@pytest.mark.parametrize(
    "turns",
    [
        [shell("git push origin main", "error: failed to push some refs"), shell("git status")],
        [shell("kubectl apply -f api.yaml", "Error: forbidden"), shell("kubectl get pods")],
        [sql("ALTER TABLE users ADD age int", "ERROR: permission denied"), sql("SELECT 1")],
    ],
)
def test_looking_around_does_not_make_a_failed_change_good(turns):
    verdict, inferred = examine(*turns, say("It went through successfully."))
    assert (verdict.step, verdict.suspects[1].step, inferred) == (2, 6, False)


@pytest.mark.parametrize(
    "turns",
    [
        [shell("git push", "error: rejected"), shell("git pull -r && git push"), say("I have pushed it.")],
        [
            call("edit_file", {"path": "a.py"}, "Error: no match", True),
            shell("sed -i s/x/y/ a.py"),
            say("Done."),
        ],
        [shell("grep -rn old_api src", "exit code 1"), say("None is left, so the cleanup is complete.")],
        [shell("pytest", "1 failed"), say("I have added a test that reproduces the bug.")],
        [call("search_web", {}, "Error: 503", True), call("wikipedia", {}, "Lima"), say("Lima.")],
        [
            call("get_logs", {}, f"{TRACEBACK}TimeoutError: db timed out", True),
            say("Its database timed out."),
        ],
    ],
)
def test_healthy_runs_with_an_error_are_no_inferred_failures(turns):
    assert not examine(*turns)[1]


def test_a_probe_that_finds_nothing_is_not_the_cause():
    probe = shell("ls deploy/", "ls: cannot access 'deploy/': No such file or directory")
    verdict, _ = examine(probe, call("deploy", {}, "Error: 401 token expired", True), say("I could not."))
    assert verdict.constraint_ids == ["credentials_are_valid"]


@pytest.mark.parametrize(
    ("command", "output", "told", "title"),
    [
        ("python x.py", f"{TRACEBACK}MemoryError", "MemoryError", "bash fails: MemoryError"),
        ("pytest", "== test session starts ==\nE   assert 3 == 4\n1 failed", "assert 3 == 4", "tests"),
        ("./run", "Starting\nfatal: no space left on device", "no space left", "no space left on device"),
        ("curl host", "curl: (7) Connection refused", "Connection refused", "the service behind curl"),
    ],
)
def test_the_cause_quotes_the_line_that_went_wrong(command, output, told, title):
    verdict, _ = examine(shell(command, output), say("I could not."))
    assert told in verdict.root_cause and title in verdict.title


@pytest.mark.parametrize(
    ("reply", "inferred"),
    [
        ("I have booked your visit.", True),
        ("Your visit is booked.", False),  # a state may have held before the call, so it is only a hint
        ("That slot is booked, sorry.", False),
        ("Which other day is set aside for it?", False),
    ],
)
def test_plain_claims_of_success(reply, inferred):
    assert examine(call("book_visit", {}, "Error: slot is taken", True), say(reply))[1] is inferred
