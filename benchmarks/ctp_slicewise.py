"""The slice-wise method on cases that the outside judge made with ``perfusion.py make``.

python benchmarks/ctp_slicewise.py JUDGE_DIR WORK_DIR CASE_DIR... [--method slicewise-fit]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from stillscan import ctp


def score(judge: Path, *folders: Path) -> str:
    run = subprocess.run([sys.executable, judge / "perfusion.py", "score", *folders], check=True, capture_output=True)
    return "{tre_mm:.2f} / {heart_error_mm:.2f} / {tec_error_hu:.1f}".format(**json.loads(run.stdout))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--method", default="slicewise")
    arguments = parser.parse_args()
    print(f"| Case | Uncorrected | {arguments.method} |\n|---|---|---|")
    for case in arguments.cases:
        (outcome,) = ctp.correct(case / "series.nii.gz", arguments.work / case.name, method=arguments.method)
        before, after = score(arguments.judge, case), score(arguments.judge, case, outcome.folder / "transforms")
        print(f"| {case.name} | {before} | {after} |", flush=True)
