"""One filter means the same runs in every list, count and deletion."""

import json

import pytest

from failgraph import Failgraph, InvalidInput, NotFound
from tests.made_up import guessed, lines, passed, silent, timed_out
from tests.stored import all_text, assert_whole, on_both_databases

ADA = "ada@example.com"


def traffic():
    return [
        (timed_out if number % 3 == 0 else passed)(
            number,
            agent="hotel" if number < 12 else "spa",
            release=f"1.{number % 2}",
            environment="staging" if number < 4 else "production",
            user=ADA if number % 4 == 0 else "bo",
            tags={"plan": "free" if number % 2 else "paid=yes", "region": "eu"},
            started_at=f"2025-03-{number + 1:02}T09:00:00Z",
        )
        for number in range(16)
    ]


def numbers(service, **filters):
    page = service.runs.list(**filters)
    assert page.total == len(page.runs)
    return sorted(int(run.external_id[1:]) for run in page.runs)


def saying(number, *texts, **about):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"id": f"r{number}", "agent": "hotel", "outcome": "success", "messages": messages, **about}


@on_both_databases
def test_lists_and_counts_agree_under_every_scope(graph):
    graph.ingest(traffic())
    [pattern] = graph.patterns.list().patterns
    for scope, expected in [
        ({"agent": "spa"}, [12, 13, 14, 15]),
        ({"environment": "staging", "release": "1.1"}, [1, 3]),
        ({"user": ADA}, [0, 4, 8, 12]),
        ({"tag": ["plan=paid=yes", "region=eu"], "agent": "spa"}, [12, 14]),
        ({"tag": "plan=free", "environment": "staging"}, [1, 3]),
        ({"since": "2025-03-04T10:00+01:00", "until": "2025-03-07T09:00Z"}, [3, 4, 5]),
        ({"since": "2025-03-15"}, [14, 15]),
    ]:
        failures = [number for number in expected if number % 3 == 0]
        listed, detail = graph.patterns.list(**scope), graph.patterns.get(pattern.id, **scope)
        brief = graph.patterns.brief(pattern.id, **scope)
        assert numbers(graph, **scope) == expected
        assert (
            numbers(graph, pattern_id=pattern.id, **scope) == numbers(graph, failed=True, **scope) == failures
        )
        assert (listed.runs, listed.failed) == (len(expected), len(failures))
        assert listed.patterns[0].runs == detail.runs == detail.causes[0].runs == brief.runs == len(failures)
        assert sorted(int(run.external_id[1:]) for run in detail.examples) == failures
        assert brief.failed.run_id in {run.id for run in detail.examples}
        assert len(graph.patterns.cases(pattern.id, **scope).failed) == len(failures)
        assert sum(one.runs for one in graph.patterns.taxonomy(**scope).categories) == len(failures)


def test_a_list_says_how_many_of_the_counted_runs_were_pruned(graph):
    graph.ingest(traffic())
    assert graph.runs.prune(older_than_days=0, environment="staging").runs == 4
    page = graph.runs.list(agent="hotel", failed=True)
    assert (page.total, page.pruned, graph.patterns.list(agent="hotel").failed) == (2, 2, 4)


@on_both_databases
def test_search_reads_whole_runs_ids_their_starts_and_text_with_no_spaces(graph, store_location):
    def found(text, **filters):
        return numbers(graph, search=text, **filters)

    filler = " ".join(f"w{number}x" for number in range(60_000))
    first, *_ = graph.ingest(
        [
            passed(1, task="cancel 7", session="s-1"),
            timed_out(2, session="s-1"),
            silent(3, agent="spa"),
            saying(4, filler, "And the marmalade?"),
            saying(5, "注文番号48213の配送状況", json.dumps({"note": "late\nRefund für 4bf92f3577b34da6"})),
            saying(67890, f"I am {ADA}"),
        ]
    ).runs
    with Failgraph(store_location, team="another") as other:
        other.ingest(silent(6))

    assert found(first.id) == found(first.id[:12]) == found("r1") == found("cancel 7") == [1]
    assert (found("s-1"), found("ROOMS timed"), found("breakfast?")) == ([1, 2], [2], [3])
    assert found("marmalade w0x w59999x") == [4]
    assert found("48213") == found("配送") == found("況") == found("refund für") == found("4bf92f35") == [5]
    assert found("r678") == found(ADA) == [67890]
    assert found("breakfast", agent="hotel") == found("rooms breakfast") == found("' OR *") == []

    graph.runs.delete("r2")
    graph.ingest(silent(3, agent="spa", tags={"plan": "gold"}))
    assert (found("rooms"), found("gold breakfast"), numbers(graph, tag="plan=gold")) == ([], [3], [3])


