import os
import subprocess
import sys

import pytest

from tests.made_up import guessed, passed
from tests.servers import PATIENCE
from tests.web.browsing import add_rule


@pytest.mark.parametrize("methods", ["GET", "POST PUT PATCH", "DELETE"])
def test_schemathesis_finds_no_server_error(http, tmp_path, methods):
    run = http.post("/api/v1/runs", json=[guessed(1), passed(2)]).json()["runs"][0]
    monitor = http.post(
        "/api/v1/monitors", json={"agent": "hotel", "name": "Long", "when": "steps > 1"}
    ).json()
    # Real ids take most requests past the first 404.
    ids = {"run_id": run["id"], "pattern_id": run["diagnosis"]["pattern_id"], "rule_id": add_rule(http)}
    ids |= {"path.monitor": monitor["id"], "query.agent": "hotel"}
    parameters = "".join(f'"{name}" = "{value}"\n' for name, value in ids.items())
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{parameters}")
    options = "--checks not_a_server_error,response_schema_conformance --phases examples,fuzzing"
    options += " --max-examples 6 --seed 1 --generation-database none --suppress-health-check all"
    options += f" --request-timeout {PATIENCE}" + "".join(
        f" --include-method {one}" for one in methods.split()
    )
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]

    result = subprocess.run(
        [*command, f"{http.base_url}/openapi.json", *options.split()],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
