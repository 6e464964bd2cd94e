"""Fits a trajectory from coarse to fine: undo it, see what artefact is left, move the curves to match, repeat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from stillscan.hrpqct.refocus.level import Evidence, Level
from stillscan.hrpqct.refocus.prices import Price, even_price
from stillscan.hrpqct.trajectory import SOURCE_MM, Trajectory

MOMENTUM, DAMPING = 0.6, 0.05
"""A round looks ahead along its last step, and resists a new one. Neither moves where the fit ends."""


@dataclass(frozen=True)
class Stage:
    """Rounds of the fit at one resolution.

    Attributes:
        moments: poses in the trajectory.
        pixels: how much the prior looks at in a round, in whole slices and at least one.
        settling: the last rounds, whose results are averaged, since each saw other slices.
        gain: the prior shows only a part of the artefact, so steps go further than it says. At 1.8 they overshoot.
        stiffness: resistance to the slope of a round's step.
        turn_price: how much dearer a turn is than the shift that would change the image as much.
    """

    pixel_mm: float
    moments: int
    rounds: int
    pixels: int
    settling: int = 1
    price: Price = even_price
    gain: float = 1.2
    stiffness: float = 2e-5
    turn_price: float = 6.0


def improve(trajectory: Trajectory, evidence: Evidence, stage: Stage) -> Trajectory:
    """One Gauss-Newton step, with the price of movement reweighted about the present speeds."""
    curvature, pull, poses = evidence.curvature, stage.gain * evidence.pull, trajectory.poses
    moments, rises = len(poses), np.diff(poses, axis=0)
    in_mm = np.sqrt([1, 1, 1, evidence.turn_mm2])
    scale = np.outer(in_mm, in_mm)
    ties = moments**2 * scale * stage.price(rises * in_mm * moments / stage.pixel_mm, stage.turn_price)
    tension = np.diff(np.einsum("mij,mj->mi", ties, rises), axis=0, prepend=0, append=0)

    stiffness = stage.stiffness * moments**2 * scale * np.diag([1, 1, 1, stage.turn_price])
    ties = np.pad(ties + stiffness, ((1, 1), (0, 0), (0, 0)))
    diagonal = curvature[:, :4, :4] + ties[1:] + ties[:-1] + DAMPING * np.diag(in_mm**2)
    downwards = np.concatenate([diagonal, -ties[1:], np.zeros_like(diagonal)], 1)
    bands = np.stack([np.diagonal(downwards, -below, 1, 2).ravel() for below in range(8)])
    step = linalg.solveh_banded(bands, (pull[:, :4] + tension).ravel(), lower=True).reshape(-1, 4)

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
