"""What the pages show, and how they refuse."""

import json
import re

from failgraph.api.web.rendering import templates
from tests import made_up
from tests.web.browsing import HOSTILE, SECTIONS, Html, empty_reply, ingest, submit


def test_trace_text_stays_text_on_every_page(http):
    text = HOSTILE + "\u202e\x1b"
    names = dict.fromkeys(("agent", "release", "model", "domain"), HOSTILE)
    run = made_up.guessed(1, prompt=text, diagnosis={"root_cause": text, "key": HOSTILE, "step": 3}, **names)
    run["messages"][2]["tool_calls"][0]["function"] = {"name": HOSTILE, "arguments": json.dumps({text: text})}
    [stored] = ingest(http, [run | {"id": HOSTILE}])
    pattern = f"/patterns/{stored['diagnosis']['pattern_id']}"
    fix = {"agent": HOSTILE, "release": HOSTILE, "description": text, "author": text}
    assert submit(http, f"{pattern}/fix", **fix, link=f"https://a.invalid/{HOSTILE}").status_code == 303

    responses = [http.get(path) for path in (*SECTIONS, pattern, f"/runs/{stored['id']}")]
    responses += [
        http.get("/", params={"search": text, "category": text}),
        submit(http, f"{pattern}/fix", **fix, link="javascript:alert(1)"),
        submit(http, "/triage", text=text),
        submit(http, "/triage", files={"file": ("run.json", json.dumps(run))}),
        submit(http, "/risk", agent=HOSTILE, prompt=f"Another {text}", model=f"Another {text}"),
    ]
    for response in responses:
        page = Html(response)
        assert "<script>alert(1)" in page.text, response.url
        assert all(script["src"].startswith("/static/") for script in page.all("script"))
        assert not [name for _, found in page.elements for name in found if name.startswith(("on", "style"))]
        assert all(link["href"].startswith(("/", "#", "https://a.invalid/")) for link in page.all("a"))
        assert not {"\u202e", "\x1b"} & set(response.text)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
    step = http.get(f"/runs/{stored['id']}/steps/3")
    assert step.headers["content-type"].startswith("text/plain")
    assert step.headers["x-content-type-options"] == "nosniff"


def test_every_link_leads_to_a_page(http):
    assert {http.get(path).status_code for path in SECTIONS} == {200}
    odd = [
        made_up.timed_out(7, release="only failures/#1"),
        made_up.silent(8, release=None),
        made_up.guessed(9, agent="a & b", release=None, outcome="unknown"),
    ]
    first = ingest(http, [*made_up.release("1.0", failures=2, runs=3), *odd])[0]
    submit(
        http,
        f"/patterns/{first['diagnosis']['pattern_id']}/fix",
        agent="hotel",
        release="2",
        description="Soon",
    )
    waiting, seen = {"/", "/releases?agent=a+%26+b", "/risk?agent=a+%26+b"}, set()
    while waiting:
        seen.add(path := waiting.pop())
        response = http.get(path)
        assert response.status_code == 200, path
        links = {link["href"].split("#")[0] for link in Html(response).all("a")}
        # Nodes of the graph can be opened in any order, which makes too many addresses to follow.
        waiting |= {link for link in links - seen if link and link.count("open=") < 2}
    assert len(seen) > 30


def test_errors_are_pages_for_people_and_json_for_programs(http):
    ingest(http, [made_up.passed(1)])
    browser = {"accept": "text/html"}
    cases = {"/runs/nope": 404, "/patterns/nope": 404, "/nope": 404, "/runs?page=x": 422, "/sign-out": 405}
    for path, status in cases.items():
        response = http.get(path, headers=browser)
        assert (response.status_code, response.headers["content-type"]) == (
            status,
            "text/html; charset=utf-8",
        )
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    for path in ("/api/v1/runs/nope", "/api/v1/nope"):
        assert http.get(path, headers=browser).json()["detail"]
    assert "/triage" not in http.get("/openapi.json").json()["paths"]


def test_filters_and_pages_narrow_the_lists(http):
    ingest(http, [*made_up.release("1.0", failures=2, runs=55), made_up.timed_out(98, release="1.1")])
    ingest(http, [made_up.silent(99, agent="spa")])

    def rows(path):
        return len([link for link in Html(http.get(path)).all("a") if "data-row" in link])

    assert rows("/?search=&agent=&release=&category=") == 2
    assert [rows(f"/?{query}") for query in ("release=1.1", "category=system_failure", "agent=spa")] == [
        1,
        1,
        0,
    ]
    assert [rows(f"/runs?{query}") for query in ("", "page=2", "show=failure", "show=unexplained")] == [
        50,
        7,
        4,
        1,
    ]
    assert "no run has the release" in http.get("/?agent=spa&release=1.1").text


