"""Runs each `sh` and `python` block of the README and the tutorials, as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

root = Path(__file__).resolve().parents[1]
environment = os.environ | {
    "FI_TCP_IFACE": "lo",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}
text = "\n".join(
    (root / page).read_text() for page in ("README.md", "docs/tutorial.md", "docs/pion.md")
)
blocks = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)
assert blocks, "the README has no examples"
for language, code in blocks:
    code = re.sub(r"^make test\b.*$", "", code, flags=re.M)  # .ci/run runs it itself
    shell = ["bash", "-exc"] if language == "sh" else [sys.executable, "-c"]
    if "make run" in code:  # the long runs keep to one core, as the tests run beside them
        shell = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *shell]
    subprocess.run([*shell, code], cwd=root, env=environment, check=True)
