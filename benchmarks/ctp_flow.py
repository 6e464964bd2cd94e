"""The wall and the segments' flows on tilted phantoms with clinical motion, after correction, against their truth.

python benchmarks/ctp_flow.py [--work DIR] [--subjects 20] [--first-seed 300] [--size 192] [--motion none]

It takes about 30 s a phantom on one core. A second run does only what is missing.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from stillscan import ctp
from stillscan.ctp.kinetics.analysis import Analysis
from stillscan.ctp.kinetics.choices import Choices
from stillscan.ctp.simulation.phantom import draw_phantom
from stillscan.io.discovery import find_scans
from stillscan.io.reading import read_series

TOLERANCE = 0.15


@dataclass(frozen=True)
class Score:
    """Each array has a value for each segment that the scan holds. What was not given is NaN.

    A true flow is the mean over the true segment's pure myocardium. ``informed`` is the flow that is found when the
    phantom's own extraction and capillary time are given.
    """

    dice: float
    true: np.ndarray
    found: np.ndarray
    sd: np.ndarray
    informed: np.ndarray
    endo_epi_ratio: float

    @property
    def lowest(self) -> float:
        """The true flow of the segment that is found lowest, over the lowest true flow."""
        return self.true[np.nanargmin(self.found)] / self.true.min() if self.dice else np.nan


def voxels(path: Path) -> np.ndarray:
    return np.asarray(nib.load(path).dataobj)  # type: ignore[attr-defined]


def analyse(corrected: Path, **options: float) -> Analysis:
    """What ``ctp maps`` works out, without its files and its report."""
    return Analysis.of(read_series(corrected), Choices.of(options), torch.device("cpu"))


def column(analysis: Analysis, key: str) -> np.ndarray:
    return np.array([row[key] for row in analysis.tables["segments"]] if analysis.segments else [None] * 17, float)


def measure(work: Path, seed: int, size: int, motion: str) -> Score:
    case = ctp.simulate(None, work, seed=seed, motion=motion, tilted=True, frames=16, interval_s=2.3, size=size)[0]
    folder = case.folder if motion == "none" else ctp.correct(case.folder, work / "corrected")[0].folder
    corrected = find_scans(folder, "series")[0]
    labels, flow, pure = (voxels(case.folder / f"truth/{name}.nii.gz") for name in ("segments", "flow", "myocardium"))
    numbers = np.unique(labels[(pure > 0) & (labels > 0)])
    true = np.array([flow[(labels == number) & (pure > 0)].mean() for number in numbers])
    if not (found := analyse(corrected)).segments:
        return Score(0.0, true, true * np.nan, true * np.nan, true * np.nan, np.nan)
    kinetics = draw_phantom(seed, (4, 8, 8), (20.0, 20.0, 20.0)).kinetics
    informed = analyse(corrected, extraction=kinetics.extraction, capillary_s=kinetics.capillary_s)
    wall = found.segments.labels.T > 0
    dice = 2 * (wall & (labels > 0)).sum() / (wall.sum() + (labels > 0).sum())
    flows = column(found, "flow"), column(found, "flow_sd_total"), column(informed, "flow")
    return Score(dice, true, *(each[numbers - 1] for each in flows), found.tables["territories"][-1]["endo_epi_ratio"])


def summarise(scores: list[Score]) -> None:
    def within(ratios: list[np.ndarray]) -> str:
        return f"{np.mean(np.abs(np.concatenate(ratios) - 1) < TOLERANCE):.1%}"

    ratios, dices = [each.found / each.true for each in scores], [each.dice for each in scores]
    shared, lowest = np.array([np.nanmedian(each) for each in ratios]), np.array([each.lowest for each in scores])
    covered = np.concatenate([np.abs(each.found - each.true) < 2 * each.sd for each in scores])
    layers = [each.endo_epi_ratio for each in scores]
    print(f"\nDice: mean {np.mean(dices):.3f}, least {min(dices):.3f}")
    print(f"Segments: {len(covered)}, of which without a flow: {np.isnan(np.concatenate(ratios)).sum()}")
    print(f"Within 15%: {within(ratios)}")
    print(f"Within 15%, with the true constants: {within([each.informed / each.true for each in scores])}")
    print(f"Within 15%, but for the study's median error: {within([each / np.nanmedian(each) for each in ratios])}")
    print(f"The study's median error: mean {np.nanmean(shared) - 1:+.1%}, SD {np.nanstd(shared):.1%}")
    print(f"Within two stated errors: {covered.mean():.1%}")
    print(f"The lowest segment is the true lowest in {(lowest == 1).sum()}, and at most {lowest.max():.2f} times it")
    print(f"Inner over outer wall: mean {np.nanmean(layers):.2f}, SD {np.nanstd(layers):.2f}")


def main(work: Path, subjects: int, first_seed: int, size: int, motion: str) -> None:
    print("seed", "dice", "segments", "within 15%", "median error", "lowest", sep="\t")
    scores = []
    for seed in range(first_seed, first_seed + subjects):
        scores.append(score := measure(work, seed, size, motion))
        error = score.found / score.true - 1
        counts = len(error), (np.abs(error) < TOLERANCE).sum()
        print(
            seed,
            f"{score.dice:.3f}",
            *counts,
            f"{np.nanmedian(error):+.0%}",
            f"{score.lowest:.2f}",
            sep="\t",
            flush=True,
        )
    summarise(scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, default=Path("output/accuracy/flow"))
    parser.add_argument("--subjects", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=300)
    parser.add_argument("--size", type=int, default=192, help="pixels across the view of 200 mm")
    parser.add_argument("--motion", choices=("clinic", "none"), default="clinic", help="none has no shading either")
    main(**vars(parser.parse_args()))
