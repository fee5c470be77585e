from xml.etree.ElementTree import fromstring

from failgraph.releases.rendering import render_junit, render_markdown
from failgraph.releases.report import GateReport
from failgraph.storage.models import Pattern
from tests.releases.shipping import GUARD, GUARDED

AWKWARD = "<b>late</b> | @everyone\n# \x1b[31m\x00"


def failing_report(shop):
    shop.cured(prompt=GUARDED)
    shop.ship("1.2", 60, late=3, rude=1)
    shop.change(Pattern, "late", title=AWKWARD)
    return GateReport.model_validate_json(shop.gate("1.2").model_dump_json())


def test_markdown_shows_the_return_and_keeps_text_as_text(shop):
    text = render_markdown(failing_report(shop))
    assert text.startswith("### Failgraph: host 1.2 fails\n\nFailure rate against the baseline: +6.7 points")
    assert f'Changed since it held: prompt line removed: "{GUARD}"' in text
    assert not any(markup in text for markup in ("<b>", "@everyone", "\x1b", "\n# "))
    rows = [line for line in text.splitlines() if line.startswith("| ")]
    assert [row.replace("\\|", "").count("|") for row in rows] == [6, 6, 6]


def test_markdown_fits_in_a_comment(shop):
    shop.ship("1.0", 1000, **{f"pattern_{number}_{'x' * 300}": 1 for number in range(300)})
    text = render_markdown(shop.gate("1.0"))
    assert len(text) < 65_536
    assert "270 more findings" in text


def test_junit_fails_only_what_blocks(shop):
    suite = fromstring(render_junit(failing_report(shop))).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("3", "1", "0")
    assert suite.find("testcase/failure").get("type") == "regressed"


def test_junit_skips_on_too_little_data(shop):
    shop.ship("1.0", 3)
    assert "17 more" in fromstring(render_junit(shop.gate("1.0"))).find(".//skipped").get("message")
