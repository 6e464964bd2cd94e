"""What to make of a fitted trajectory: how large it is, which part is worth undoing, and where its seam lies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from stillscan.hrpqct.refocus.level import Evidence
from stillscan.hrpqct.trajectory import Trajectory

SUDDEN = 0.035
"""The share of a scan within which a move counts as sudden."""

QUICK = 0.066
"""The σ of the smoothing, as a share of the scan, that parts quick motion from slow."""

ENDS = 0.06
"""The share at each end of a scan where a sudden move displaces too few views to count as one."""

TREMOR_MM = 0.006
"""The median size of the quickest part of a path, from which it counts as a tremor."""


def _quick_part(curves: np.ndarray, share: float = QUICK) -> np.ndarray:
    return curves - ndimage.gaussian_filter1d(curves, share * len(curves), 0, mode="nearest")


def has_tremor(trajectory: Trajectory) -> bool:
    """Whether quick motion fills most of the scan, whatever else the limb does."""
    return bool(np.median(abs(_quick_part(trajectory.across_mm, QUICK / 3))) > TREMOR_MM)


def motion_score(trajectory: Trajectory, evidence: Evidence) -> float:
    """The RMS shift across the rays, in mm, that would disturb the bone's image as much as the whole trajectory.

    The square of its quick part counts twice: that part casts the streaks, and is found with more certainty.
    The evidence is that of a seam at 0°.
    """
    clock = np.linspace(0, 1, len(evidence.curvature))
    poses = trajectory.at(clock)
    curvature = np.roll(evidence.curvature[:, :4, :4], -round(trajectory.seam_deg / 180 * len(clock)), 0)
    parts = np.stack([poses, _quick_part(poses)])
    return float(np.sqrt(np.einsum("pmi,mij,pmj->m", parts, curvature, parts).mean().clip(0)))


def beyond_axial_tolerance(trajectory: Trajectory, tolerance_mm: float) -> Trajectory:
    """The trajectory without the creep along z that scans graded as motion-free have too.

    Sudden moves beyond the tolerance stay, and so does the rest if its RMS is beyond it. A path that is little but one
    sudden move is no creep, and stays whole from a third of the tolerance on.
    """
    rises = np.diff(trajectory.poses[:, 2])
    size_mm, rest = _largest_move(rises)
    if size_mm > tolerance_mm / 3 and np.cumsum(rest).std() < np.cumsum(rises).std() / 3:
        return trajectory
    creep = rises
    while size_mm > tolerance_mm:
        creep = rest
        size_mm, rest = _largest_move(creep)
    if np.cumsum(creep).std() >= tolerance_mm:
        return trajectory
    poses = trajectory.poses.copy()
    poses[:, 2] = np.r_[0, np.cumsum(rises - creep)]
    return replace(trajectory, poses=poses).centred()


def _largest_move(rises: np.ndarray) -> tuple[float, np.ndarray]:
    """The size of the largest sudden move, and the rises without it and its flanks."""
    window, ends = max(1, round(SUDDEN * len(rises))), round(ENDS * len(rises))
    moves = abs(np.convolve(rises[ends : len(rises) - ends], np.ones(window), "valid"))
    start, rest = ends + int(moves.argmax()), rises.copy()
    rest[start - window // 2 : start + window + window // 2] = 0
    return float(moves.max()), rest


def with_likeliest_seam(trajectory: Trajectory, evidence: Evidence) -> Trajectory:
    """Move the seam by 90° if the path breaks there and nowhere else, not even at its ends, as in a transposed file."""
    turn_mm = np.sqrt(evidence.turn_mm2)

    def gap(before: float, after: float) -> float:
        x, y, z, degrees = np.diff(trajectory.at(np.array([before, after])), axis=0)[0]
        heading = np.radians(trajectory.seam_deg) + np.pi * (after - SUDDEN)
        across = y * np.cos(heading) - x * np.sin(heading)
        return float(np.linalg.norm([across, z, degrees * turn_mm]))

    elsewhere = [gap(at - SUDDEN, at + SUDDEN) for at in np.arange(0.06, 0.95, 0.02) if abs(at - 0.5) > 2.5 * SUDDEN]
    if gap(0.5 - SUDDEN, 0.5 + SUDDEN) < 0.1 + 2 * max(gap(1 - SUDDEN, SUDDEN), *elsewhere):
        return trajectory
    clock = trajectory.clock
    poses = trajectory.at(np.where(clock < 0.5, clock.clip(SUDDEN / 2) + 0.5, clock.clip(max=1 - SUDDEN / 2) - 0.5))
    return Trajectory(poses, trajectory.fan_per_mm, trajectory.seam_deg + 90).centred()
