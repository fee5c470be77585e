"""The overview, the review queue, the comparisons, guard rules, alerts, briefs and the graph."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests import made_up
from tests.act.receivers import Receiver
from tests.detection.bookings import bookings
from tests.made_up import guessed, passed
from tests.service.test_graph import mended_hotel_and_broken_spa
from tests.web.browsing import (
    HOSTILE,
    Html,
    add_rule,
    empty_reply,
    every_page,
    ingest,
    press,
    sign_in,
    submit,
)

CANCEL = 'tool == "cancel_booking"'
LOOKED_UP = 'called("find_booking")'


@pytest.fixture
def broke(http):
    """Four of ten tasks break in release 2. Gives one of the failed runs."""
    runs = [passed(n, task=f"t{n}", release="1") for n in range(10)]
    runs += [
        (guessed if n < 4 else passed)(n + 10, task=f"t{n}", release="2", prompt="Hi.") for n in range(10)
    ]
    return ingest(http, runs)[10]


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def stat(page, label):
    return page.locator(".stat", has=page.get_by_text(label, exact=True)).locator("dd")


def test_review_from_the_keyboard_with_undo_feeds_the_overview(http, embedded, page):
    ingest(http, [*bookings(range(12)), *bookings(range(12, 30), labelled=False)])
    page.goto("/overview")
    expect(stat(page, "With an outcome")).to_contain_text("40%")
    page.goto("/")
    page.get_by_role("region", name="What to do next").get_by_role("link", name="Review").click()
    shown, seen = page.locator("input[name=run]"), []
    for number, key in enumerate("fps", 1):
        page.wait_for_load_state()
        seen.append(shown.input_value())
        page.keyboard.press(key)
        expect(stat(page, "Answered")).to_have_text(str(number))

    def outcomes():
        return [(run.outcome, run.outcome_source) for run in map(embedded.runs.get, seen)]

    assert outcomes() == [("failure", "sample"), ("success", "sample"), ("unknown", "sent")]
    for run_id in seen[:0:-1]:
        page.wait_for_load_state()
        page.keyboard.press("u")
        expect(shown).to_have_value(run_id)
    assert outcomes()[:2] == [("failure", "sample"), ("unknown", "sent")]
    expect(page.get_by_role("table", name="AUROC").get_by_role("cell").first).to_have_text("12")
    page.goto("/overview")
    expect(page.locator("#detector")).to_contain_text("each with its task held out")
    expect(page.locator("#cohorts")).to_contain_text("13 runs with an outcome")


def test_the_overview_claims_no_rate_and_no_all_clear_without_evidence(http, embedded):
    ingest(http, [guessed(1, release="1"), guessed(2, release="2"), passed(3, agent="desk", release=None)])
    assert embedded.releases.overview("hotel").total.failure_rate.estimate is None
    shown = http.get("/?agent=hotel").text
    assert "Add passed runs of hotel" in shown and "Nothing needs you" not in shown
    for query in ("agent=hotel&by=day", "agent=desk&by=release", "agent=hotel&environment=none"):
        assert http.get(f"/overview?{query}").status_code == 200
    assert http.get("/review?agent=hotel&release=typo").status_code == 404
    http.post("/api/v1/runs?candidate=true", json=passed(900, release="pr-1", outcome=None))
    assert "Cancel my stay" in http.get("/review?agent=hotel&release=pr-1").text


def test_the_queue_hides_the_guess_and_a_stale_answer_changes_nothing(http, embedded):
    [run] = ingest(http, [empty_reply(1)])
    shown = http.get("/review").text
    assert run["diagnosis"] and "Critical step" not in shown
    assert "Drawn at random" in shown, "the failure rate is still unknown"
    embedded.reviews.overrule(run["id"], "failure")

    refused = submit(http, "/review/answer", run=run["id"], answer="pass")
    assert refused.status_code == 409 and "your answer was not saved" in refused.text
    assert submit(http, "/review/undo", run=run["id"]).status_code == 409
    assert embedded.runs.get(run["id"]).outcome == "failure"


def test_the_overview_keeps_confirmed_apart_from_inferred_for_each_day(http):
    day = {"started_at": "2026-03-01T10:00:00Z"}
    runs = [guessed(1, **day), empty_reply(2, **day), passed(3, **day), passed(4, **day)]
    ingest(http, [*runs, passed(5, started_at="2026-03-03T10:00:00Z")])
    words = " ".join(Html(http.get("/overview")).text.split())
    assert "Mar 1 4 75% 1 1 " in words and "Mar 3 1 100% 0 0 " in words


def test_from_two_releases_to_where_a_task_went_wrong(broke, open_page):
    page = open_page(viewport={"width": 360, "height": 700})
    page.goto("/compare")
    expect(page.get_by_text("4 broke")).to_be_visible()
    expect(page.get_by_role("list", name="Config changes")).to_contain_text("Hi.")
    page.get_by_role("link", name="Side by side").first.click()
    expect(page.get_by_text("Both had the same task.")).to_be_visible()
    expect(page.locator("#difference")).to_contain_text("_booking")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_label("The run to compare with").fill("nope")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("nope")
    expect(page.get_by_label("The run to compare with")).to_have_value("nope")


def test_two_long_release_names_get_different_headings(http):
    names = [f"nightly-build-of-the-main-branch-{number}" for number in (41, 42)]
    ingest(
        http, made_up.release(names[0], failures=1, runs=2) + made_up.release(names[1], failures=2, runs=3)
    )
    before, after = re.findall(r'<th class="number">(.*?)</th>', http.get("/compare").text)
    assert before.endswith("41") and after.endswith("42")


def test_the_heat_map_shows_no_zero_for_a_release_without_outcomes(http, page):
    unknown = [passed(n, release="1.2", outcome="unknown") for n in range(30)]
    ingest(http, made_up.release("1.0", failures=6) + made_up.release("1.1", failures=0) + unknown)
    page.goto("/releases")
    expect(page.get_by_role("row", name="cancel_booking").get_by_role("cell")).to_have_text(["20%", "0", "?"])


def test_a_missing_call_faces_what_the_failed_run_did_in_its_place(http):
    good, bad = passed(1, task="t"), passed(2, task="t", outcome="failure")
    talk = [{"role": role, "content": "Go on."} for role in ("assistant", "user") * 3]
    good["messages"][4:4] = talk
    bad["messages"][4:] = [{"role": "assistant", "content": "I cannot cancel that."}]
    ingest(http, [good, bad])
    parting = http.get("/runs/r2/twin").text.split('id="difference"')[1].split("</li>")[0]
    assert "I cannot cancel that." in parting and "cancel_booking" in parting


def test_a_rule_goes_from_proposed_through_shadow_to_blocking(http, broke, page):
    def decision():
        run = guessed(99)
        answer = http.post("/api/v1/guard", json=run | {"messages": run["messages"][:3]})
        return answer.json()["results"][0]["decision"]

    page.goto("/guard")
    page.get_by_role("button", name="Propose").click()
    expect(stat(page, "Its pattern's runs stopped").first).to_have_text("4 of 4")
    page.locator("[data-row]").first.click()
    expect(stat(page, "Passed runs disturbed")).to_have_text("0 of 16")
    page.get_by_role("button", name="Shadow").click()
    expect(page.get_by_role("status")).to_contain_text("In shadow")
    assert decision() != "block"
    page.get_by_role("button", name="Enable").click()
    expect(page.get_by_role("heading", name="As a fix")).to_be_visible()
    assert decision() == "block"


def test_proposing_for_a_pattern_whose_rule_another_has_says_so(http, embedded, page):
    runs = [
        guessed(n, diagnosis={"key": f"k{n % 2}", "root_cause": f"Fault {n % 2}.", "step": 3})
        for n in range(8)
    ]
    stored = ingest(http, [*runs, *map(passed, range(10, 30))])
    one, other = (run["diagnosis"]["pattern_id"] for run in stored[:2])
    taken = embedded.rules.propose(one).proposals[0].rule
    page.goto(f"/guard?pattern={other}")
    press(page, "Propose")
    expect(page.get_by_role("main")).to_contain_text(taken.id)

    refused = submit(
        http, "/guard/add", agent="hotel", description="Mine", when=taken.when, require=taken.require
    )
    assert refused.status_code == 409 and embedded.rules.log(taken.id).rule == taken


def test_a_rules_page_replays_the_latest_runs_and_offers_more(http, page):
    ingest(http, [passed(number) for number in range(60)])
    page.goto(f"/guard/{add_rule(http)}")
    expect(stat(page, "Passed runs disturbed")).to_contain_text("of 50")
    page.get_by_role("link", name="Replay it on more").click()
    expect(stat(page, "Passed runs disturbed")).to_contain_text("of 60")
    expect(page.get_by_role("link", name="Replay it on more")).to_have_count(0)


def test_a_bad_rule_keeps_what_was_typed_and_a_stale_switch_is_refused(http, embedded, broke):
    rule = {"agent": "hotel", "description": "Look it up first.", "when": CANCEL}
    refused = submit(http, "/guard/add", **rule, require="called(")
    assert refused.status_code == 422 and "does not compile" in refused.text and "called(<" in refused.text

    address = submit(http, "/guard/add", **rule, require=LOOKED_UP).headers["location"].split("?")[0]
    seen = next(field["value"] for field in Html(http.get(address)).all("input") if field["name"] == "seen")
    embedded.rules.disable(address.split("/")[-1])
    assert submit(http, f"{address}/switch", state="enabled", seen=seen).status_code == 409
    assert embedded.rules.list().rules[0].state == "disabled"
    stale = http.get(f"{address}?done=enabled").text
    assert "Disabled. The guard" in stale and "Enabled. The guard" not in stale


def test_the_test_button_tells_whether_the_alert_arrived(http, embedded, receiver):
    embedded.destinations.add(receiver.url, name="pager")
    arrived = http.get(submit(http, "/alerts/test?agent=hotel").headers["location"]).text
    receiver.script.append(500)
    lost = http.get(submit(http, "/alerts/test").headers["location"]).text

    assert "the test arrived" in arrived and "did not arrive" in lost and "500" in lost
    assert "The last attempt failed" in lost and "The last attempt failed" not in arrived
    assert receiver.url not in lost


def test_the_copied_brief_is_the_services(http, broke, open_page):
    page, pattern = (
        open_page(permissions=["clipboard-read", "clipboard-write"]),
        broke["diagnosis"]["pattern_id"],
    )
    page.goto(f"/patterns/{pattern}/brief")
    page.get_by_role("button", name="Copy as Markdown").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "## A failed run" in copied and copied == http.get(f"/patterns/{pattern}/brief.md").text


def test_the_graph_opens_from_a_model_to_a_pattern_and_its_tool(http, broke, page):
    ingest(http, [made_up.timed_out(30)])
    page.goto("/graph?model=small")
    expect(page.locator("[data-kind=pattern]")).to_have_count(2)
    page.locator("[data-kind=pattern]", has_text="4 runs").get_by_role(
        "link", name="Show the neighbours"
    ).click()
    expect(page.locator("[data-kind=tool]")).to_contain_text("cancel_booking")
    page.wait_for_load_state()
    page.get_by_text("As text").click()
    sentences = page.get_by_role("list", name="Links").get_by_role("listitem")
    expect(sentences.filter(has_text="cancel_booking is at fault in")).to_be_visible()
    expect(page.locator(".graph path")).to_have_count(sentences.count())
    tool, pattern = (page.locator(f"[data-kind={kind}]").first.bounding_box() for kind in ("tool", "pattern"))
    assert tool["x"] + tool["width"] < pattern["x"]

    unknown = http.get("/graph?kind=tool&name=cancel")
    assert unknown.status_code == 404 and "cancel_booking" in unknown.text


def test_the_graph_leads_on_to_rarer_patterns(http):
    ingest(http, [guessed(n, diagnosis={"key": f"k{n}", "root_cause": f"Fault {n}."}) for n in range(10)])

    def follow(path):
        page = Html(http.get(path))
        more = [link["href"] for link in page.all("a") if "limit=" in link["href"] and "class" not in link]
        patterns = sum(item.get("data-kind") == "pattern" for item in page.all("li"))
        return [patterns, *follow(more[0])] if "Show more" in page.text else [patterns]

    assert (follow("/graph?model=small"), follow("/graph")) == ([8, 10], [4, 8, 10])


def test_a_pattern_shows_the_fixes_that_held_for_related_ones(http, embedded):
    mended, related, unrelated = mended_hotel_and_broken_spa(embedded)
    texts = {one: Html(http.get(f"/patterns/{one}")).text for one in (mended, related, unrelated)}
    assert [one for one, text in texts.items() if "held for related patterns" in text] == [related]
    assert made_up.CURE in texts[related]


def test_users_text_stays_text_and_a_read_key_changes_nothing(http, embedded, receiver):
    names = dict.fromkeys(("agent", "release", "model", "task", "environment"), HOSTILE)
    runs = [guessed(1, **names), passed(2, **names | {"release": "0"}), passed(3, outcome="unknown", **names)]
    runs[0]["messages"][2]["tool_calls"][0]["function"]["name"] = HOSTILE
    failed = ingest(http, runs)[0]
    pattern = failed["diagnosis"]["pattern_id"]
    rule = embedded.rules.add(agent=HOSTILE, description=HOSTILE, require=LOOKED_UP, pattern_id=pattern)
    embedded.destinations.add(receiver.url, name=HOSTILE)
    pages = every_page(http, failed)
    sign_in(http, embedded.keys.create(access="read").key)

    paths = [path for path in pages if "html" in http.get(path).headers["content-type"]]
    for path in paths:
        page = Html(http.get(path))
        assert HOSTILE not in http.get(path).text, path
        assert all(script["src"].startswith("/static/") for script in page.all("script")), path
        assert not [name for _, found in page.elements for name in found if name.startswith(("on", "style"))]
        sent_to = {urlsplit(action).path for action in page.post_actions}
        assert sent_to <= {"/sign-out", "/ask", "/triage", "/risk"}, path
    actions = ["/review/answer", "/review/undo", "/guard/propose", "/guard/add", f"/guard/{rule.id}/switch"]
    actions += ["/monitors", "/monitors/any/mark", "/monitors/any/delete", "/datasets/add", "/releases/ship"]
    for action in (*actions, "/alerts/test"):
        assert "may only read" in submit(http, action).text, action
        assert "form has expired" in http.post(action, data={"token": "guessed"}).text, action
