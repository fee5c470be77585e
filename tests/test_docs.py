"""Run the manual. A `bash` block is left out, as it needs Docker, an LLM or an install of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from neo4j import GraphDatabase

from failgraph import Failgraph
from failgraph.checks import registered_checks
from failgraph.llm import LlmSettings
from failgraph.service.settings import Settings
from tests.made_up import CURE, PROMPT, release
from tests.servers import serving

ROOT = Path(__file__).parent.parent
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name)


def run(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables |= {"PATH": path, "FAILGRAPH_STORE": "tour", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def run_script(script, folder):
    """Each command must exit with 0, or as its comment says."""
    checked = ""
    for line in filter(None, script.replace("\\\n", "").splitlines()):
        expected = re.search(r"#.* exits with (\d)$", line)
        checked += f"{line}\n[ $? = {expected[1] if expected else 0} ] || exit 1\n"
    result = run(["bash", "-xc", checked], folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def _tour_begun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    assert "known" in run_script(blocks(README, "sh")[0], folder)
    return folder


@pytest.fixture
def tour(_tour_begun, tmp_path):
    return shutil.copytree(_tour_begun, tmp_path / "copy")


@pages_with("sh")
def test_commands(page, tour):
    script = "".join(blocks(page, "sh")[page == README :])
    if "curl" in script and not shutil.which("curl"):
        pytest.skip("curl is not on the PATH")
    if "constraints.yaml" in script:
        (tour / "constraints.yaml").write_text(blocks(page, "yaml")[0])
    with serving(tour / "tour") as http:
        run_script(script.replace("http://127.0.0.1:8000", str(http.base_url).rstrip("/")), tour)


@pages_with("python")
def test_python(page, tour):
    result = run([sys.executable, "-c", "".join(blocks(page, "python"))], tour)
    assert result.returncode == 0, result.stderr


def test_the_ci_step_fails_on_a_regression_and_says_why(tour):
    [workflow] = map(yaml.safe_load, blocks(DOCS / "releases.md", "yaml"))
    job = workflow["jobs"]["gate"]
    step = next(step for step in job["steps"] if step.get("name") == "Gate")
    run_script(blocks(README, "sh")[1], tour)
    (tour / "evaluation").mkdir()
    shutil.copy(tour / "traces" / "1.3.0.jsonl", tour / "evaluation")
    with Failgraph(tour / "tour") as service:
        key = service.keys.create().key

    with serving(tour / "tour") as http:
        given = {"FAILGRAPH_URL": str(http.base_url), "FAILGRAPH_API_KEY": key, "RELEASE": "pr-7"}
        result = run(["bash", "-ec", step["run"]], tour, **given, GITHUB_STEP_SUMMARY="summary.md")

    assert (set(job["env"]), result.returncode) == (set(given), 1)
    assert "Never guess an order id" in (tour / "summary.md").read_text()


def test_the_native_run_is_read_with_its_diagnosis(embedded):
    [stored] = embedded.ingest(blocks(DOCS / "sending-traces.md", "json")[0].encode()).runs
    assert (stored.release, stored.diagnosis.step, stored.diagnosis.source) == ("1.4.0", 5, "imported")


def test_the_cypher_recipes(neo4j_url, tmp_path):
    with Failgraph(tmp_path, graph=neo4j_url) as service:
        runs = [
            run | {"task": f"t{max(number, 1)}"}
            for number, run in enumerate(release("1.0", failures=2, runs=5))
        ]
        found = service.ingest(runs).runs[0].diagnosis
        service.fixes.record(found.pattern_id, agent="hotel", release="1.1", description=CURE)
        service.ingest(release("1.1", failures=0, runs=1, prompt=f"{PROMPT}\n{CURE}"))

    with GraphDatabase.driver(neo4j_url) as driver:
        answers = [driver.execute_query(query).records for query in blocks(DOCS / "graph.md", "cypher")]

    assert [[row.values() for row in rows] for rows in answers] == [
        [[CURE, found.title, "invented_information", "small", PROMPT, 2]],
        [["cancel_booking", 2]],
        [[CURE, "hotel", found.pattern_title]],
        [["t1", 2]],
        [[found.pattern_title, 2, ["hotel"]]],
    ]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("configuration.md", [f"FAILGRAPH_{name.upper()}" for name in Settings.model_fields]),
        ("llm.md", [name.upper() for name in LlmSettings.model_fields]),
        ("checks.md", list(registered_checks())),
    ],
)
def test_the_reference_is_complete(page, names):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
