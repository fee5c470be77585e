import subprocess
import sys

import pytest

from failgraph import Failgraph, InvalidInput
from tests.builders import call, make_run, say, user
from tests.made_up import guessed, passed, release, timed_out
from tests.servers import environment


def two_patterns(service):
    runs = service.ingest([passed(0), guessed(1), guessed(2), timed_out(3)]).runs
    return runs[1].diagnosis.pattern_id, runs[3].diagnosis.pattern_id


def test_a_merge_keeps_a_mute_and_says_what_changed(embedded):
    large, small = two_patterns(embedded)
    embedded.patterns.update(small, title="Slow backend", muted=True)

    merged = embedded.patterns.merge(small, large)

    assert (merged.title, merged.muted, merged.runs) == ("Slow backend", True, 3)
    assert merged.changes[1:] == [
        f'The title is now "Slow backend", which a person gave {small}.',
        f"It is muted, as {small} was, so the runs of {large} no longer block a release.",
    ]


def test_the_list_follows_every_change_although_it_is_kept_in_memory(graph):
    def listed():
        return [(one.id, one.runs, one.state) for one in graph.patterns.list().patterns]

    large, small = two_patterns(graph)
    assert listed() == [(large, 2, "active"), (small, 1, "active")]
    graph.patterns.update(large, muted=True)
    assert listed() == [(small, 1, "active"), (large, 2, "muted")]
    run = graph.ingest(timed_out(4)).runs[0]
    assert listed()[0] == (small, 2, "active")
    graph.runs.delete(run.id)
    graph.patterns.merge(small, large)
    assert listed() == [(large, 3, "muted")]


def test_one_agents_fix_does_not_set_anothers_state(embedded):
    pattern_id = embedded.ingest(release("1.0", failures=8)).runs[0].diagnosis.pattern_id
    embedded.ingest(release("1.0", failures=8), agent="spa")
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Look it up.")
    embedded.ingest(release("1.1", failures=0))

    pages = {agent: embedded.patterns.list(agent=agent) for agent in ("hotel", "spa", None)}

    states = {agent: page.state_of(page.patterns[0]) for agent, page in pages.items()}
    assert states == {"hotel": "fixed", "spa": "active", None: "active"}
    assert embedded.patterns.list(agent="hotel", state="active").patterns == []


def test_a_small_edit_to_a_cause_keeps_its_pattern(embedded):
    run = embedded.ingest([passed(0), guessed(1)]).runs[1]

    corrected = embedded.runs.correct(run.id, root_cause=f"{run.diagnosis.root_cause} Again.")

    assert corrected.diagnosis.pattern_id == run.diagnosis.pattern_id


@pytest.mark.parametrize(
    ("error", "pasted"),
    [
        ("KeyError: 'timezone'", "KeyError: 'timezone'"),
        (
            "KeyError: 'timezone'",
            "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'timezone'",
        ),
        ("Error: room Aurora is not available", "Error: room Borealis is not available"),
    ],
)
@pytest.mark.parametrize("reply", ["Anything else?", "It is booked."])
def test_a_patterns_own_error_and_title_are_known_as_text(embedded, error, pasted, reply):
    def failing(message):
        booking = call("book_room", {"room": "Aurora"}, message, error=True)
        return make_run(user("Book Aurora."), booking, say(reply), outcome="failure", external_id=message)

    run = embedded.ingest([failing(error), failing("KeyError: 'attendees'")]).runs[0]

    [result] = embedded.triage_text(pasted).results
    assert (result.known, result.matches[0].pattern_id) == (True, run.diagnosis.pattern_id)
    [result] = embedded.triage_text(run.diagnosis.pattern_title).results
    assert (result.known, result.matches[0].pattern_id) == (True, run.diagnosis.pattern_id)


def test_the_llm_names_patterns_and_only_proposes_merges(llm, embedded):
    """The model is scripted, so this tests what is asked and stored."""
    llm.answers["reading"] = "not a verdict"
    large, small = two_patterns(embedded)
    embedded.patterns.update(small, title="Mine")
    names = [
        {"group": n, "title": "Guesses booking B12345", "root_cause": "It never looks."} for n in (1, 2, 9)
    ]
    merges = [{"group": a, "into": b, "reason": "One fix."} for a, b in ((2, 1), (1, 2), (1, 1), (3, 1))]
    llm.script({"names": names, "merges": merges})

    suggestions = embedded.patterns.suggest(rename=True)

    assert "# Group 2: Mine\n- " in llm.requests[-1].material
    assert [(name.pattern_id, name.applied) for name in suggestions.names] == [(large, True), (small, False)]
    assert [(merge.pattern_id, merge.into) for merge in suggestions.merges] == [(small, large)]
    first, second = embedded.patterns.list().patterns
    assert (first.title, first.root_cause, second.title) == (
        "Guesses booking <id>",
        "It never looks.",
        "Mine",
    )


def test_naming_needs_an_llm(embedded):
    with pytest.raises(InvalidInput, match="FAILGRAPH_LLM_MODEL"):
        embedded.patterns.suggest()


def test_listing_and_triage_load_no_model(tmp_path):
    with Failgraph(tmp_path) as service:
        two_patterns(service)
    code = f"""
import sys
from failgraph import Failgraph
slow = {{"onnxruntime", "tokenizers", "scipy", "sklearn"}}
with Failgraph() as service:
    assert service.patterns.list().patterns
    assert not slow & sys.modules.keys(), slow & sys.modules.keys()
    assert service.triage({guessed(9)!r}).results[0].known
    assert not slow & sys.modules.keys(), slow & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], env=environment(store=str(tmp_path)), check=True)


def test_all_that_the_environment_lacks_is_one_pattern_and_each_error_is_known(embedded):
    errors = ["bash: jq: command not found", "ModuleNotFoundError: No module named 'yaml'"]
    runs = [
        make_run(
            user("Convert the report."),
            call("bash", {"command": "./convert.sh"}, error, error=True),
            say("That went badly."),
            outcome="failure",
            external_id=error[:4],
        )
        for error in errors
    ]

    [pattern_id] = {run.diagnosis.pattern_id for run in embedded.ingest(runs).runs}

    results = [embedded.triage_text(error).results[0] for error in errors]
    assert [(result.known, result.matches[0].pattern_id) for result in results] == [(True, pattern_id)] * 2
