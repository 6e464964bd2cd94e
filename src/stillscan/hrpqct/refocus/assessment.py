"""What a fitted motion is worth: whether it sharpens the scan, how certain it is, and what it leaves."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillscan.hrpqct.refocus.examiner import Examiner
from stillscan.hrpqct.refocus.fitting import Estimate, axial_mm
from stillscan.hrpqct.refocus.remaining_error import ErrorBudget, mean_square, noise_variance, round_trip, unseen_share
from stillscan.hrpqct.refocus.sampling import Sample
from stillscan.hrpqct.refocus.sharpness import sharpening, significance
from stillscan.hrpqct.trajectory import Trajectory

QUICK = 0.066
"""The σ of the smoothing, as a share of the scan, that parts quick motion from slow."""

DRAWS = 48
"""Draws from the path's posterior that give its error bars."""


@dataclass(frozen=True)
class BoneAssessment:
    """One body.

    Attributes:
        path: about the bone's own centre.
        whole: whether the image's edge leaves it uncut.
        errors: (draws, times, 6), by which the true poses may differ from it.
        rises: of the sharpness in each tile, when the path is undone.
        size_mm, quick_mm: the RMS shift across the rays that would disturb the bone as much as the whole path, and as
            much as its quick part.
        sensitivity: the mean square by which a shift of 1 mm across the rays changes the bone.
        artefact: the RMS of the prior's output, when it last looked.
    """

    path: Trajectory
    area_mm2: float
    whole: bool
    errors: NDArray[np.float64]
    rises: NDArray[np.float64]
    size_mm: float
    quick_mm: float
    sensitivity: float
    artefact: float
    budget: ErrorBudget

    @property
    def significance(self) -> float:
        return significance(self.rises)

    @property
    def score_mm(self) -> float:
        """The square of the quick part counts twice: that part casts the streaks, and is found with more certainty."""
        return math.hypot(self.size_mm, self.quick_mm)

    @property
    def remaining_mm(self) -> float:
        return math.sqrt(self.budget.remaining / self.sensitivity)

    def left_alone(self) -> BoneAssessment:
        """The same bone if its path is not undone, since it does not seem to have moved so."""
        budget = replace(self.budget, undone=0.0, lost=0.0, unseen=0.0)
        return replace(self, path=self.path.scaled(0), size_mm=0.0, quick_mm=0.0, budget=budget)


def joint_significance(bones: list[BoneAssessment]) -> float:
    """Of all bones together, or of the one that moved if the others did not."""
    return max(significance(np.concatenate([bone.rises for bone in bones])), bones[0].significance)


def assess(examiner: Examiner, estimate: Estimate, sample: Sample) -> list[BoneAssessment]:
    """Try each body's path on a sample of the level."""
    level, motion, decision = examiner.level, estimate.motion.centred(), examiner.settings.decision
    middles = sample.slices(level, axial_mm(motion), round(decision.pixels / examiner.pixels), 0)
    paths, mask, scanned = (
        motion.final_paths(examiner.settings.apart_mm),
        sample.mask(level),
        level.slabs(middles, None)[:, 1],
    )
    draws, bones = estimate.step.errors(DRAWS).reshape(DRAWS, len(motion.values), -1), []
    for number, (slabs, _) in enumerate(examiner.undone(paths, middles)):
        body, window, equations = motion.bodies[number], examiner.windows[number], estimate.equations[number]
        path, finding = paths[number].about(body.centre_mm).centred(), estimate.findings[number]
        after, before = slabs[:, 1], window.crop(scanned)
        errors = np.stack([replace(path, poses=draw).centred().poses for draw in draws @ motion.jacobian(number).T])
        sensitivity = max(finding.equations.across / finding.voxels, 1e-9)
        undone = mean_square(after - before, window)
        budget = ErrorBudget(
            noise=noise_variance(after),
            undone=undone,
            lost=decision.lost * round_trip(level, window, after[len(after) // 2], path),
            uncertain=decision.uncertain * sensitivity * equations.equivalent_mm2(errors),
            unexplained=decision.unexplained * max(finding.artefact - decision.clean**2, 0.0),
            unseen=undone * unseen_share(path, sample.thickness_mm, decision.restless),
        )
        weight = window.crop(window.territory if mask is None else window.territory * mask)
        quick = path.poses - ndimage.gaussian_filter1d(path.poses, QUICK * len(path.poses), 0, mode="nearest")
        size_mm, quick_mm = (math.sqrt(max(equations.equivalent_mm2(poses), 0)) for poses in (path.poses, quick))
        rises = sharpening(after, before, weight, level.spacing_mm[1])
        artefact = math.sqrt(finding.artefact)
        bones.append(
            BoneAssessment(
                path, body.area_mm2, body.whole, errors, rises, size_mm, quick_mm, sensitivity, artefact, budget
            )
        )
    return bones
