"""Undoes each body's path in some slices, asks the prior what artefact is left, and matches motion to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stillscan.hrpqct.rays import RayMotion
from stillscan.hrpqct.refocus.bodies import Body, Window
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.normal_equations import NormalEquations, match
from stillscan.hrpqct.refocus.prior import RANGE, near_bone
from stillscan.hrpqct.refocus.settings import Settings
from stillscan.hrpqct.trajectory import Trajectory

RIM = 3
"""Pixels at the edge of a box over which the weight fades out."""

NEAR_MM = 0.5
"""How far around the bone the image counts fully as what moved."""


@dataclass(frozen=True)
class Finding:
    """What some slices say of one body. ``artefact`` is the mean square of the prior's output within the bone."""

    equations: NormalEquations
    artefact: float
    voxels: float


class Examiner:
    """Bodies on one level.

    Args:
        own_levels: for each body, the level without the other bodies and their streaks, if they move apart.
    """

    def __init__(
        self,
        prior: nn.Module,
        settings: Settings,
        level: Level,
        bodies: Sequence[Body],
        own_levels: Sequence[Level] = (),
    ) -> None:
        self.prior, self.settings, self.level, self.bodies = prior, settings, level, bodies
        self.levels, self.windows = own_levels or [level] * len(bodies), [body.window(level) for body in bodies]
        self.weights = [_rim(window) * window.crop(window.territory) for window in self.windows]
        self.pixels = sum(weight.numel() for weight in self.weights)
        """How many the prior looks at in one slice."""

    def undone(self, paths: Sequence[Trajectory], middles: Sequence[int]) -> Iterator[tuple[Tensor, RayMotion]]:
        """Each body's box in slabs (n, 3, y, x) with its path undone. Bodies on the first's path share its work."""
        rays = shared = self.level.rays(paths[0])
        slabs = first = self.levels[0].slabs(middles, shared)
        for level, window, path in zip(self.levels, self.windows, paths, strict=True):
            if path is not paths[0] or level is not self.levels[0]:
                rays = shared if path is paths[0] else level.rays(path)
                slabs = level.slabs(middles, rays)
            else:
                rays, slabs = shared, first
            yield window.crop(slabs), rays

    def __call__(
        self, paths: Sequence[Trajectory], middles: Sequence[int], mirror: int, mask: Tensor | None = None
    ) -> list[Finding]:
        """Examine the slices.

        Args:
            mirror: its three bits flip the axes of what the prior sees, so that its quirks cancel between iterations.
            mask: (y, x) of the level, the pixels that count.
        """
        flipped = [axis for axis, bit in ((-1, 1), (-2, 2), (-3, 4)) if mirror & bit]
        reach, findings = max(1, round(NEAR_MM / self.level.spacing_mm[1])), []
        views = zip(self.undone(paths, middles), self.bodies, self.windows, self.weights, strict=True)
        for (slabs, rays), body, window, weight in views:
            # The prior sees metal clipped, but the match needs all of it: its streaks are as strong as it is bright.
            artefact = self.prior(slabs.clamp(*RANGE).flip(flipped)).flip([axis for axis in flipped if axis != -3])
            near = near_bone(slabs[:, 1], reach) * weight
            counted = 1.0 if mask is None else window.crop(mask)
            path = rays.applied.about(body.centre_mm)
            equations = match(
                artefact * weight * counted, slabs * near[:, None], window.centre_mm, rays, path, self.settings
            )
            bone = window.crop(window.bone)
            voxels = float(bone.sum()) * len(slabs)
            findings.append(Finding(equations, float((artefact.square() * bone).sum()) / voxels, voxels))
        return findings


def _rim(window: Window) -> Tensor:
    box = window.crop(window.territory)
    from_top, from_left = (torch.arange(size, device=box.device) + 0.5 for size in box.shape)
    inwards = from_top.minimum(from_top.flip(0))[:, None].minimum(from_left.minimum(from_left.flip(0)))
    return torch.sin((inwards / RIM).clamp(max=1) * (math.pi / 2))
