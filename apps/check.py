"""Checks that an app returns the command line's voxels for both bundles, on scans that are simulated here.

Run it in the project's environment: ``python apps/check.py label|deploy APP_PYTHON``.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np

from stillscan.bundle import CTP, HRPQCT
from stillscan.io.reading import read_bone, read_series
from stillscan.io.scan import Scan
from stillscan.io.writing import write_scan

APPS = Path(__file__).parent
JOBS = {
    "hrpqct": (HRPQCT, read_bone, ["--slices", "4", "--site", "joint", "--motion", "step", "--shift-mm", "0.6"]),
    "ctp": (CTP, read_series, ["--size", "96", "--slices", "8", "--frames", "12"]),
}


def stillscan(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "stillscan", *map(str, words)], check=True)


def prepare(group: str, extension: str, folder: Path) -> tuple[Path, Scan]:
    """A moved scan in ``folder/studies``, and what the command makes of it."""
    _, read, options = JOBS[group]
    stillscan(group, "simulate", *options, "--out", folder / group)
    simulated = read(next((folder / group).glob("*/simulated.*")))
    scan = write_scan(simulated, folder / "studies" / f"{group}.{extension}")
    stillscan(group, "correct", scan, "--out", folder / "command", "--format", "nii")
    expected = read(folder / "command" / group / "corrected.nii")
    if np.array_equal(expected.voxels, simulated.voxels):
        sys.exit(f"{group}: the command changed nothing, so a comparison would prove nothing")
    return scan, expected


def compare(group: str, found: Scan, expected: Scan) -> None:
    np.testing.assert_allclose(found.hu(), expected.hu(), atol=1)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)
    np.testing.assert_allclose(found.times_s or 0, expected.times_s or 0, atol=1e-3)
    difference = np.abs(found.hu() - expected.hu()).max()
    print(f"{group}: {found.voxels.shape} voxels, at most {difference:g} HU from the command line's")


@contextmanager
def label_server(python: str, studies: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([python, APPS / "label" / "main.py", "--studies", studies, "--port", str(port)])
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if server.poll() is not None:
                sys.exit("the MONAI Label server did not start")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def check_label(python: str, folder: Path) -> None:
    expected = {group: prepare(group, "nii.gz", folder)[1] for group in JOBS}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with label_server(python, folder / "studies") as address:
        for group, (bundle, read, _) in JOBS.items():
            answer = folder / f"{group}.nii.gz"
            answer.write_bytes(direct.open(f"{address}/infer/{bundle}?image={group}&output=image", b"").read())
            np.testing.assert_equal(nib.load(answer).get_data_dtype(), np.float32)
            compare(group, read(answer), expected[group])


def check_deploy(python: str, folder: Path) -> None:
    for group, (_, read, _) in JOBS.items():
        scan, expected = prepare(group, "dicom", folder)
        subprocess.run([python, APPS / "deploy" / f"{group}_app.py", "-i", scan, "-o", folder / "app"], check=True)
        compare(group, read(folder / "app" / group / "corrected.dicom"), expected)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app", choices=("label", "deploy"))
    parser.add_argument("python", help="the Python of the app's environment")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (check_label if arguments.app == "label" else check_deploy)(arguments.python, Path(scratch))
