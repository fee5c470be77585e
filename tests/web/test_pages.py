"""What the pages show, and how they refuse."""

import json

from tests import made_up
from tests.web.browsing import HOSTILE, SECTIONS, Html, ingest, submit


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
        assert [script["src"].split("?")[0] for script in page.all("script")] == ["/static/app.js"]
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
        waiting |= {link["href"].split("#")[0] for link in Html(response).all("a")} - seen - {""}
    assert len(seen) > 30


def test_errors_are_pages_for_people_and_json_for_programs(http):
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
        ("/triage", {"text": "My words", "files": {"file": ("notes.txt", "Hello")}}, "notes.txt"),
    ):
        response = submit(http, action, **fields)
        assert response.status_code in (413, 422) and cause in response.text, cause
        assert "My words</textarea>" in response.text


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


def test_triage_tells_a_pasted_trace_from_an_error_in_json_and_stores_neither(http):
    ingest(http, [made_up.guessed(1)])
    assert "r77" in submit(http, "/triage", text=json.dumps(made_up.guessed(77))).text
    assert submit(http, "/triage", text='{"error": "booking not found"}').status_code == 200
    many = submit(
        http, "/triage", files={"file": ("many.jsonl", made_up.lines(map(made_up.guessed, range(51))))}
    )
    assert many.text.count('aria-label="Result"') == 50 and "the start of the file" in many.text
    assert http.get("/api/v1/runs").json()["total"] == 1


def test_a_fix_can_be_withdrawn(http):
    pattern = f"/patterns/{ingest(http, [made_up.guessed(1)])[0]['diagnosis']['pattern_id']}"
    submit(http, f"{pattern}/fix", agent="hotel", release="1.1", description="A slip")
    [button] = [button for button in Html(http.get(pattern)).all("button") if button.get("name") == "fix"]
    assert submit(http, f"{pattern}/withdraw", fix=button["value"]).status_code == 303
    assert "A slip" not in http.get(pattern).text