def test_a_refused_form_keeps_what_was_typed(http):
    [run] = ingest(http, [made_up.guessed(1)])
    for action, fields, cause in (
        (f"/runs/{run['id']}/correct", {"root_cause": "My words", "step": "99"}, "outside the run"),
        (f"/runs/{run['id']}/correct", {"root_cause": "My words", "step": "²"}, "must be a number"),
        (f"/runs/{run['id']}/correct", {"root_cause": "My words", "category": "x"}, "categories"),
        ("/risk", {"agent": "hotel", "prompt": "My words", "tools": "[oops"}, "the tools: "),
        ("/risk", {"agent": "hotel", "prompt": "My words", "model": ""}, "fill in the model"),
        ("/risk", {"agent": "hotel", "prompt": "My words" * 130_000}, "at most 1,000,000"),
        (
            "/risk",
            {"agent": "hotel", "prompt": "My words", "tools": json.dumps([*map("t{}".format, range(2100))])},
            "at most 2,000 tools",
        ),
        ("/risk", {"agent": "hotel", "prompt": "My words", "model": "m" * 257}, "at most 256"),
        (f"/runs/{run['id']}/correct", {"root_cause": "My words" * 2000}, "at most 10,000"),
        (
            f"/patterns/{run['diagnosis']['pattern_id']}/fix",
            {"agent": "hotel", "release": "", "description": "My words"},
            "fill in the release",
        ),
        ("/triage", {"text": "My words" * 13_000}, "more than 100,000"),
    ):
        response = submit(http, action, **fields)
        assert response.status_code in (413, 422) and cause in response.text, cause
        assert "My words</textarea>" in response.text
    for path in ("/", "/runs"):
        response = http.get(path, params={"search": "w" * 300})
        assert response.status_code in (413, 422) and f'value="{"w" * 300}"' in response.text
    huge = submit(http, "/risk", headers={"accept": "text/html"}, prompt="w" * 5_000_000)
    assert huge.status_code == 413 and "larger than 4 MB" in Html(huge).text and Html(huge).all("h1")


def test_line_breaks_from_a_browser_are_no_change(http):
    [run] = ingest(http, [made_up.guessed(1, diagnosis={"root_cause": "One.\nTwo.", "key": "k", "step": 3})])
    risk = submit(http, "/risk", agent="hotel", prompt=made_up.PROMPT.replace("\n", "\r\n"), model="small")
    assert "are as in 1.0" in risk.text
    submit(http, f"/runs/{run['id']}/correct", root_cause="One.\r\nTwo.", step="4")
    corrected = http.get(f"/api/v1/runs/{run['id']}").json()["diagnosis"]
    assert (corrected["step"], corrected["pattern_id"]) == (4, run["diagnosis"]["pattern_id"])


def test_moving_a_run_to_a_pattern_takes_its_category(http):
    known, moved = ingest(http, [made_up.timed_out(1), made_up.silent(2)])
    shown = {field: moved["diagnosis"][field] for field in ("root_cause", "category")}
    submit(http, f"/runs/{moved['id']}/correct", **shown, pattern=known["diagnosis"]["pattern_id"])
    corrected = http.get(f"/api/v1/runs/{moved['id']}").json()["diagnosis"]
    assert (corrected["pattern_id"], corrected["category"]) == (
        known["diagnosis"]["pattern_id"],
        "system_failure",
    )


def test_triage_tells_a_pasted_trace_from_an_error_in_json_and_stores_neither(http, monkeypatch):
    ingest(http, [made_up.guessed(1)])
    assert "r77" in submit(http, "/triage", text=json.dumps(made_up.guessed(77))).text
    assert submit(http, "/triage", text='{"error": "booking not found"}').status_code == 200
    monkeypatch.setattr("failgraph.api.web.routes.triage.MOST_RUNS", 3)
    many = submit(
        http, "/triage", files={"file": ("many.jsonl", made_up.lines(map(made_up.guessed, range(4))))}
    )
    assert "3 runs: 3 in 1 known pattern" in many.text and "the first 3 runs" in many.text
    assert http.get("/api/v1/runs").json()["total"] == 1


def test_a_fix_can_be_withdrawn(http):
    pattern = f"/patterns/{ingest(http, [made_up.guessed(1)])[0]['diagnosis']['pattern_id']}"
    submit(http, f"{pattern}/fix", agent="hotel", release="1.1", description="A slip")
    [button] = [button for button in Html(http.get(pattern)).all("button") if button.get("name") == "fix"]
    assert submit(http, f"{pattern}/withdraw", fix=button["value"]).status_code == 303
    page = Html(http.get(pattern))
    assert "A slip" not in page.text and "1.1" not in page.text
    assert {"value": "1.0"} in page.all("option")


def test_runs_are_found_by_id_session_task_and_words_and_failed_takes_in_the_inferred(http):
    stored = ingest(
        http, [made_up.passed(1, session="chat-7", task="cancel"), made_up.timed_out(2), empty_reply(3)]
    )
    assert stored[2]["inferred_failure"]

    def found(**query):
        buttons = Html(http.get("/runs", params=query)).all("button")
        return {button["aria-label"].removeprefix("Copy ") for button in buttons if "data-copy" in button}

    for search in ("r1", stored[0]["id"], "chat-7", "cancel", " BK-70001 "):
        assert found(search=search) == {"r1"}, search
    assert found(search="rooms free") == {"r2"}
    assert found(task="cancel") == found(session="chat-7") == {"r1"}
    assert [found(show=show) for show in ("failure", "confirmed", "inferred")] == [
        {"r2", "r3"},
        {"r2"},
        {"r3"},
    ]


