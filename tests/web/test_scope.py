"""A count on a page opens the runs that it counted."""

import re
from html import unescape

from tests.made_up import passed, timed_out
from tests.web.browsing import Html, ingest, submit


def follow(http, page, label):
    address = re.search(rf'<a[^>]*href="([^"]*)"[^>]*>\s*{label}\s*</a>', page.text)[1]
    reply = http.get(unescape(address))
    assert reply.status_code == 200
    return reply


def test_the_scope_follows_the_links_from_the_list_to_a_pattern_its_brief_and_its_runs(http):
    staging = [timed_out(n, environment="staging", tags={"plan": "free" if n else "paid"}) for n in range(3)]
    stored = ingest(http, [*staging, timed_out(3, agent="spa", environment="production"), passed(4)])
    title = stored[0]["diagnosis"]["pattern_title"]

    home = http.get("/", params={"environment": "staging", "tag": "plan=free"})
    pattern = follow(http, home, title)

    for listed in (follow(http, home, "2 failed"), follow(http, pattern, "All runs")):
        assert re.findall(r'href="/runs/(run_\w+)', listed.text) == [stored[2]["id"], stored[1]["id"]]
    brief = follow(http, pattern, "Brief for a fix")
    assert "2 runs" in brief.text and "spa" not in re.findall(r"--agent=(\w+)", brief.text)
    assert "4 runs" in follow(http, brief, "Show all").text
    assert "2 runs" in http.get("/taxonomy?agent=hotel&tag=plan=free").text
    assert http.get("/runs?since=yesterday").status_code == 422


def test_the_overview_its_cohorts_and_a_patterns_chart_keep_to_the_scope(http):
    runs = [timed_out(n, user="kim" if n < 2 else "lee") for n in range(5)] + [passed(5, user="kim")]
    pattern_id = ingest(http, [*runs, passed(6, user="lee")])[0]["diagnosis"]["pattern_id"]

    overview = http.get("/overview?user=kim")
    cohorts = http.get(unescape(re.search(r'id="cohorts" data-load="([^"]*)"', overview.text)[1]))

    assert "of 3 runs" in overview.text and "3 runs with an outcome" in cohorts.text
    chart = http.get(f"/patterns/{pattern_id}?user=kim").text.partition('id="rates"')[2]
    assert "2 of 3" in chart.partition("</section>")[0]


def test_a_release_follows_the_links_as_the_rest_of_the_scope_does(http):
    stored = ingest(http, [timed_out(n, release="1.0" if n < 2 else "1.1") for n in range(5)])

    pattern = follow(http, http.get("/?release=1.0"), stored[0]["diagnosis"]["pattern_title"])

    assert "2 runs" in follow(http, pattern, "Brief for a fix").text
    assert "2 runs" in follow(http, pattern, "All runs").text
    assert "3 of 3" in pattern.text.partition('id="rates"')[2]  # the chart still compares releases
    assert "3 runs" in http.get("/taxonomy?release=1.1").text
    assert "5 runs" in follow(http, http.get("/releases?release=1.0"), "Failures").text


def test_a_shared_pattern_shows_only_the_chosen_agents_fixes_and_is_not_its_own_neighbour(http):
    cause = {"root_cause": "It gave up after one timeout.", "step": 3}
    stored = ingest(http, [timed_out(1, diagnosis=cause), timed_out(2, agent="spa", diagnosis=cause)])
    pattern = f"/patterns/{stored[0]['diagnosis']['pattern_id']}"

    recorded = submit(http, f"{pattern}/fix?agent=hotel", agent="spa", release="2", description="Spa's cure")

    def history(address):
        return http.get(address).text.partition('id="fixes"')[2].partition("</section>")[0]

    assert "cure" in history(recorded.headers["location"]) and "cure" not in history(f"{pattern}?agent=hotel")
    assert 'id="elsewhere"' in http.get(f"{pattern}?agent=hotel").text
    assert 'id="elsewhere"' not in http.get(pattern).text


def test_the_pages_of_one_agent_keep_the_environment_and_name_it(http):
    ingest(http, [passed(1, environment="staging", outcome="unknown"), passed(2, agent="spa")])

    for path in ("/suspected", "/review", "/risk"):
        page = http.get(path, params={"agent": "hotel", "environment": "staging"})
        assert Html(page).hidden_fields(f"{path}?agent=hotel&environment=staging")["environment"] == "staging"
        assert follow(http, page, "All environments").url.query == b"agent=hotel"


def test_compare_opens_the_runs_of_a_base_that_ran_in_another_environment(http):
    shipped = [passed(n, release="1.0", environment="production") for n in range(3)]
    ingest(http, [*shipped, passed(3, release="1.1", environment="staging")])

    listed = follow(http, http.get("/compare?environment=staging"), "1.0, 3 runs")

    assert len(re.findall(r'href="/runs/run_', listed.text)) == 3
