"""Asking and monitors, in Chromium. The scripted model tests the plumbing."""

import threading

import pytest
from playwright.sync_api import expect

from tests.made_up import guessed, passed, timed_out
from tests.servers import serving
from tests.web.browsing import press, unfold

ROOMS = "The agent listed <b>rooms</b>"


@pytest.fixture
def allowed():
    """The model waits for this."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def http(embedded, llm, allowed, tmp_path):
    """Three of the hotel's ten runs in staging list rooms."""

    def answer(request):
        allowed.wait()
        found = "list_rooms" in request.material
        return {
            "answers": [{"question": 1, "step": 3 * found, "quote": "list_rooms" * found, "matches": found}]
        }

    llm.answers["reading"] = answer
    runs = [(timed_out if n < 3 else passed)(n, environment="staging") for n in range(10)]
    runs += [timed_out(10, environment="production"), guessed(11, agent="desk", environment="staging")]
    embedded.ingest(runs)  # which started before the model was set
    with serving(tmp_path / "store", jobs=False) as client:
        yield client


def test_a_question_is_read_marked_and_kept_as_a_monitor(http, llm, allowed, page):
    page.goto("/runs?agent=hotel&environment=staging")
    page.get_by_label("Question").fill(ROOMS)
    press(page, "Ask")
    findings = page.locator("#findings")
    expect(findings).to_contain_text("0 matched, of 0 read among 10 runs")
    expect(page.get_by_role("link", name="Stop")).to_be_visible()
    allowed.set()
    expect(findings).to_contain_text("3 matched, of 10 read")
    page.reload()
    expect(findings).to_contain_text("3 matched, of 10 read")
    assert len(llm.requests) == 10

    page.keyboard.press("w")  # no row has the focus
    page.keyboard.press("j")
    for key, note in (("r", "is marked as a match"), ("W", "is marked as no match")):
        expect(page.locator("[data-row]:focus")).to_have_count(1)
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.get_by_text(note)).to_be_visible()
    expect(findings).to_contain_text("2 matched")
    expect(findings.get_by_text("Marked right")).to_have_count(1)
    for state, mark, matched in (("Marked wrong", "Right", 3), ("Marked right", "Wrong", 2)):
        findings.get_by_role("row").filter(has_text=state).last.get_by_role("button", name=mark).click()
        expect(findings).to_contain_text(f"{matched} matched")

    page.reload()
    page.get_by_label("Dataset, new or existing").fill("rooms")
    press(page, "Add the matches")
    expect(page.get_by_text("rooms has 2 failed and 7 passed runs")).to_be_visible()
    page.go_back()

    press(page, "Check every run for it")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{ROOMS} in hotel")


def test_a_link_to_a_question_has_nothing_read(http, llm, page):
    page.goto("/ask")
    page.get_by_role("link", name="gives up").click()
    expect(page.get_by_role("button", name="Start reading")).to_be_visible()
    assert not llm.requests


def test_a_monitor_is_added_set_from_two_tabs_and_deleted(http, open_page):
    page, other_tab = open_page(), open_page()
    page.goto("/monitors?agent=hotel")
    page.get_by_label("Name, or a starter").fill("Rooms")
    page.get_by_label("Or a condition").fill("called(")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("when: ")
    page.get_by_label("Or a condition").fill('tool == "list_rooms"')
    press(page, "Add")
    page.get_by_role("link", name="All of them").click()
    expect(page.get_by_role("main")).to_contain_text("4 runs that match Rooms")
    page.go_back()

    other_tab.goto(page.url)
    for tab, field in ((page, "Alert"), (other_tab, "Block the gate")):
        tab.get_by_role("combobox", name=field).select_option("rise")
        with tab.expect_navigation():
            press(tab, "Save")
    expect(other_tab.get_by_role("alert")).to_contain_text("changed after you opened this page")
    expect(other_tab.get_by_role("combobox", name="Alert")).to_have_value("rise")

    unfold(page, "Delete")
    press(page, "Delete this monitor")
    expect(page.get_by_text("No monitor yet")).to_be_visible()