def test_an_empty_correction_changes_nothing(http):
    healthy, failed = ingest(http, [made_up.passed(1, outcome="unknown"), made_up.guessed(2)])
    shown = {field: failed["diagnosis"][field] for field in ("root_cause", "step", "category")}
    assert submit(http, "/runs/r1/correct", category="inconclusive").status_code == 409
    assert submit(http, "/runs/r2/correct", **shown).status_code == 422
    after = [http.get(f"/api/v1/runs/{run['id']}").json() for run in (healthy, failed)]
    assert [(run["diagnosis"], run["inferred_failure"]) for run in after] == [
        (None, False),
        (failed["diagnosis"], False),
    ]


def test_a_stale_form_is_refused_and_a_second_click_is_harmless(http):
    first, second = ingest(http, [made_up.guessed(1), made_up.timed_out(2)])
    pattern, run = f"/patterns/{first['diagnosis']['pattern_id']}", f"/runs/{first['id']}"
    for page, action, field, newer, stale in (
        (pattern, "rename", "title", "Newer words", "Stale words"),
        (run, "correct", "root_cause", "Newer words", "Stale words"),
        (f"/runs/{second['id']}", "outcome", "outcome", "success", "unknown"),
    ):
        action = f"{page}/{action}"
        one_tab, other_tab = (Html(http.get(page)).hidden_fields(action) for _ in range(2))
        clicks = [http.post(action, data=one_tab | {field: newer}) for _ in range(2)]
        assert [click.status_code for click in clicks] == [303, 303], action
        refused = http.post(action, data=other_tab | {field: stale})
        assert refused.status_code == 409 and "after you opened this page" in refused.text, action
        assert field == "outcome" or (newer in refused.text and stale in refused.text)
        assert "Stale words" not in http.get(page).text
    assert http.get(f"/api/v1/runs/{second['id']}").json()["outcome"] == "success"


def test_a_form_of_a_pattern_that_was_merged_since_leaves_the_other_alone(http):
    one, other = (
        run["diagnosis"]["pattern_id"] for run in ingest(http, [made_up.guessed(1), made_up.timed_out(2)])
    )
    submit(http, f"/patterns/{one}/merge", into=other)
    refused = submit(http, f"/patterns/{one}/mute", muted="yes")
    assert refused.status_code == 409 and "was merged into" in refused.text
    assert not http.get(f"/api/v1/patterns/{other}").json()["muted"]


def test_one_agents_fix_says_nothing_of_another_and_a_gone_pattern_is_not_first(http):
    cured = made_up.release("1.1", failures=0, prompt=f"{made_up.PROMPT}\n{made_up.CURE}")
    first, *_ = ingest(http, [*made_up.release("1.0", failures=10), *cured, made_up.guessed(50, agent="spa")])
    pattern = f"/patterns/{first['diagnosis']['pattern_id']}"
    submit(http, f"{pattern}/fix", agent="hotel", release="1.1", description="Look bookings up")
    for path in ("/", pattern):
        fixed = [">Fixed<" in http.get(path, params={"agent": agent}).text for agent in ("hotel", "spa", "")]
        assert fixed == [True, False, False], path
    firsts = [
        "Fix first" in http.get(f"/?{query}").text
        for query in ("agent=spa", "agent=hotel", "agent=hotel&release=1.0")
    ]
    assert firsts == [True, False, False]
    text = Html(http.get(pattern)).text
    assert "small, prompt line added" in text and first["config_id"] not in text


def test_a_likely_step_is_not_shown_as_a_cause(http):
    cause = {"root_cause": "It made up the id.", "step": 3}
    _, lead = ingest(http, [made_up.guessed(1, diagnosis=cause), made_up.silent(2)])
    assert lead["diagnosis"]["certainty"] == "likely_step"
    for run, explained in (("r1", True), ("r2", False)):
        page = http.get(f"/runs/{run}").text
        assert ("is-critical" in page, "is-suspect" in page) == (explained, not explained)
        assert ("cause unknown" in page) != explained


def test_a_message_keeps_the_case_of_a_name_and_sets_a_command_as_code(http):
    ingest(http, [made_up.guessed(1)])
    assert "</strong> hotel has no release" in http.get("/review?release=typo").text
    refused = submit(http, "/alerts/test").text
    assert "<code>failgraph alerts add</code>" in refused and "`" not in refused


def test_a_guess_does_not_look_like_a_match():
    confidence = templates.get_template("parts/ui.html").module.confidence
    shown = [
        re.search(r'"badge (.*?)".*</span>(\w+),', confidence(chance)).groups()
        for chance in (0.13, 0.7, 0.99)
    ]
    assert shown == [("plain unsure", "Guess"), ("info", "Likely"), ("info solid", "Sure")]
