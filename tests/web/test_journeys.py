"""The main journeys, in Chromium."""

import json
import re

from playwright.sync_api import expect

from failgraph import Failgraph
from tests import made_up
from tests.servers import serving
from tests.web.browsing import every_page, ingest, long_run, press, unfold
from tests.web.proxy import PREFIX, proxied

CURED = f"{made_up.PROMPT}\n{made_up.CURE}"


def test_from_an_empty_store_to_a_fix_and_a_failing_gate_without_scripts(http, open_page):
    page = open_page(java_script_enabled=False)
    page.goto("/")
    expect(page.get_by_role("main")).to_contain_text(f"{http.base_url}/api/v1/runs")

    ingest(http, [*made_up.release("1.0", failures=10), made_up.timed_out(99)])
    page.reload()
    page.get_by_role("region", name="Fix first").get_by_role("link", name="cancel_booking").click()
    page.get_by_label("What changed").fill("Told it to look bookings up")
    page.get_by_label("Ships in release").fill("1.1")
    page.get_by_label("Link").fill("ticket 12")
    press(page, "Record the fix")
    expect(page.get_by_role("alert")).to_contain_text("must start with http")
    page.get_by_label("Link").fill("https://example.com/12")
    press(page, "Record the fix")
    expect(page.locator("#fixes")).to_contain_text(re.compile("Waiting.*look bookings up", re.DOTALL))
    expect(page.get_by_role("status")).to_contain_text("No run of hotel has the release 1.1 yet")
    expect(page.locator("#rates li", has_text="1.1")).to_contain_text("Fix")
    page.goto("/")
    expect(page.get_by_role("region", name="Release gate").get_by_role("heading")).to_have_text("hotel 1.0")

    ingest(http, made_up.release("1.1", failures=0, prompt=CURED) + made_up.release("1.2", failures=8))
    page.reload()
    page.get_by_role("link", name="See why hotel 1.2 fails").click()
    expect(page.get_by_role("region", name="Release gate").locator(".badge")).to_contain_text("Fail")
    expect(page.locator(".finding").first).to_contain_text("Regressed")
    expect(page.locator(".diff .bad")).to_contain_text(made_up.CURE)
    expect(page.get_by_role("row", name="cancel_booking").get_by_role("cell")).to_have_text(
        ["32.3%", "◆ 0", "26.7%"]
    )
    unfold(page, "Shipping it anyway?")
    press(page, "Accept as the baseline")
    expect(page.get_by_role("region", name="Release gate").locator(".badge")).to_contain_text(
        ["Fail", "Accepted"]
    )
    page.get_by_role("link", name="1.1", exact=True).click()
    expect(page.get_by_role("region", name="Release gate").locator(".badge")).to_contain_text("Pass")


def test_find_a_run_by_keyboard_and_correct_it(http, page):
    ingest(http, [made_up.guessed(1), made_up.timed_out(2), *map(made_up.passed, range(10, 20))])
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("cancel\n")
    page.wait_for_url("**/?search=cancel*")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.type("j\n")
    page.get_by_role("link", name="r1", exact=True).click()
    critical = page.locator(".step", has_text="Critical step")
    expect(critical).to_have_id("step-3")
    expect(critical.locator("mark", has_text="BK-80001")).to_be_visible()
    expect(critical.locator(".violation").first).to_contain_text("BK-80001")

    unfold(page, "Correct the diagnosis")
    page.get_by_label("Root cause").first.fill("The guest never said which stay.")
    page.get_by_role("spinbutton", name="Critical step").fill("2")
    page.get_by_label("Category").select_option("underspecified_intent")
    press(page, "Save the correction")
    expect(critical).to_have_id("step-2")
    expect(page.get_by_role("region", name="Diagnosis")).to_contain_text("Underspecified intent")
    expect(page.get_by_role("heading", name="Earlier diagnoses")).to_be_visible()


def test_a_long_run_opens_on_what_matters_and_every_step_can_be_reached(http, page):
    run = long_run(2000)
    run["messages"][1]["content"] += "\nPlease." * 200 + " The last words."
    ingest(http, [run])
    page.goto("/runs/long")
    assert page.locator(".step").count() < 200
    expect(page.get_by_text("The last words.")).to_be_hidden()
    page.get_by_text("Show all").click()
    expect(page.get_by_text("The last words.")).to_be_visible()
    page.keyboard.press("c")
    expect(page.locator("#step-1001.is-critical")).to_be_in_viewport()
    page.get_by_label("Go to step").fill("1500")
    press(page, "Go")
    expect(page.locator("#step-1500")).to_be_in_viewport()
    page.get_by_role("link", name="Went wrong at step 1,001").click()
    expect(page.locator("#step-1001")).to_be_in_viewport()


def test_triage_dropped_files_and_a_pasted_error_and_come_back_to_the_answer(http, page):
    ingest(http, [*made_up.release("1.0", failures=5, runs=10), made_up.timed_out(99)])
    page.goto("/triage")
    runs = [made_up.guessed(500), made_up.guessed(501), made_up.timed_out(502), made_up.passed(503)]
    dropped = page.evaluate_handle(
        """texts => {
            const dropped = new DataTransfer();
            texts.forEach((text, n) => dropped.items.add(new File([text], `${n}.json`)));
            return dropped;
        }""",
        [json.dumps(run) for run in runs],
    )
    page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
    results = page.get_by_role("region", name="Results")
    groups = ["2 runs.*cancel_booking.*r500 0.json.*r501 1.json", "1 run.*list_rooms.*r502", "Passed.*r503"]
    expect(results.locator(".card")).to_contain_text([re.compile(group, re.DOTALL) for group in groups])
    results.get_by_role("link").first.click()
    page.wait_for_url("**/patterns/*")
    page.go_back()
    expect(results).to_contain_text("4 runs: 3 in 2 known patterns")

    page.get_by_label("Or paste").fill("Error: the request timed out after 30 seconds")
    file = {"name": "a.json", "mimeType": "application/json", "buffer": made_up.lines(runs[:1])}
    page.get_by_label("Drop trace files").set_input_files(file)
    press(page, "Find matches")
    both = "Files.*r500 a.json.*cancel_booking.*Pasted text.*list_rooms"
    expect(results).to_contain_text(re.compile(both, re.DOTALL))


