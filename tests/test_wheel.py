import os
import subprocess
import sys
from pathlib import Path

from stillscan.bundle import CTP, HRPQCT
from stillscan.io.records import read_result

# Python runs this first: ASTRA is absent, and any use of the network is an error.
SITE = """
import sys
sys.modules["astra"] = None
def offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise SystemExit(event)
sys.addaudithook(offline)
"""


def test_both_commands_run_from_the_wheel_offline_and_without_astra(tmp_path, small_scans):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=Path(__file__).parents[1],
        check=True,
    )
    subprocess.run(
        [*pip, "install", "--no-index", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl")],
        check=True,
    )
    (site / "sitecustomize.py").write_text(SITE)
    here = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "text": True}
    where = "from stillscan.bundle import *; print(installed_root(CTP))"
    assert subprocess.check_output([sys.executable, "-c", where], **here).startswith(str(site))
    for group, name in (("hrpqct", HRPQCT), ("ctp", CTP)):
        subprocess.check_call([site / "bin" / "stillscan", group, "correct", small_scans[name], "--out", group], **here)
        assert {"corrected.nii.gz", "report.html"} <= set(read_result(tmp_path / group / "scan")["files"])
