"""Each job taken back, in Chromium: with Undo, with Back, and from a second tab or a colleague's browser."""

import re

import pytest
from playwright.sync_api import expect

from tests import made_up
from tests.web.browsing import ingest, long_run, press, unfold

PRESS_AT_ONCE = """(keys) => keys.forEach(
    (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })))"""


@pytest.fixture
def stored(http):
    """Two agents in two environments. Gives the hotel's made-up booking and its timeout."""
    runs = [made_up.guessed(1), made_up.timed_out(2), *map(made_up.guessed, (3, 4, 5))]
    runs += [made_up.passed(n) for n in range(10, 20)] + [made_up.timed_out(6, agent="spa")]
    environments = ("production", "staging")
    return ingest(http, [run | {"environment": environments[n % 2]} for n, run in enumerate(runs)])[:2]


def answer(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def shown_run(page):
    return page.get_by_role("region", name="The run in short").locator("code").inner_text()


def test_undo_restores_a_persons_diagnosis(embedded, stored, page):
    embedded.runs.correct("r1", root_cause="The guest never said which stay.", step=2, author="Kim")
    before = embedded.runs.get("r1")
    page.goto("/runs/r1")
    press(page, "Mark passed")
    expect(page.get_by_role("region", name="Diagnosis")).to_have_count(0)
    page.reload()
    press(page, "Undo: back to failed")
    expect(page.get_by_role("status")).to_contain_text("as it was before")
    after = embedded.runs.get("r1")
    assert (after.diagnosis, after.history, after.outcome_source) == (
        before.diagnosis,
        before.history,
        "sent",
    )
    assert embedded.patterns.get(after.diagnosis.pattern_id).runs == 1


def test_a_new_step_drops_the_old_steps_explanation(embedded, stored, page):
    page.goto("/runs/r1")
    unfold(page, "Correct the diagnosis")
    page.get_by_role("spinbutton", name="Critical step").fill("2")
    press(page, "Save the correction")
    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis).to_contain_text("Likely at step 2, cause unknown")
    expect(diagnosis).not_to_contain_text("cancel_booking")
    assert embedded.runs.get("r1").diagnosis.pattern_id is None


def test_undo_in_review_names_my_own_answer_and_never_takes_another(http, embedded, open_page):
    ingest(http, [made_up.passed(n, outcome="unknown") for n in range(6)])
    mine, colleagues = open_page(), open_page()
    mine.goto("/review")
    first = shown_run(mine)
    answer(mine, "P")
    colleagues.goto("/review")
    expect(colleagues.get_by_role("button", name="Undo")).to_have_count(0)
    theirs = shown_run(colleagues)
    answer(colleagues, "f")

    mine.reload()
    slip = shown_run(mine)
    expect(mine.get_by_role("button", name="Undo")).to_contain_text(f"{first} passed")
    with mine.expect_navigation():
        mine.evaluate(PRESS_AT_ONCE, ["f", "u"])
    expect(mine.get_by_role("button", name="Undo")).to_contain_text(f"{slip} failed")
    answer(mine, "U")
    expect(mine.get_by_role("status")).to_contain_text(f"Your answer about {slip} is undone")
    assert shown_run(mine) == slip

    embedded.reviews.overrule(first, "failure")
    answer(mine, "u")
    expect(mine.get_by_role("alert")).to_contain_text("nothing was undone")
    outcomes = [embedded.runs.get(name).outcome for name in (first, theirs, slip)]
    assert outcomes == ["failure", "failure", "unknown"]


@pytest.mark.parametrize("steps", [171, 700])
def test_review_shows_every_step_and_never_the_diagnosis(http, embedded, page, steps):
    ingest(http, [long_run(steps) | {"outcome": "unknown", "diagnosis": None}])
    embedded.runs.correct("long", root_cause="It made up the id.", step=steps - 9)
    page.goto("/review")
    if steps > 500:
        page.get_by_role("link", name="Read on").click()
    expect(page.locator(f"#step-{steps}")).to_be_attached()
    assert page.locator(".step").count() == min(steps, 500)
    expect(page.get_by_role("main")).not_to_contain_text(re.compile("made up the id|Critical step"))
    expect(page.get_by_role("main")).to_contain_text("Drawn at random")


