"""Regional flow on breathing phantoms: motion-free against true, and corrected against motion-free.

python benchmarks/ctp_flow.py WORK_DIR [--subjects 10]
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np

from stillscan import ctp
from stillscan.statistics import pearson


def voxels(path: Path) -> np.ndarray:
    return np.asarray(nib.load(path).dataobj)  # type: ignore[attr-defined]


def measure(work: Path, seed: int) -> None:
    case = ctp.simulate(None, work, seed=seed, slices=12)[0].folder
    corrected = ctp.correct(case / "simulated.nii.gz", work / f"corrected_{seed}")[0].folder / "corrected.nii.gz"
    series = [case / "truth" / "still.nii.gz", case / "simulated.nii.gz", corrected]
    still, moving, after = (voxels(each.folder / "flow.nii.gz") for each in ctp.maps(series, work / f"maps_{seed}"))
    truth, aorta = voxels(case / "truth" / "flow.nii.gz"), voxels(case / "truth" / "aorta.nii.gz") > 0
    wall = (voxels(case / "truth" / "myocardium.nii.gz") > 0) & np.isfinite(still + moving + after)
    healthy = np.quantile(truth[wall], 0.7)
    ours, theirs = voxels(corrected)[aorta], voxels(series[0])[aorta]
    measured = (ours > -1500).all(1)
    r = pearson(ours[measured].mean(0), theirs[measured].mean(0))
    for name, region in (("healthy", wall & (truth > 0.85 * healthy)), ("defect", wall & (truth < 0.75 * healthy))):
        true, free, *others = (values[region].mean() for values in (truth, still, moving, after))
        errors = " | ".join(f"{100 * ratio - 100:+.0f}%" for ratio in (free / true, *np.divide(others, free)))
        print(f"| {seed} | {name} | {true:.2f} | {errors} | {r:.4f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--subjects", type=int, default=10)
    arguments = parser.parse_args()
    print("| Seed | Region | True flow | Motion-free | Uncorrected | Corrected | Aorta r |\n" + "|---" * 7 + "|")
    for subject in range(arguments.subjects):
        measure(arguments.work, subject)
