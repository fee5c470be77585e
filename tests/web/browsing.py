"""Use the pages over plain HTTP, as a browser without scripts would."""

import re
from html.parser import HTMLParser
from urllib.parse import urlencode

from failgraph.api.web.routing import pages
from tests import made_up

HOSTILE = "\"'></textarea></title><script>alert(1)</script><img src=x onerror=alert(2)>{{7*7}}"
SECTIONS = ["/", "/runs", "/fixes", "/releases", "/triage", "/risk", "/taxonomy"]


class Html(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]

    def hidden_fields(self, action):
        """Those of the form with that action."""
        fields, inside = {}, False
        for tag, attributes in self.elements:
            inside = attributes["action"] == action if tag == "form" else inside
            if inside and attributes.get("type") == "hidden":
                fields[attributes["name"]] = attributes["value"]
        return fields

    @property
    def post_actions(self):
        return {form["action"] for form in self.all("form") if form.get("method") == "post"}


def every_page(http, run):
    """An address for each route that shows something, so that no new page escapes a sweep."""
    agent = run["agent"]
    monitor = http.post("/api/v1/monitors", json={"agent": agent, "name": agent, "when": "steps > 1"}).json()
    http.post("/api/v1/datasets", json={"name": "kept", "agent": agent}).raise_for_status()
    ids = {"run_id": run["id"], "pattern_id": run["diagnosis"]["pattern_id"], "index": 1}
    ids |= {"rule_id": add_rule(http, agent), "monitor_id": monitor["id"]}
    more = {"/datasets/dataset.json": {"name": "kept"}, "/ask": {"question": "cancel", "search": run["id"]}}
    paths = [route.path for route in pages.routes if "GET" in route.methods and route.path != "/sign-in"]
    return [f"{path.format(**ids)}?{urlencode({'agent': agent} | more.get(path, {}))}" for path in paths]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def unfold(page, name):
    page.locator("summary", has_text=re.compile(f"^{re.escape(name)}$")).click()


def token(http):
    page = Html(http.get("/triage", follow_redirects=True))
    return next(field["value"] for field in page.all("input") if field["name"] == "token")


def submit(http, action, headers=None, files=None, **fields):
    return http.post(action, data={"token": token(http)} | fields, headers=headers, files=files)


def sign_in(http, key):
    assert submit(http, "/sign-in", key=key).status_code == 303


def ingest(http, runs, key=None):
    """The stored runs."""
    headers = {"x-api-key": key} if key else {}
    return (
        http.post("/api/v1/runs", content=made_up.lines(runs), headers=headers)
        .raise_for_status()
        .json()["runs"]
    )


def add_rule(http, agent="hotel"):
    rule = {"agent": agent, "description": "Never cancel.", "require": "tool != 'cancel_booking'"}
    return http.post("/api/v1/guard/rules", json=rule).raise_for_status().json()["id"]


def empty_reply(number, **facts):
    """Has no outcome, and a check proves that it failed."""
    run = made_up.guessed(number, outcome="unknown", **facts)
    run["messages"][-1]["content"] = ""
    return run


def long_run(steps):
    """Makes up an id at the step after the middle one."""
    run = made_up.guessed(1, id="long")
    opening, mistake, reply = run["messages"][:2], run["messages"][2:4], run["messages"][4:]
    talk = [{"role": ("assistant", "user")[n % 2], "content": f"Remark {n}."} for n in range(steps - 5)]
    middle = steps // 2 - 2
    messages = [*opening, *talk[:middle], *mistake, *talk[middle:], *reply]
    return run | {"messages": messages, "diagnosis": {"root_cause": "It made up the id.", "step": middle + 3}}
