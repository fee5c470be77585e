import gzip
import json
import urllib.error
import urllib.request

import pytest

from failgraph.api.limits import MAX_SMALL_BODY_BYTES
from failgraph.traces import MAX_REQUEST_BYTES
from tests.made_up import passed
from tests.servers import serving

MEGABYTE = b" " * 2**20


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("store")) as client:
        yield client


@pytest.mark.parametrize(
    ("route", "limit", "declared"),
    [
        ("runs", MAX_REQUEST_BYTES, True),
        ("risk", MAX_SMALL_BODY_BYTES, True),
        ("risk", MAX_SMALL_BODY_BYTES, False),
    ],
)
def test_a_refusal_reaches_a_client_that_reads_only_after_sending(http, route, limit, declared):
    megabytes = limit // 2**20 + 20
    headers = {"Content-Type": "application/json"} | (
        {"Content-Length": megabytes * 2**20} if declared else {}
    )
    request = urllib.request.Request(f"{http.base_url}/api/v1/{route}", iter([MEGABYTE] * megabytes), headers)

    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    assert refusal.value.code == 413
    assert f"larger than {limit // 2**20} MB" in json.load(refusal.value)["detail"]


@pytest.mark.parametrize("route", ["/api/v1/runs", "/v1/traces"])
def test_the_limit_holds_after_decompression(http, route):
    bomb = gzip.compress(MEGABYTE) * (MAX_REQUEST_BYTES // 2**20 + 1)

    assert http.post(route, content=bomb, headers={"Content-Type": "application/json"}).status_code == 413


@pytest.mark.parametrize("route", ["runs", "triage", "risk"])
def test_deep_nesting_is_a_clear_refusal(http, route):
    reply = http.post(
        f"/api/v1/{route}", content=b"[" * 200_000, headers={"Content-Type": "application/json"}
    )

    assert reply.is_client_error
    assert reply.json()["detail"]


def test_a_run_of_5000_steps_works(http):
    run = passed(1) | {"outcome": "failure"}
    run["messages"] = run["messages"][:2] + run["messages"][2:4] * 2499

    [stored] = http.post("/api/v1/runs", json=run).json()["runs"]

    assert (stored["step_count"], stored["pending"]) == (5000, False)