def test_risk_warns_of_an_edit_that_undoes_a_fix(http, page):
    ingest(http, made_up.release("1.0", failures=10) + made_up.release("1.1", failures=0, prompt=CURED))
    page.goto("/fixes")
    press(page, "Record as a fix")
    expect(page.locator("#fixes")).to_contain_text("Held")

    page.goto("/risk")
    with page.expect_navigation():
        press(page, "Assess the risk")
    expect(page.get_by_role("region", name="Forecast")).to_contain_text("are as in 1.1")
    expect(page.get_by_label("System prompt")).to_have_value(CURED)
    page.get_by_label("System prompt").fill(made_up.PROMPT)
    press(page, "Assess the risk")
    expect(page.locator(".risk").first).to_contain_text("Undoes a fix")
    expect(page.locator(".diff li")).to_have_count(1)
    page.locator(".risk").get_by_role("link").first.click()
    page.wait_for_url("**/patterns/*")
    page.go_back()
    expect(page.locator(".risk").first).to_contain_text("Undoes a fix")

    page.get_by_label("Model").evaluate("field => field.value = 'x'.repeat(5e6)")
    press(page, "Assess the risk")
    expect(page.get_by_role("alert")).to_contain_text("at most 4 MB")
    expect(page.get_by_label("System prompt")).to_have_value(made_up.PROMPT)


def test_back_shows_the_filters_of_its_list_and_links_keep_the_agent(http, page):
    ingest(http, [made_up.guessed(1), made_up.timed_out(2, agent="spa")])
    page.goto("/")
    page.get_by_label("Agent").select_option("spa")
    page.get_by_role("searchbox").fill("system failure")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Agent")).to_have_value("")
    expect(page.get_by_role("searchbox")).to_have_value("")

    page.go_forward()
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("tbody tr")).to_contain_text(["Which rooms are free?"])
    page.get_by_role("link", name="Releases", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("spa")


def test_behind_an_https_proxy_under_a_path_with_an_llm(llm, tmp_path, open_page):
    with proxied(tmp_path) as (address, http), Failgraph(tmp_path) as service:
        ingest(http, [made_up.passed(1, id="a-very-long-id-" * 5, outcome="unknown"), made_up.timed_out(2)])
        page = open_page(http, ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"])
        key = service.keys.create().key
        page.goto(f"{address}/runs?search=Ada")
        page.get_by_label("API key").fill(key)
        press(page, "Sign in")
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "a-very-long-id-" * 5
        cookies = {cookie["name"]: cookie for cookie in page.context.cookies()}
        assert {cookie["path"] for cookie in cookies.values()} == {PREFIX}
        assert cookies["failgraph_key"]["secure"]

        page.get_by_role("link", name="Cancel my stay").click()
        page.get_by_role("button", name="Mark failed").dblclick()
        expect(page.get_by_role("region", name="Diagnosis")).to_be_visible()
        press(page, "Undo: back to no outcome")
        expect(page.locator("h1 + .meta")).to_contain_text("No outcome")
        expect(page.get_by_role("region", name="Diagnosis")).to_have_count(0)
        for link in page.get_by_role("navigation", name="Sections").get_by_role("link").all():
            assert page.request.get(link.evaluate("link => link.href")).ok
        press(page, "Sign out")
        expect(page).to_have_url(f"{address}/sign-in")
        page.close()  # before its server goes


def test_every_page_and_a_persons_changes_on_postgres(postgres_url, open_page):
    with serving(postgres_url) as http:
        stored = ingest(
            http, made_up.release("1.0", failures=2, runs=4) + made_up.release("1.1", failures=0, runs=2)
        )
        for path in every_page(http, stored[0]):
            assert http.get(path).status_code == 200, path
        page = open_page(http)
        page.goto("/runs?search=BK-80001")
        page.get_by_role("link", name="Cancel my stay").click()
        press(page, "Mark passed")
        page.get_by_role("link", name="Failures", exact=True).click()
        expect(page.get_by_role("link", name="1 failed")).to_be_visible()
        page.locator("tbody").get_by_role("link").click()
        unfold(page, "Rename")
        page.get_by_role("textbox", name="Title").fill("Made-up bookings")
        press(page, "Save the title")
        expect(page.get_by_role("heading", level=1)).to_have_text("Made-up bookings")
        page.close()  # before its server goes


def test_sign_in_follow_a_link_from_another_site_and_sign_out(http, embedded, page):
    ingest(http, [made_up.guessed(1)])
    key = embedded.keys.create().key
    page.goto("/runs/r1")
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    page.get_by_label("API key").fill(key)
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Run r1")

    page.goto(f"data:text/html,<a href='{http.base_url}/taxonomy'>From a chat</a>")
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Taxonomy")
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    page.goto("/runs/r1")
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(http, open_page):
    page = open_page(color_scheme="dark")
    page.goto("/")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 15, 19)")
    press(page, "Switch between light and dark")
    page.goto("/taxonomy")
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")
