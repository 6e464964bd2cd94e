"""One coarse copy of a stack, and what the prior sees in it once a trajectory is undone."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from stillscan.hrpqct.motion import MARGIN, RayMotion, isolate, isolated_projector, release
from stillscan.hrpqct.refocus.region import Region
from stillscan.hrpqct.refocus.shrink import shrink
from stillscan.hrpqct.trajectory import Trajectory

GROUP = 4
"""Neighbouring cells whose evidence is pooled. They were measured within a view of each other."""

RIM = 3
"""Pixels at the edge of a crop over which the evidence fades out."""

NEAR_MM = 1.0
"""How far around the bone the image counts as what moved. Skin, air and the noise beyond stay out of the fit."""


@dataclass(frozen=True)
class Evidence:
    """The least-squares match of the predicted artefact to a further small motion, moment by moment.

    The unknowns of a moment are x, y and z in mm, rotation in degrees, and the fan, which all moments share.

    Attributes:
        curvature: (moments, 5, 5), scaled so that a shift across the rays has a mean of 1.
        pull: (moments, 5), on the same scale.
        artefact: the predicted artefact's RMS near the bone, as a share of the bone's contrast.
        darkness: the RMS of what lies below soft tissue near the bone, likewise. It owes nothing to the prior.
    """

    curvature: NDArray[np.float64]
    pull: NDArray[np.float64]
    artefact: float
    darkness: float

    @property
    def turn_mm2(self) -> float:
        """The squared shift that changes the image as much as a degree about the bone's own centre."""
        cross = self.curvature[:, :2, 3].mean(0)
        return max(float(self.curvature[:, 3, 3].mean() - 2 * cross @ cross), 1e-6)


