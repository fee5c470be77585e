import pytest

from failgraph import Failgraph, NotFound
from tests.made_up import CURE, PROMPT, guessed, release

TOOLS = [{"name": "find_booking"}, {"name": "cancel_booking"}]
ABOUT = {"tools": TOOLS, "domain": "stays"}


def test_a_shared_pattern_shows_its_cause_and_fixes_and_nothing_else(store_location):
    with Failgraph(store_location, team="north") as north, Failgraph(store_location, team="south") as south:
        runs = north.ingest([run | ABOUT for run in release("1.0", failures=10)]).runs
        pattern_id = runs[0].diagnosis.pattern_id
        north.ingest([run | ABOUT for run in release("1.1", failures=0, prompt=f"{PROMPT}\n{CURE}")])
        north.fixes.record(pattern_id, agent="hotel", release="1.1", description="Told it to look first.")

        def ask():
            asked = guessed(500, agent="inn", prompt="You run an inn.")
            risk = south.releases.risk("inn", system_prompt="You run an inn.", **ABOUT)
            return south.triage(asked), south.triage_text("booking BK-1 not found"), risk

        assert pattern_id not in "".join(answer.model_dump_json() for answer in ask())

        north.patterns.update(pattern_id, shared=True)
        triage, _, risk = answers = ask()

        match = triage.results[0].matches[0]
        assert (match.pattern_id, match.shared_by) == (pattern_id, "north")
        assert [fix.description for fix in match.fixes] == ["Told it to look first."]
        assert (risk.risks[0].pattern_id, risk.risks[0].shared_by) == (pattern_id, "north")
        shown = "".join(answer.model_dump_json() for answer in answers)
        private = [CURE, "You manage bookings", "BK-8000", *(run.id for run in runs)]
        assert [text for text in private if text in shown] == []
        with pytest.raises(NotFound):
            south.patterns.get(pattern_id)
        assert south.ingest(guessed(500, agent="inn")).runs[0].diagnosis.pattern_id != pattern_id
