import os
import subprocess
import sys

import pytest

LIST_WEB_FILES = """
from failgraph.api.web import rendering
print(rendering.__file__, *rendering.ASSETS, *rendering.templates.list_templates())
"""


@pytest.mark.parametrize("source", ["{root}", "git+file://{root}"], ids=["wheel", "git"])
def test_the_demo_and_the_pages_work_from_an_installed_package(source, pytestconfig, tmp_path):
    root, site = pytestconfig.rootpath, tmp_path / "site"
    if source.startswith("git") and not (root / ".git").exists():
        pytest.skip("this is no git checkout")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*install, "--target", site, source.format(root=root)], check=True)
    installed = os.environ | {"PYTHONPATH": str(site)}

    def output_of(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=installed, text=True)

    story = output_of(site / "bin" / "failgraph", "demo")
    module, *names = output_of(sys.executable, "-c", LIST_WEB_FILES).split()

    assert "FAIL: shop-support 1.3.0" in story
    assert module.startswith(str(site)) and {"base.css", "parts/ui.html"} <= set(names)