class Level:
    """A region on a grid of about ``pixel_mm``, standardised and projected once."""

    def __init__(self, region: Region, pixel_mm: float, prior: nn.Module) -> None:
        self.prior, device = prior, next(prior.parameters()).device
        self.spacing_mm = max(pixel_mm, region.spacing_mm[0]), max(pixel_mm, *region.spacing_mm[1:])
        factors = np.array([*self.spacing_mm, self.spacing_mm[1]]) / region.spacing_mm
        volume = shrink(region.voxels, factors.tolist(), device)
        rows, columns = (
            slice(int(b.start / f), math.ceil(b.stop / f)) for b, f in zip(region.bones, factors[1:], strict=True)
        )
        self._bones = np.s_[..., rows, columns]
        seen = volume[self._bones]
        usual, spread = float(seen[:, ::3, ::3].median()), max(float(seen.std()), 0.05 * region.contrast)
        self.volume = volume.sub_(usual).div_(spread)
        self._tissue, self._contrast = (region.tissue - usual) / spread, region.contrast / spread
        self.projector = isolated_projector(volume)
        self.sinograms = torch.cat([self.projector.project(isolate(part, 0.0)) for part in volume.split(16)], -1)
        self._whitening = self.projector.ramp.sqrt()
        from_top, from_left = (torch.arange(size, device=device) + 0.5 for size in seen.shape[1:])
        inwards = from_top.minimum(from_top.flip(0))[:, None].minimum(from_left.minimum(from_left.flip(0)))
        self._rim = (inwards / RIM).clamp(max=1)

    def choose(self, pixels: int, turn: int, trajectory: Trajectory) -> list[int]:
        """Slices of about so many pixels in all, spread over the stack and others at each turn.

        They keep clear of the stack's ends, where a lift brought in slices that were never reconstructed.
        """
        lift = round(abs(trajectory.poses[:, 2]).max() / self.spacing_mm[0])
        clear = min(1 + lift, len(self.volume) // 3)
        span = len(self.volume) - 2 * clear
        count = min(max(round(pixels / self._rim.numel()), 1), span)
        phase = (0.5 + turn * (math.sqrt(5) - 1) / 2) % 1
        return [clear + int((number + phase) * span / count) for number in range(count)]

    def _undone(self, rays: RayMotion, middles: list[int]) -> Tensor:
        """The bones (n, 3, y, x) in some slices and their neighbours, with the motion undone."""
        parts, numbers, count = [], [], len(self.volume)
        for middle in middles:
            first, last = max(middle - 1 - rays.halo, 0), min(middle + 2 + rays.halo, count)
            three = [min(max(middle + offset, 0), count - 1) for offset in (-1, 0, 1)]
            part = rays.undo(self.sinograms[..., first:last], range(three[0] - first, three[2] + 1 - first))
            parts.append(part if part.shape[-1] == 3 else part[..., [number - three[0] for number in three]])
            numbers += three
        change = release(self.projector.reconstruct(torch.cat(parts, -1).sub_(self.sinograms[..., numbers])))
        return (self.volume[numbers] + change)[self._bones].unflatten(0, (-1, 3))

    def _near_bone(self, slices: Tensor) -> Tensor:
        reach = max(1, round(NEAR_MM / 2 / self.spacing_mm[1]))

        def smoothed(values: Tensor, radius: int) -> Tensor:
            width = 2 * radius + 1
            along_y = functional.avg_pool2d(values, (width, 1), 1, (radius, 0), count_include_pad=False)
            return functional.avg_pool2d(along_y, (1, width), 1, (0, radius), count_include_pad=False)

        bone = (smoothed(slices, 1) > self._tissue + 0.2 * self._contrast).float()
        return smoothed((smoothed(bone, 2 * reach) > 0.02).float(), reach) * self._rim

    def examine(self, trajectory: Trajectory, middles: list[int], turn: int) -> Evidence:
        """Undo the trajectory in some slices, ask the prior what artefact is left, and match motion to it.

        The prior sees the slices mirrored another way at each turn, so that its quirks cancel.
        """
        rays = RayMotion(self.projector, trajectory, self.spacing_mm)
        images = self._undone(rays, middles)
        mirrored = [axis for axis, bit in ((-1, 1), (-2, 2), (-3, 4)) if turn & bit]
        artefact = self.prior(images.flip(mirrored)).flip([axis for axis in mirrored if axis != -3]) * self._rim
        near, above_tissue = self._near_bone(images[:, 1]), images[:, 1] - self._tissue
        planes = self.volume.new_zeros(3 * len(middles), *self.volume.shape[1:])
        planes[self._bones] = torch.cat([-artefact, above_tissue * near, (images[:, 2] - images[:, 0]) / 2 * near])
        sinograms = self.projector.project(functional.pad(planes, (MARGIN,) * 4).permute(1, 2, 0), self._whitening)
        sums = self._by_moment(rays, self._products(*sinograms.chunk(3, -1))).double().cpu().numpy()
        sums /= (sums[:, 0, 0] + sums[:, 1, 1]).mean() or 1.0
        squares = torch.stack([artefact, above_tissue.clamp(-0.3 * self._contrast, 0)]).square()
        sizes = ((squares * near).sum((1, 2, 3)) / near.sum().clamp_min(1)).sqrt() / self._contrast
        return Evidence(sums[..., :5], sums[..., 5], *sizes.tolist())

    @staticmethod
    def _products(artefact: Tensor, bone: Tensor, by_slice: Tensor) -> Tensor:
        """Products (views, groups of cells, 4, 4) among the derivatives by cell, slice and view, and the artefact."""
        circle = torch.cat([bone[-1:].flip(1), bone, bone[:1].flip(1)])
        by_cell, by_view = (bone.roll(-1, 1) - bone.roll(1, 1)) / 2, (circle[2:] - circle[:-2]) / 2
        groups = bone.shape[1] // GROUP
        columns = [
            part[:, : groups * GROUP].reshape(len(bone), groups, -1) for part in (by_cell, by_slice, by_view, artefact)
        ]
        stacked = torch.stack(columns, 2)
        return stacked @ stacked.mT

    def _by_moment(self, rays: RayMotion, products: Tensor) -> Tensor:
        """Turn the products into those of the unknowns, summed by the moment of their rays: (moments, 5, 6)."""
        projector, poses = self.projector, torch.as_tensor(rays.trajectory.poses).to(products)
        slice_mm, pixel_mm = self.spacing_mm
        middles = slice(GROUP // 2, GROUP * products.shape[1], GROUP)
        place = rays.source_clock[:, middles] * (len(poses) - 1)
        before = place.long().clamp_max(len(poses) - 2)
        heading = rays.source_view[:, middles] * (math.pi / projector.views)
        chain = products.new_zeros(*place.shape, 3, 5)
        chain[..., 0, 0], chain[..., 0, 1] = -heading.sin() / pixel_mm, heading.cos() / pixel_mm
        chain[..., 1, 2], chain[..., 2, 3] = 1 / slice_mm, projector.views / 180
        offset_mm = (torch.arange(projector.cells, device=place.device)[middles] - projector.cells / 2) * pixel_mm
        side = torch.where((heading - math.radians(rays.trajectory.seam_deg)) % (2 * math.pi) < math.pi, 1, -1)
        by_fan = poses.diff(dim=0)[before] * (-(len(poses) - 1) * side * offset_mm / math.pi)[..., None]
        chain[..., 4] = (chain[..., :4] * by_fan[..., None, :]).sum(-1)
        half = (chain[..., None] * products[..., :3, None, :]).sum(-3)
        terms = torch.cat([(half[..., :3, None] * chain[..., None, :, :]).sum(-2), half[..., 3:]], -1).flatten(0, 1)
        later = (place - before).reshape(-1, 1, 1)
        sums = terms.new_zeros(len(poses), 5, 6).index_add_(0, before.flatten(), terms * (1 - later))
        return sums.index_add_(0, before.flatten() + 1, terms * later)