def test_back_and_a_second_tab_show_the_present_state_and_no_old_notice(stored, open_page):
    page, other_tab = open_page(), open_page()
    address = f"/patterns/{stored[0]['diagnosis']['pattern_id']}"
    page.goto(address)
    unfold(page, "Mute")
    press(page, "Mute this pattern")
    expect(page.get_by_role("status")).to_contain_text("Muted")
    other_tab.goto(page.url)
    expect(other_tab.get_by_role("status")).to_have_count(0)
    page.get_by_role("link", name="Fixes", exact=True).click()
    unfold(other_tab, "Unmute")
    press(other_tab, "Unmute this pattern")
    expect(other_tab.get_by_role("status")).to_contain_text("Unmuted")
    page.go_back()
    expect(page.locator("h1 + .meta")).to_contain_text("Active")
    expect(page.get_by_role("status")).to_have_count(0)


def test_a_split_undoes_a_merge_of_a_muted_and_shared_pattern(embedded, stored, page):
    largest, muted = (run["diagnosis"]["pattern_id"] for run in stored)
    embedded.patterns.update(muted, title="Slow rooms", muted=True)
    page.goto(f"/patterns/{muted}")
    unfold(page, "Share")
    press(page, "Share with all teams")
    unfold(page, "Merge")
    page.get_by_label("Into").select_option(largest)
    press(page, "Merge the patterns")
    expect(page.get_by_role("heading", name="2 root causes")).to_be_visible()
    unfold(page, "Split")
    page.get_by_role("checkbox", name="list_rooms").check()
    press(page, "Split them out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Slow rooms")
    expect(page.locator("h1 + .meta")).to_contain_text(re.compile("Muted.*Shared", re.DOTALL))
    page.goto("/")
    expect(page.get_by_role("region", name="Fix first")).to_contain_text("cancel_booking")


def test_a_guard_rules_fix_comes_and_goes_with_the_rule(stored, page):
    def fixes():
        page.get_by_role("link", name="All fixes").click()
        return page.locator("#fixes")

    page.goto(f"/patterns/{stored[0]['diagnosis']['pattern_id']}")
    page.get_by_role("link", name="Guard against it").click()
    press(page, "Propose")
    page.locator("[data-row]").first.click()
    press(page, "Enable")
    expect(fixes()).to_contain_text("cancel_booking")
    page.go_back()
    press(page, "Disable")
    expect(page.get_by_role("status")).to_contain_text("Disabled")
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("Disabled")
    expect(fixes()).to_contain_text("None yet")


def test_a_candidate_is_shipped_and_taken_back(http, embedded, stored, page):
    embedded.ingest([made_up.passed(30)], release="2.0", candidate=True)
    page.goto("/releases")
    page.get_by_role("link", name="2.0 candidate").click()
    press(page, "Mark as shipped")
    expect(page.get_by_role("columnheader", name="2.0")).to_be_visible()
    unfold(page, "Not shipped after all?")
    press(page, "Make it a candidate")
    expect(page.get_by_role("link", name="2.0 candidate")).to_be_visible()
    expect(page.get_by_role("columnheader", name="2.0")).to_have_count(0)


def test_a_dataset_takes_the_runs_on_show_and_is_downloaded_and_deleted(embedded, stored, page):
    page.goto("/runs?agent=hotel&environment=staging")
    page.get_by_role("link", name="Keep as a dataset").click()
    page.get_by_label("Name").fill("a <b>")
    page.get_by_label("Only these runs").fill("r1, r99")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("no run has the id")
    page.get_by_label("Only these runs").fill("")
    press(page, "Add")
    expect(page.get_by_role("status")).to_have_text("a <b> has 2 failed and 5 passed runs.")
    address = page.get_by_role("link", name="Download").get_attribute("href")
    assert page.request.get(address).text() == embedded.datasets.get("a <b>").as_json()
    unfold(page, "No longer needed?")
    press(page, "Delete it, and keep its runs")
    expect(page.get_by_text("There is no dataset yet.")).to_be_visible()
