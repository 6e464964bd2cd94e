"""Scores the bone methods with the outside judge, on cases that it made with ``bone.py make``.

python benchmarks/refocus_judge.py JUDGE_DIR WORK_DIR CASE_DIR... [--methods refocus eswgan both] [--python PYTHON]

Prints mean figures by anatomy (a case's name up to its last underscore) and method. A second run resumes the first.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from stillscan import hrpqct
from stillscan.hrpqct.trajectory import KINDS
from stillscan.io.reading import read_bone

ERRORS = ("bone_volume_error_pct", "density_error_hu", "soft_tissue_error_hu")


def judged(case, image, record):
    if not record.exists():
        command = [arguments.python, arguments.judge / "bone.py", "score", case, image]
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return json.loads(record.read_bytes())


def main():
    rows = defaultdict(lambda: defaultdict(list))
    for case in arguments.cases:
        anatomy, work = case.name.rpartition("_")[0], arguments.work / case.name
        (still,) = hrpqct.correct(case / "still.nii.gz", work / "refocus")
        kept = np.array_equal(
            *(read_bone(p).voxels for p in (case / "still.nii.gz", still.folder / "corrected.nii.gz"))
        )
        print(f"{case.name}: still scores {still.result['motion_score']}, {still.result['status']}, identical: {kept}")
        for kind in KINDS:
            scan = case / f"{kind}.nii.gz"
            rows[anatomy, "as scanned"][kind].append(judged(case, scan, work / f"{kind}.json"))
            for method in arguments.methods:
                folder = hrpqct.correct(scan, work / method, method=method)[0].folder
                rows[anatomy, method][kind].append(judged(case, folder / "corrected.nii.gz", folder / "judged.json"))
    print("| Anatomy | Method |", " | ".join([*KINDS, "Gain", *ERRORS]), "|\n" + "|---" * 11 + "|")
    for (anatomy, method), kinds in rows.items():
        psnr, before = (
            [np.mean([s["psnr_db"] for s in row[kind]]) for kind in KINDS]
            for row in (kinds, rows[anatomy, "as scanned"])
        )
        errors = [np.mean([abs(score[name]) for scores in kinds.values() for score in scores]) for name in ERRORS]
        figures = [f"{figure:.1f}" for figure in (*psnr, np.mean(psnr) - np.mean(before))] + [
            f"{e:.3g}" for e in errors
        ]
        print(f"| {anatomy} | {method} |", " | ".join(figures), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("judge", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="+", default=["refocus"])
    parser.add_argument("--python", default=sys.executable, help="the judge's interpreter")
    arguments = parser.parse_args()
    main()
