"""The volumetric method beside elastix, on cases that the outside judge made with ``perfusion.py make``.

python benchmarks/ctp_volumetric.py JUDGE_DIR WORK_DIR CASE_DIR... [--python JUDGE_PYTHON] [--single-pass MODEL]

elastix's transforms are read from CASE_DIR/elastix, and made there if they are missing.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from ctp_single_pass import SinglePass

from stillscan import ctp
from stillscan.ctp.grid import Grid
from stillscan.ctp.itk_transforms import write_transforms
from stillscan.ctp.volumetric.method import NODE_MM, estimate_motion
from stillscan.io.reading import read_series
from stillscan.weights import load_weights

MEASURES = ("tre_mm", "heart_error_mm", "tec_error_hu")


def judge(script: str, *options: str | Path) -> bytes:
    command = [arguments.python, arguments.judge / script, *options]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def transforms(case: Path) -> Iterator[tuple[str, list[Path]]]:
    """Each method's name, and the folder of its transforms if it has any."""
    series, work = case / "series.nii.gz", arguments.work / case.name
    yield "Uncorrected", []
    if not (case / "elastix").exists():
        judge("elastix_peer.py", series, case / "elastix", "--method", "groupwise")
    yield "elastix", [case / "elastix"]
    yield "Volumetric", [ctp.correct(series, work)[0].folder / "transforms"]
    if arguments.single_pass:
        network, scan = SinglePass(), read_series(series)
        load_weights(network, arguments.single_pass)
        voxels = torch.from_numpy(scan.voxels)
        grid = Grid.of(voxels, scan.spacing_mm)
        first = network.eval().estimate(voxels, grid).on(grid.coarsened(NODE_MM)).relative_to(0)
        for name, field in (
            ("Single pass", first),
            ("Single pass, refined", estimate_motion(voxels, grid, start=first).field),
        ):
            shutil.rmtree(work / name, ignore_errors=True)
            write_transforms(field, scan.affine, work / name)
            yield name, [work / name]


def row(title: str, scores: np.ndarray, form: str = "{:.2f} / {:.2f} / {:.1f}") -> str:
    return f"| {title} | " + " | ".join(form.format(*method) for method in scores) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the judge's environment")
    parser.add_argument("--single-pass", type=Path, help="weights from ctp_single_pass.py")
    arguments = parser.parse_args()
    table = []
    for case in arguments.cases:
        scores = {name: json.loads(judge("perfusion.py", "score", case, *folder)) for name, folder in transforms(case)}
        if not table:
            print("| Case | " + " | ".join(scores) + " |\n" + "|---" * (len(scores) + 1) + "|")
        table.append(np.array([[score[measure] for measure in MEASURES] for score in scores.values()]))
        print(row(case.name, table[-1]), flush=True)
    mean = np.mean(table, axis=0)
    print(row("Mean", mean), row("Mean over elastix's", mean / mean[1], "{:.2f} / {:.2f} / {:.2f}"), sep="\n")
