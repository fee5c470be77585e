"""Sign-in, read keys, teams and cross-site requests."""

import pytest

from tests import made_up
from tests.servers import serving
from tests.web.browsing import SECTIONS, Html, ingest, sign_in, submit, token

PATTERN_ACTIONS = ("fix", "withdraw", "rename", "mute", "share", "merge", "split")


@pytest.fixture
def pattern(http):
    """The address of a pattern of the default team."""
    return f"/patterns/{ingest(http, [made_up.guessed(1)])[0]['diagnosis']['pattern_id']}"


def write_actions(pattern):
    others = ["/runs/r1/correct", "/runs/r1/outcome", "/releases/accept", "/taxonomy/2a/rename", "/upload"]
    return [*(f"{pattern}/{action}" for action in PATTERN_ACTIONS), *others]


def test_with_keys_only_sign_in_and_assets_are_open(http, embedded, pattern):
    embedded.keys.create()
    for path in (*SECTIONS, pattern, "/runs/r1", "/runs/r1/steps/1"):
        assert http.get(path).headers["location"].startswith("/sign-in?next="), path
    for action in (*write_actions(pattern), "/triage", "/risk"):
        assert submit(http, action).headers["location"] == "/sign-in", action
    for asset in Html(http.get("/sign-in")).all("link"):
        assert http.get(asset["href"]).status_code == 200


def test_the_cookie_works_on_a_replica_until_the_key_is_revoked(http, embedded, tmp_path):
    key = embedded.keys.create()
    cookie = submit(http, "/sign-in", key=f" {key.key}\n").headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "Secure" not in cookie
    with serving(tmp_path / "store") as replica:
        replica.cookies = http.cookies
        assert replica.get("/runs").status_code == 200
        assert replica.get("/api/v1/runs").status_code == 401
        embedded.keys.revoke(key.id)
        assert replica.get("/runs").status_code == 303


def test_the_cookie_is_secure_behind_https(http, embedded):
    key, origin = embedded.keys.create().key, str(http.base_url).replace("http", "https")
    assert "Secure" in submit(http, "/sign-in", key=key, headers={"origin": origin}).headers["set-cookie"]


def test_sign_in_returns_only_to_local_addresses(http, embedded):
    key = embedded.keys.create().key
    assert submit(http, "/sign-in", key=key, next="/runs?page=2").headers["location"] == "/runs?page=2"
    for address in ("//a.invalid", "https://a.invalid", "/\\a.invalid", "/\t/a.invalid", "javascript:1"):
        assert submit(http, "/sign-in", key=key, next=address).headers["location"] == "/"
        assert http.get("/sign-in", params={"next": address}).headers["location"] == "/"


def test_a_read_key_may_ask_but_sees_no_write_form_and_changes_nothing(http, embedded, pattern):
    assert len(Html(http.get(pattern)).post_actions) == 6
    sign_in(http, embedded.keys.create(access="read").key)
    for path in (pattern, "/datasets", "/upload", "/runs/r1", "/releases", "/taxonomy"):
        assert Html(http.get(path)).post_actions == {"/sign-out"}
    for action in write_actions(pattern):
        refused = submit(http, action, title="Mine", muted="yes", root_cause="Mine")
        assert refused.status_code == 403 and "may only read" in refused.text, action
    assert submit(http, "/triage", text="not found").status_code == 200
    assert submit(http, "/risk", agent="hotel", prompt="Be kind.").status_code == 200


def test_a_team_sees_nothing_of_another(http, embedded, pattern):
    key = embedded.keys.create(team="other").key
    ingest(http, [made_up.timed_out(2, agent="spa")], key)
    sign_in(http, key)
    run = f"/runs/{embedded.runs.get('r1').id}"
    for path in SECTIONS:
        assert "cancel_booking" not in http.get(path).text, path
    for path in (pattern, run, f"{run}/steps/3", "/releases?agent=hotel", "/risk?agent=hotel"):
        assert http.get(path).status_code == 404, path
    assert http.get("/runs", params={"pattern": pattern.split("/")[-1]}).status_code == 404
    for action in (
        *(f"{pattern}/{action}" for action in PATTERN_ACTIONS),
        f"{run}/correct",
        f"{run}/outcome",
    ):
        assert submit(http, action, title="Mine", root_cause="Mine").status_code == 404, action
    assert "cancel_booking" not in submit(http, "/triage", text="booking BK-80001 not found").text


@pytest.mark.parametrize("keyed", [False, True])
def test_every_form_needs_its_token_and_our_origin(http, embedded, pattern, keyed):
    if keyed:
        sign_in(http, embedded.keys.create().key)
    fields = {"token": token(http), "title": "Forged"}
    for action in (*write_actions(pattern), "/triage", "/risk", "/sign-in", "/sign-out"):
        for wrong in ("", "guessed", "é"):
            assert http.post(action, data=fields | {"token": wrong}).status_code == 403, action
        for headers in ({"origin": "http://a.invalid"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
            assert http.post(action, data=fields, headers=headers).status_code == 403, action
    assert "Forged" not in http.get(pattern).text
    assert (
        http.post(f"{pattern}/rename", data=fields, headers={"origin": str(http.base_url)}).status_code == 303
    )


def test_a_form_without_the_cookie_is_refused(http):
    assert http.post("/triage", data={"text": "an error", "token": ""}).status_code == 403
