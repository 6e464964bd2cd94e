"""Fits a trajectory from coarse to fine: undo it, see what artefact is left, move the curves to match, repeat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from stillscan.hrpqct.refocus.level import Evidence, Level
from stillscan.hrpqct.trajectory import SOURCE_MM, Trajectory

GAIN, MOMENTUM = 1.2, 0.6
"""The prior shows only a part of the artefact, so steps go further than it says."""

CALM, SLOW = 4e-4, 10.0
"""The price of movement. Above ``SLOW`` pixels a scan it grows with the speed, not its square, to spare steps."""

DAMPING, STIFFNESS = 0.05, 2e-5
"""Resistance to a round's step, and to its slope. They steady the fit and do not move where it ends."""


@dataclass(frozen=True)
class Stage:
    """Rounds of the fit at one resolution.

    Attributes:
        moments: poses in the trajectory.
        pixels: how much the prior looks at in a round, in whole slices and at least one.
        settling: the last rounds, whose results are averaged, since each saw other slices.
        turn_price: how much dearer a turn is than the shift that would change the image as much.
    """

    pixel_mm: float
    moments: int
    rounds: int
    pixels: int
    settling: int = 1
    turn_price: float = 6.0


def improve(trajectory: Trajectory, evidence: Evidence, stage: Stage) -> Trajectory:
    """One Gauss-Newton step, with the price of movement reweighted about the present speeds."""
    curvature, pull, poses = evidence.curvature, GAIN * evidence.pull, trajectory.poses
    moments, turn_mm2 = len(poses), evidence.turn_mm2
    weights = np.array([1, 1, 1, stage.turn_price * turn_mm2])
    squares = (np.diff(poses, axis=0) * moments / stage.pixel_mm) ** 2 * np.array([1, 1, 1, turn_mm2])
    in_plane = squares[:, [0, 1, 3]].sum(1)
    speeds = np.stack([in_plane, in_plane, squares.sum(1), in_plane], 1)
    ties = CALM / SLOW / np.sqrt(speeds / SLOW**2 + 1) * moments**2 * weights
    tension = np.diff(ties * np.diff(poses, axis=0), axis=0, prepend=0, append=0)
    ties = ties + STIFFNESS * moments**2 * weights

    bands = np.zeros((5, moments, 4))
    for below in range(4):
        bands[below, :, : 4 - below] = np.diagonal(curvature[:, :4, :4], -below, 1, 2)
    padded = np.pad(ties, ((1, 1), (0, 0)))
    bands[0] += padded[1:] + padded[:-1] + DAMPING * np.array([1, 1, 1, turn_mm2])
    bands[4] = -padded[1:]
    step = linalg.solveh_banded(bands.reshape(5, -1), (pull[:, :4] + tension).ravel(), lower=True).reshape(-1, 4)

    fan_pull = pull[:, 4].sum() - (curvature[:, 4, :4] * step).sum()
    fan_step = 2 * fan_pull / (curvature[:, 4, 4].sum() + 1e-4 * moments * (stage.pixel_mm * SOURCE_MM) ** 2)
    fan = float(np.clip(trajectory.fan_per_mm + fan_step, -1 / SOURCE_MM, 1 / SOURCE_MM))
    return replace(trajectory, poses=_within_reach(poses + step), fan_per_mm=fan).centred()


def _within_reach(poses: np.ndarray) -> np.ndarray:
    """Keeps a fit that runs away within what can be undone. It is refused later."""
    return poses.clip([-10, -10, -3, -15], [10, 10, 3, 15])


def fit(
    level: Level, start: Trajectory, stage: Stage, progress: Callable[[], object], first_turn: int = 0
) -> tuple[Trajectory, Evidence]:
    """The trajectory after a stage's rounds, and the evidence of the first."""
    path = [replace(start, poses=start.at(np.linspace(0, 1, stage.moments)))] * 2
    seen = []
    for turn in range(first_turn, first_turn + stage.rounds):
        ahead = replace(path[-1], poses=_within_reach(path[-1].poses + MOMENTUM * (path[-1].poses - path[-2].poses)))
        seen.append(level.examine(ahead, level.choose(stage.pixels, turn, ahead), turn))
        path.append(improve(ahead, seen[-1], stage))
        progress()
    return replace(path[-1], poses=np.mean([step.poses for step in path[-stage.settling :]], axis=0)), seen[0]
