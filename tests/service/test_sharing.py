import pytest

from failgraph import Failgraph, NotFound
from tests.made_up import CURE, PROMPT, guessed, passed, release, timed_out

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


def test_a_shared_pattern_does_not_quote_the_tools_error(tmp_path):
    def refused(number):
        run = timed_out(number, domain="stays")
        run["messages"][3]["content"] = "Error: Jane Doe is on medical leave"
        return run

    with Failgraph(tmp_path, team="north") as north, Failgraph(tmp_path, team="south") as south:
        found = north.ingest([refused(1), passed(2, **ABOUT)]).runs[0].diagnosis
        preview = north.patterns.get(found.pattern_id).shared_text
        north.patterns.update(found.pattern_id, shared=True)
        north.patterns.update(found.pattern_id, title="Fails for a patient on medical leave")

        match = south.triage(refused(3)).results[0].matches[0]
        [risk] = south.releases.risk("inn", **ABOUT).risks

    assert "medical leave" in found.title
    assert match.title == risk.title == match.root_cause == risk.root_cause == preview
    assert "medical" not in preview and "list_rooms" not in preview
