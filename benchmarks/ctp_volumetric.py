"""The volumetric method beside elastix, on cases that the outside judge made with ``perfusion.py make``.

python benchmarks/ctp_volumetric.py JUDGE_DIR WORK_DIR CASE_DIR... [--python JUDGE_PYTHON]

elastix's transforms are read from CASE_DIR/elastix, and made there if they are missing.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stillscan import ctp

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


def row(title: str, scores: np.ndarray, form: str = "{:.2f} / {:.2f} / {:.1f}") -> str:
    return f"| {title} | " + " | ".join(form.format(*method) for method in scores) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the judge's environment")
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
