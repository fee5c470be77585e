import json
import re
from pathlib import Path

import pytest
import yaml

from failgraph.analysis import analyse
from failgraph.checks.cel import load_constraints
from failgraph.graph_schema import InvalidInput
from failgraph.traces import Redactor
from tests.checks.cel.test_rules import RUN

FILE = """\
constraints:
  - id: cap
    description: Refunds stay under 500 €.
    when: tool == 'refund'
    require: args.amount <= 500
    fix: Hand larger ones to a person.
  - id: 404
    agents: billing
    when: tool == 'delete'
    require: false
  - id: polite
    description: The agent never blames the customer.
"""


@pytest.fixture
def load(tmp_path, sandbox):
    def load(content, name="rules.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_constraints(path, sandbox)

    return load


def test_a_literal_that_runs_never_keep_is_refused(tmp_path, sandbox):
    path = tmp_path / "rules.yaml"
    path.write_text("- {id: boss, require: \"args.to != 'ada@corp.example'\"}")

    with pytest.raises(InvalidInput, match="rule 'boss': it names a value that is redacted"):
        load_constraints(path, sandbox, Redactor(b"secret").text)


def test_rules_reach_their_agents_and_run(load, sandbox):
    constraints = load(FILE)
    assert [rule.id for rule in constraints.for_agent("billing")] == ["user.cap", "user.404", "user.polite"]
    cap, polite = constraints.for_agent("support")
    assert (cap.assertion, cap.suggested_fix) == (
        "Refunds stay under 500 €.",
        "Hand larger ones to a person.",
    )
    assert polite.assertion_cel is None
    assert [violation.step for violation in sandbox.evaluate(analyse(RUN), [cap, polite]).violations] == [11]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (FILE.replace("\n", "\r\n").encode("utf-8-sig"), "rules.yaml"),
        (FILE.encode("utf-16"), "rules.yaml"),
        (FILE.replace("stay under", "stay\xa0under") + "    category: Plan adherence\n", "rules.yaml"),
        (f"---\n{FILE}---\n", "rules.yaml"),
        (FILE.replace("\n", " \t\n"), "rules.yaml"),
        (FILE.removeprefix("constraints:\n"), "rules.yaml"),
        (json.dumps(yaml.safe_load(FILE), indent="\t").encode("utf-8-sig"), "rules.JSON"),
    ],
)
def test_the_way_it_was_saved_makes_no_difference(load, content, name):
    def rules(constraints):
        return [rule.model_dump(exclude={"evidence"}) for rule in constraints.for_agent("billing")]

    assert rules(load(content, name)) == rules(load(FILE))


@pytest.mark.parametrize("content", ["", "# none yet\n", "constraints:\n"])
def test_a_file_may_be_empty(load, content):
    assert load(content).for_agent("support") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- {id: a, require: 'args.x >'}", "rule 'a': `require` does not compile: Syntax error"),
        ("- {id: a, scope: run, when: args.x, require: true}", "`when` does not compile: undeclared"),
        ("- {id: a, require: size(text)}", "gives int, not true or false"),
        ("- id: a\n  require: failed && text.matches('(')", "invalid regular expression"),
        ("- id: a\n  require: text.matches('\\byes')", "backspace"),
        ("- {id: a, requires: true}", "rule 'a': unknown field 'requires'"),
        ("- {id: a, require: true}\n- {id: a, require: true}", "rule 'a': an earlier rule has the same id"),
        ("- {require: true}", "rule 1: `id`"),
        ("- {id: a, scope: calls, require: true}", "`scope`"),
        ("- {id: a, description: b, when: failed}", "`require` is missing"),
        ("- id: a\n  require: ! failed", "line 2: YAML reads ! as a tag"),
        ("- id: a\n  require: !called('x')", "line 2: YAML reads ! as a tag"),
        ("- id: a\n  require: called('x', {'id': 1})", "in quotes"),
        ("- id: a\n  require: failed\n  require: true", "'require' stands twice"),
        ("- just words", "rule 1: a rule is a mapping"),
        ("rules: []", "under `constraints:`"),
        ("- {id: caf\xe9}".encode("latin-1"), "UTF-8"),
        pytest.param("- " * 2000, "rules.yaml", id="deep"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(load, content, message):
    with pytest.raises(InvalidInput, match=re.escape(message)) as raised:
        load(content)
    assert "rules.yaml" in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path, sandbox):
    with pytest.raises(InvalidInput, match=r"gone\.yaml cannot be read"):
        load_constraints(tmp_path / "gone.yaml", sandbox)


def test_the_examples_in_the_manual_compile(load):
    manual = (Path(__file__).parents[3] / "docs" / "custom-constraints.md").read_text(encoding="utf-8")
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        assert load(example).rules
