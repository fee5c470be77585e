from hypothesis import given, settings
from hypothesis import strategies as st

from failgraph.llm.material import run_section
from tests.builders import call, make_run, say, user
from tests.properties import seeded


def test_a_short_run_is_shown_whole_and_a_repeat_is_named():
    long = "The same long plan. " * 20
    run = make_run(user("Hi"), say(long), call("find", {"q": "é"}, {"é": []}, error=True), say(long))
    assert run_section(run, 10_000, {}).splitlines() == [
        "# Run",
        "[1] user: Hi",
        f"[2] assistant: {long.strip()}",
        '[3] assistant: CALLS find {"q": "é"}',
        "[4] tool find ERROR: {é:[]}",
        "[5] assistant: (the same as step 2)",
    ]


@settings(seeded, max_examples=60)
@given(st.lists(st.integers(0, 3000), min_size=1, max_size=120), st.integers(1200, 20_000), st.data())
def test_the_view_fits_its_room(lengths, room, data):
    run = make_run(*(say(f"{number} " + "x" * length) for number, length in enumerate(lengths)))
    focus = data.draw(st.dictionaries(st.integers(1, len(lengths) + 3), st.sampled_from(["", "xx"])))
    view = run_section(run, room, focus)
    assert len(view) <= room
    assert f"[{len(lengths)}]" in view
