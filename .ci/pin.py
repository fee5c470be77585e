"""Write the versions that pip would install today for some requirements, without their addresses."""

import json
import subprocess
import sys
from pathlib import Path

output, *requirements = sys.argv[1:]
resolve = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
report = json.loads(subprocess.check_output([*resolve, "--report", "-", *requirements]))
packages = [item["metadata"] for item in report["install"] if not item["is_direct"]]
pins = sorted(f"{package['name'].lower().replace('_', '-')}=={package['version']}" for package in packages)
Path(output).write_text("\n".join(["# CI's versions, written by `make pins`.", *pins, ""]))