@on_both_databases
def test_a_customer_is_erased_with_all_that_was_derived_from_them(graph, store_location):
    def hers(number):
        diagnosis = {"root_cause": "It booked the yurt for Quixley."}
        prompt = "You manage bookings. The guest's card is QX-990177."
        return guessed(number, user="quixley", tags={"room": "yurt"}, diagnosis=diagnosis, prompt=prompt)

    other = passed(3, user="bo", prompt="You manage bookings. The guest's card is BO-120045.")
    graph.ingest([hers(1), hers(2) | {"agent": "spa"}, other])

    receipt = graph.runs.delete_all(user="quixley")

    assert (receipt.deleted, receipt.agents, numbers(graph)) == (2, {"hotel": 1, "spa": 1}, [3])
    stored = all_text(store_location).lower()
    assert [word for word in ("quixley", "yurt", "qx-990177") if word in stored] == []
    assert_whole(store_location)


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({}, "which runs"),
        ({"search": " ", "tag": [], "failed": False}, "which runs"),
        ({"agent": "hotel", "user": ""}, "user"),
        ({"agent": "hotel", "usr": "bo"}, "usr"),
        ({"tag": "plan"}, "NAME=VALUE"),
        ({"until": "2026"}, "such as"),
    ],
)
def test_a_deletion_with_an_unclear_filter_is_refused(graph, filters, cause):
    with pytest.raises(InvalidInput, match=cause):
        graph.runs.delete_all(**filters)


def test_rest_takes_the_filter_and_refuses_a_misspelt_one(http):
    http.post("/api/v1/runs", content=lines(traffic()))
    assert http.get("/api/v1/runs?tag=plan=free&since=2025-03-14T10:00:00+01:00").json()["total"] == 2
    for query in ("", "?agent=hotel&usr=bo", "?user=bo&user=al"):
        assert http.delete(f"/api/v1/runs{query}").status_code == 422
    assert http.delete("/api/v1/runs", params={"user": ADA}).json()["deleted"] == 4


@on_both_databases
def test_trends_the_overview_and_cohorts_count_what_the_list_shows(graph):
    graph.ingest(traffic())
    graph.ingest(passed(99, release="2.0", user=ADA), candidate=True)
    for scope in [
        {"user": ADA, "until": "2025-04-01"},
        {"release": "1.1", "environment": "production"},
        {"tag": ["plan=free"], "since": "2025-03-04", "until": "2025-03-11"},
    ]:
        runs = len(numbers(graph, agent="hotel", **scope))
        failed = len(numbers(graph, agent="hotel", failed=True, **scope))
        trends, days = graph.releases.trends("hotel", **scope), graph.releases.overview("hotel", **scope).days
        cohorts = graph.patterns.cohorts("hotel", **scope)

        assert 0 < failed < runs < 12
        assert (sum(one.runs for one in trends.releases), sum(trends.patterns[0].runs)) == (runs, failed)
        assert (len(days), sum(day.confirmed for day in days)) == (runs, failed)
        assert (cohorts.runs, cohorts.failed) == (runs, failed)


def test_a_user_whose_runs_all_failed_has_a_failure_rate(embedded):
    embedded.ingest([passed(1, user="bo"), guessed(2, user=ADA)])

    assert embedded.releases.trends("hotel", user=ADA).releases[0].failure_rate == 1
    assert embedded.releases.overview("hotel", user=ADA).total.failure_rate.estimate == 1


def test_a_filtered_export_holds_those_runs_and_can_be_ingested(embedded, tmp_path):
    embedded.ingest(traffic())
    file = tmp_path / "ada.jsonl.gz"

    assert embedded.maintenance.export_runs(file, user=ADA).nodes == 4
    with pytest.raises(NotFound):
        embedded.maintenance.export_runs(file, user="nobody")

    with Failgraph(tmp_path / "copy") as copy:
        copy.ingest(file)
        assert (numbers(copy), numbers(copy, failed=True)) == ([0, 4, 8, 12], [0, 12])


def test_failed_false_spares_the_failures(http):
    http.post("/api/v1/runs", json=[passed(1), passed(2, outcome=None), timed_out(3)])
    chosen = {"agent": "hotel", "failed": False}

    assert http.get("/api/v1/runs", params=chosen).json()["total"] == 2
    assert http.delete("/api/v1/runs", params=chosen).json()["deleted"] == 2
    assert [run["external_id"] for run in http.get("/api/v1/runs").json()["runs"]] == ["r3"]
