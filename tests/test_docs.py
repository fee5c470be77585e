"""Run the manual. `bash` and `py` blocks are left out: they need Docker, an LLM, an agent or an install."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from neo4j import GraphDatabase
from typer.testing import CliRunner

from failgraph import Failgraph
from failgraph.checks import registered_checks
from failgraph.cli.app import app
from failgraph.traces import format_names
from tests import reference
from tests.made_up import CURE, PROMPT, release
from tests.servers import serving

ROOT = Path(__file__).parent.parent
README, DOCS = ROOT / "README.md", ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
GUIDES = sorted(set(DOCS.glob("*.md")) - {TUTORIAL})
PAGES = [*sorted(ROOT.glob("*.md")), TUTORIAL, *GUIDES]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def guides_with(language):
    return pytest.mark.parametrize("page", [p for p in GUIDES if blocks(p, language)], ids=lambda p: p.name)


def run_line(line, patch):
    """A plain `failgraph` command runs in this process, which spares seconds of imports."""
    words = shlex.split(line, comments=True)
    if words[0] == "export":
        for name, _, value in (word.partition("=") for word in words[1:]):
            patch.setenv(name, value)
        return 0, ""
    if words[0] == "failgraph" and not {">", "<", "|"} & set(words):
        result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        return result.exit_code, result.output
    result = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def run_script(script, patch):
    """Each command must exit with 0, or as its comment says."""
    printed = ""
    for line in filter(None, script.replace("\\\n", "").splitlines()):
        expected = re.search(r"#.* exits with (\d)$", line)
        code, output = run_line(line, patch)
        assert code == (int(expected[1]) if expected else 0), f"{line}\n{output}"
        printed += output
    return printed


def enter(folder, patch):
    patch.chdir(folder)
    patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {"FAILGRAPH_STORE": "tour", "no_proxy": "127.0.0.1", "COLUMNS": "110"}.items():
        patch.setenv(name, value)


def assert_shown(page, printed):
    """What a page shows in a `text` block is what its commands printed. An ellipsis ends a line early."""
    for line in "".join(blocks(page, "text")).splitlines():
        assert " ".join(line.partition("…")[0].split()) in " ".join(printed.split())


@pytest.fixture(scope="module")
def _tour_begun(tmp_path_factory):
    """The README's first commands, from which the guides go on."""
    folder = tmp_path_factory.mktemp("tour")
    with pytest.MonkeyPatch.context() as patch:
        enter(folder, patch)
        assert_shown(README, run_script(blocks(README, "sh")[0], patch))
    return folder


@pytest.fixture
def tour(_tour_begun, tmp_path, monkeypatch):
    enter(shutil.copytree(_tour_begun, tmp_path / "copy"), monkeypatch)
    return tmp_path / "copy"


def test_the_tutorial(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    assert_shown(TUTORIAL, run_script("".join(blocks(TUTORIAL, "sh")), monkeypatch))


@guides_with("sh")
def test_commands(page, tour, monkeypatch):
    script = "".join(blocks(page, "sh"))
    if "constraints.yaml" in script:
        (tour / "constraints.yaml").write_text(blocks(page, "yaml")[0])
    with ExitStack() as stack:
        if "curl" in script:
            if not shutil.which("curl"):
                pytest.skip("curl is not on the PATH")
            http = stack.enter_context(serving(tour / "tour"))
            script = script.replace("http://127.0.0.1:8000", str(http.base_url).rstrip("/"))
        run_script(script, monkeypatch)


@guides_with("python")
def test_python(page, tour):
    exec("".join(blocks(page, "python")), {"__name__": "manual"})


def test_the_example_of_a_proved_fix(capsys):
    runpy.run_path(str(ROOT / "examples" / "proved_fix.py"), run_name="__main__")
    assert "1.1: held" in capsys.readouterr().out


def test_the_ci_step_fails_on_a_regression_and_says_why(tour, monkeypatch):
    [workflow] = map(yaml.safe_load, blocks(DOCS / "releases.md", "yaml"))
    job = workflow["jobs"]["gate"]
    step = next(step for step in job["steps"] if step.get("name") == "Gate")
    run_script("failgraph fix pat_dacf --release 1.2.0 --description Look", monkeypatch)
    run_script("failgraph ingest traces/1.2.0.jsonl", monkeypatch)
    (tour / "evaluation").mkdir()
    shutil.copy(tour / "traces" / "1.3.0.jsonl", tour / "evaluation")
    with Failgraph(tour / "tour") as service:
        key = service.keys.create().key

    with serving(tour / "tour") as http:
        given = {"FAILGRAPH_URL": str(http.base_url), "FAILGRAPH_API_KEY": key, "RELEASE": "pr-7"}
        variables = os.environ | given | {"GITHUB_STEP_SUMMARY": "summary.md"}
        result = subprocess.run(["bash", "-ec", step["run"]], env=variables, capture_output=True)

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


@pytest.mark.parametrize("name", reference.PARTS)
def test_the_generated_reference_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == reference.current(name), "run `make docs`"


@pytest.mark.parametrize(("page", "names"), [("checks.md", registered_checks), ("formats.md", format_names)])
def test_every_name_is_described(page, names):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [name for name in names() if f"`{name}`" not in text] == []


def test_the_readme_leads_to_every_page():
    text = README.read_text(encoding="utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
