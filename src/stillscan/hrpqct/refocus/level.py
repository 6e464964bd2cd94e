"""One coarse copy of a stack, and what the prior sees in it once a trajectory is undone."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stillscan.hrpqct.motion import MARGIN, RayMotion, isolate, isolated_projector, release
from stillscan.hrpqct.trajectory import Trajectory

GROUP = 4
"""Neighbouring cells whose evidence is pooled. They were measured within a view of each other."""

PIXEL_RIM = 3
"""Pixels at the edge of a crop where the prior's answer fades out."""


@dataclass(frozen=True)
class Evidence:
    """The least-squares match of the predicted artefact to a further small motion, moment by moment.

    The unknowns of a moment are x, y and z in mm, rotation in degrees, and the fan, which all moments share.
    """

    curvature: Tensor
    """(moments, 5, 5)"""
    pull: Tensor
    """(moments, 5)"""
    image_energy: float
    """Squared deviation of the slices, on the scale of the curvature."""


class Level:
    """A stack (z, y, x) on a coarse grid, standardised and projected once."""

    def __init__(self, volume: Tensor, spacing_mm: tuple[float, float], prior: nn.Module) -> None:
        self.spacing_mm, self.prior = spacing_mm, prior
        self.volume = (volume - volume[:, ::2, ::2].median()) / volume.std().clamp_min(1e-12)
        self.projector = isolated_projector(volume)
        self.sinograms = self.projector.project(isolate(self.volume, 0.0)).contiguous()
        self._whitening = self.projector.ramp.sqrt()
        rows, columns = (torch.arange(size, device=volume.device) + 0.5 for size in volume.shape[1:])
        self._rim = (
            torch.minimum(rows, rows.flip(0))[:, None].minimum(columns.minimum(columns.flip(0))) / PIXEL_RIM
        ).clamp(max=1)

    def __len__(self) -> int:
        return len(self.volume)

    def _undone(self, rays: RayMotion, middles: list[int]) -> tuple[Tensor, Tensor]:
        """Sinograms (views, cells, n, 3) and images (n, 3, y, x) of some slices and their neighbours."""
        parts, numbers = [], []
        for middle in middles:
            first, last = max(middle - 1 - rays.halo, 0), min(middle + 2 + rays.halo, len(self))
            three = [min(max(middle + offset, 0), len(self) - 1) for offset in (-1, 0, 1)]
            part = rays.undo(self.sinograms[..., first:last], range(three[0] - first, three[2] + 1 - first))
            parts.append(part if part.shape[-1] == 3 else part[..., [number - three[0] for number in three]])
            numbers += three
        undone = torch.cat(parts, -1)
        images = self.volume[numbers] + release(self.projector.reconstruct(undone - self.sinograms[..., numbers]))
        return undone.unflatten(-1, (-1, 3)), images.unflatten(0, (-1, 3))

    def choose(self, count: int, turn: int, halo: int) -> list[int]:
        """Slices spread over the stack, others at each turn, and clear of its ends as far as it is tall enough."""
        clear = min(1 + halo, (len(self) - 1) // 2)
        span = len(self) - 2 * clear
        count = min(count, span)
        phase = (0.5 + turn * (math.sqrt(5) - 1) / 2) % 1
        return [clear + int((number + phase) * span / count) for number in range(count)]

    def examine(self, trajectory: Trajectory, count: int, turn: int) -> Evidence:
        """Undo the trajectory in ``count`` slices, ask the prior what artefact is left, and match motion to it."""
        rays = RayMotion(self.projector, trajectory, self.spacing_mm)
        undone, images = self._undone(
            rays, self.choose(count, turn, round(abs(trajectory.poses[:, 2]).max() / self.spacing_mm[0]))
        )
        mirrored = [axis for axis, bit in ((-1, 1), (-2, 2), (-3, 4)) if turn & bit]
        artefact = self.prior(images.flip(mirrored)).flip([axis for axis in mirrored if axis != -3]) * self._rim
        artefact = self.projector.project(nn.functional.pad(artefact, (MARGIN,) * 4).permute(1, 2, 0), self._whitening)

        planes = torch.stack([undone[..., 1], (undone[..., 2] - undone[..., 0]) / 2]).permute(0, 3, 1, 2)
        cells = self.projector.cells
        middle, by_slice = torch.fft.irfft(torch.fft.rfft(planes) * self._whitening[: cells // 2 + 1], cells)
        circle = torch.cat([middle[:, -1:].flip(2), middle, middle[:, :1].flip(2)], 1)
        by_cell, by_view = (middle.roll(-1, 2) - middle.roll(1, 2)) / 2, (circle[:, 2:] - circle[:, :-2]) / 2
        columns = torch.stack([by_cell, by_slice, by_view, -artefact.permute(2, 0, 1)])[..., : cells - cells % GROUP]
        columns = columns.unflatten(-1, (-1, GROUP)).permute(2, 3, 0, 1, 4).flatten(3)
        products = columns @ columns.mT
        energy = images[:, 1].var((1, 2)).sum() * self._rim.numel() * self.projector.views / math.pi
        return Evidence(*self._by_moment(rays, products), float(energy))

    def _by_moment(self, rays: RayMotion, products: Tensor) -> tuple[Tensor, Tensor]:
        """Gather the products (views, groups, 4, 4) of derivatives and artefact at the moments they were measured."""
        projector, poses = self.projector, torch.as_tensor(rays.trajectory.poses).to(products)
        middles = slice(GROUP // 2, GROUP * products.shape[1], GROUP)
        place = rays.source_clock[:, middles] * (len(poses) - 1)
        before = place.long().clamp_max(len(poses) - 2)
        heading = rays.source_view[:, middles] * (math.pi / projector.views)
        chain = products.new_zeros(*place.shape, 3, 5)
        chain[..., 0, 0], chain[..., 0, 1] = -heading.sin() / self.spacing_mm[1], heading.cos() / self.spacing_mm[1]
        chain[..., 1, 2], chain[..., 2, 3] = 1 / self.spacing_mm[0], projector.views / 180
        offset_mm = (
            torch.arange(projector.cells, device=place.device)[middles] - projector.cells / 2
        ) * self.spacing_mm[1]
        side = torch.where((heading - math.radians(rays.trajectory.seam_deg)) % (2 * math.pi) < math.pi, 1, -1)
        by_fan = poses.diff(dim=0)[before] * (-(len(poses) - 1) * side * offset_mm / math.pi)[..., None]
        chain[..., 4] = (chain[..., :4] * by_fan[..., None, :]).sum(-1)
        half = chain.mT @ products[..., :3, :]
        terms = torch.cat([half[..., :3] @ chain, half[..., 3:]], -1).flatten(0, 1)
        later = (place - before).reshape(-1, 1, 1)
        sums = terms.new_zeros(len(poses), 5, 6).index_add_(0, before.flatten(), terms * (1 - later))
        sums = sums.index_add_(0, before.flatten() + 1, terms * later).double().cpu()
        return sums[..., :5], sums[..., 5]
