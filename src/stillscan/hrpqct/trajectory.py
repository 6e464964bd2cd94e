"""The rigid path of a limb during one scan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

SOURCE_MM = 204.0
"""Distance from the XtremeCT's source to its rotation axis."""

KINDS = ("step", "drift", "twitch", "tremor", "lift")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Poses at evenly spaced moments from the first view to the last, joined by straight lines.

    Attributes:
        poses: (moments, 4): shift along the image's x (columns), y (rows) and z (slices) in mm, then rotation in
            degrees about the image's centre, from +x towards +y. The rotation is applied first.
        fan_per_mm: a ray that passes t mm from the centre was measured ``fan_per_mm * t`` radians of the scan earlier
            than the central ray of its direction. It is 0 for parallel rays and ±1 / SOURCE_MM in the scanner.
        seam_deg: direction in which the first rays run, from +x towards +y. Later views turn the same way.
    """

    poses: NDArray[np.float64]
    fan_per_mm: float = 0.0
    seam_deg: float = 0.0

    @classmethod
    def still(cls) -> Trajectory:
        return cls(np.zeros((2, 4)))

    @property
    def shift_mm(self) -> NDArray[np.float64]:
        return self.poses[:, :3]

    @property
    def angle_deg(self) -> NDArray[np.float64]:
        return self.poses[:, 3]

    @property
    def clock(self) -> NDArray[np.float64]:
        """Each pose's moment, from 0 to 1."""
        return np.linspace(0.0, 1.0, len(self.poses))

    @property
    def across_mm(self) -> NDArray[np.float64]:
        """The part of the in-plane shift that lies across the rays of a 180° scan, which is the part that shows."""
        heading = np.radians(self.seam_deg) + np.pi * self.clock
        return self.poses[:, 1] * np.cos(heading) - self.poses[:, 0] * np.sin(heading)

    def at(self, clock: NDArray[np.float64]) -> NDArray[np.float64]:
        """Poses (..., 4) at moments between 0 and 1."""
        return np.stack([np.interp(clock, self.clock, curve) for curve in self.poses.T], -1)

    def scaled(self, factor: float) -> Trajectory:
        return replace(self, poses=self.poses * factor)

    def centred(self) -> Trajectory:
        """The same motion about the pose where a 180° scan shows the limb: no constant pose is left to see in it."""
        heading = np.radians(self.seam_deg) + np.pi * self.clock
        normal = np.stack([-np.sin(heading), np.cos(heading)], 1)
        offset = np.linalg.lstsq(normal, self.across_mm, rcond=None)[0]
        return replace(self, poses=self.poses - np.r_[offset, self.poses[:, 2:].mean(0)])

    def to_dict(self) -> dict[str, Any]:
        """The form in which ``result.json`` holds it."""
        curves = dict(zip(("x_mm", "y_mm", "z_mm", "rotation_deg"), self.poses.T, strict=True))
        rounded = {name: curve.round(5).tolist() for name, curve in {**curves, "across_mm": self.across_mm}.items()}
        return {**rounded, "fan_per_mm": self.fan_per_mm, "seam_deg": self.seam_deg}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Trajectory:
        poses = np.array([saved[name] for name in ("x_mm", "y_mm", "z_mm", "rotation_deg")], float).T
        return cls(poses, saved["fan_per_mm"], saved["seam_deg"])


def draw_trajectory(
    rng: np.random.Generator, kind: str, *, shift_mm: float = 0.6, angle_deg: float = 1.5, moments: int = 361
) -> Trajectory:
    """A random path in the scanner's fan whose shift spans about ``shift_mm`` and rotation up to ``angle_deg``.

    Args:
        kind: ``step`` (one sudden move), ``drift`` (a slow wander), ``twitch`` (away and back), ``tremor`` (a fine
            oscillation), ``lift`` (a move mostly along z), or ``mixed`` (two or three of these at once).
    """
    clock = np.linspace(0.0, 1.0, moments)[:, None]

    def pose(z_share: float = 0.0) -> NDArray[np.float64]:
        heading = rng.uniform(0, 2 * np.pi)
        flat = shift_mm * np.sqrt(1 - z_share**2)
        z_mm = shift_mm * z_share * rng.choice([-1, 1])
        return np.array([flat * np.cos(heading), flat * np.sin(heading), z_mm, angle_deg * rng.uniform(-1, 1)])

    def move(at: float) -> NDArray[np.float64]:
        progress = np.clip((clock - at) / np.exp(rng.uniform(np.log(0.004), np.log(0.08))) + 0.5, 0, 1)
        return progress**2 * (3 - 2 * progress)

    def wander() -> NDArray[np.float64]:
        order = np.arange(1, 25)
        walk = np.cos(np.pi * clock * order) @ (rng.normal(size=(24, 4)) / order[:, None] ** rng.uniform(1, 2))
        return walk / np.ptp(walk, axis=0)

    if kind == "step":
        poses = pose() * move(rng.uniform(0.1, 0.9))
    elif kind == "drift":
        poses = pose() * wander()
    elif kind == "twitch":
        start = rng.uniform(0.05, 0.7)
        poses = pose() * (move(start) - rng.uniform(0.7, 1) * move(start + rng.uniform(0.05, 0.3)))
    elif kind == "tremor":
        phase = 2 * np.pi * (rng.uniform(3, 16) * clock + rng.uniform(0, 0.5) * wander()[:, :1] + rng.uniform())
        poses = 0.25 * pose() * np.sin(phase)
    elif kind == "lift":
        poses = 0.8 * pose(rng.uniform(0.6, 0.95)) * move(rng.uniform(0.15, 0.85)) + 0.3 * pose(0.6) * wander()
    elif kind == "mixed":
        parts = [
            draw_trajectory(rng, str(part), shift_mm=shift_mm, angle_deg=angle_deg, moments=moments)
            for part in rng.choice(KINDS, rng.integers(2, 4))
        ]
        poses = np.sum([part.poses * rng.uniform(0.3, 0.8) for part in parts], axis=0)
    else:
        raise ValueError(f"unknown kind of motion {kind!r}: choose from {', '.join(KINDS)}, mixed")
    return Trajectory(poses, float(rng.choice([-1, 1])) / SOURCE_MM).centred()
