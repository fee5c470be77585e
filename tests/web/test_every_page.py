"""Every page in Chromium: accessible in both themes, and whole on a phone."""

import json

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests import made_up
from tests.servers import serving
from tests.web.browsing import HOSTILE, every_page, ingest, press, submit

PHONE = {"width": 360, "height": 700}
CUT_TEXT = """() => [...document.querySelectorAll("main :not(select, option, input, textarea, svg, svg *)")]
    .filter((each) => ["hidden", "clip"].includes(getComputedStyle(each).overflowX))
    .filter((each) => each.scrollWidth > each.clientWidth)
    .map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A client and the addresses. A fix has regressed, and the second agent's names are long and hostile."""
    with serving(tmp_path_factory.mktemp("store")) as http:
        cured = f"{made_up.PROMPT}\n{made_up.CURE}"
        first, *_ = ingest(http, made_up.release("1.0", failures=10))
        pattern = f"/patterns/{first['diagnosis']['pattern_id']}"
        submit(http, f"{pattern}/fix", agent="hotel", release="1.1", description="Look bookings up")
        later = [made_up.passed(n, release=f"1.0.{n}") for n in range(1, 8)]
        later += made_up.release("1.1", failures=0, prompt=cured) + made_up.release("1.2", failures=8)
        later += [made_up.timed_out(97), made_up.silent(98), made_up.guessed(99, outcome="unknown")]
        ingest(http, later)
        long = HOSTILE + "W" * 100
        names = dict.fromkeys(("id", "agent", "release", "model", "domain", "task", "session"), long)
        [odd] = ingest(
            http, [made_up.guessed(1, prompt=long * 5, diagnosis={"root_cause": long * 3}, **names)]
        )
        yield http, every_page(http, first), every_page(http, odd)


def visits(page, paths):
    """Goes to each page that is HTML, and then to the answers of triage."""
    for path in paths:
        answer = page.request.get(path)
        assert answer.ok, path
        if "html" in answer.headers["content-type"]:
            page.goto(path)
            expect(page.locator("[aria-busy=true]")).to_have_count(0)
            page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
            yield path
    for runs in (
        [made_up.guessed(500, outcome="unknown")],
        [made_up.guessed(5), made_up.passed(6), made_up.silent(7)],
    ):
        page.goto("/triage")
        page.get_by_label("Or paste").fill(json.dumps(runs))
        with page.expect_navigation():
            press(page, "Find matches")
        yield f"the triage of {len(runs)}"


def test_axe_finds_nothing_in_either_theme(site, open_page):
    http, paths, _ = site
    page, axe, found = open_page(http), Axe(), []
    for name in visits(page, [*paths, "/runs/r98"]):
        for theme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
            page.emulate_media(color_scheme=theme)
            violations = axe.run(page, options={"resultTypes": ["violations"]} | options).response[
                "violations"
            ]
            found += [
                f"{name}, {theme}: {each['id']} at {each['nodes'][0]['html'][:200]}" for each in violations
            ]
    assert not found, "\n".join(found)


def test_on_a_phone_nothing_overflows_or_is_cut(site, open_page):
    http, paths, odd_pages = site
    page, found = open_page(http, viewport=PHONE), []
    for name in visits(page, [*paths, *odd_pages]):
        if page.evaluate("document.documentElement.scrollWidth") > PHONE["width"]:
            found.append(f"{name} overflows")
        found += [f"{name} cuts {element}" for element in page.evaluate(CUT_TEXT)]
    assert not found, "\n".join(found)

    for release in ("1.2", "1.0.4"):
        page.goto(f"/releases?release={release}")
        judged = page.locator(".heatmap [aria-current]").bounding_box()
        assert 0 < judged["x"] < judged["x"] + judged["width"] < PHONE["width"]
