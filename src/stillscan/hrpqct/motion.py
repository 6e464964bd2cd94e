"""What rigid motion does to a 180° scan, and its inverse: the one model behind the simulator and refocus.

A ray measured at direction θ and offset t, while the limb was turned by φ and shifted by s across the rays and by
d along z, shows the still limb's ray (θ − φ, t − s) of slice z − d. The pose is that of the ray's own moment.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.projection import Projector, projector_for
from stillscan.hrpqct.trajectory import Trajectory

REACH = 3
"""Samples on each side that the Lanczos interpolation draws on."""

MARGIN = 12
"""Pixels over which a cropped image fades out before it is projected."""

CHUNK_BYTES = 2**26
"""Size of the sinograms that are worked on at once on the CPU. CUDA takes 16 times as much."""


def _lanczos_table(steps: int = 512) -> Tensor:
    distance = torch.arange(steps + 1)[:, None] / steps - torch.arange(1 - REACH, REACH + 1)
    weights = torch.sinc(distance) * torch.sinc(distance / REACH)
    return weights / weights.sum(1, keepdim=True)


_LANCZOS = _lanczos_table()


def _lanczos(place: Tensor) -> tuple[Tensor, Tensor]:
    """The first sample and the weights (..., 2·REACH) that interpolate at each place."""
    whole = place.floor()
    step = ((place - whole) * (len(_LANCZOS) - 1)).round().int()
    return whole.int() + (1 - REACH), functional.embedding(step, _LANCZOS.to(place.device))


def _gather(sinograms: Tensor, taps: tuple[Tensor, Tensor]) -> Tensor:
    rays, weights = (part.flatten(0, 1) for part in taps)
    rows = sinograms.contiguous().flatten(0, 1)
    return functional.embedding_bag(rays, rows, mode="sum", per_sample_weights=weights).view(sinograms.shape)


class RayMotion:
    """One trajectory laid over one projector's rays. ``move`` and ``undo`` take sinograms (views, cells, slices)."""

    def __init__(self, projector: Projector, trajectory: Trajectory, spacing_mm: tuple[float, float]) -> None:
        """``spacing_mm`` is the distance between slices, then between pixels."""
        self.projector, self.trajectory = projector, trajectory
        self._slice_mm, self._pixel_mm = spacing_mm
        device = projector.device
        self._poses = torch.as_tensor(trajectory.poses, dtype=torch.float32, device=device)
        self._view = torch.arange(projector.views, dtype=torch.int32, device=device)[:, None]
        self._cell = torch.arange(projector.cells, dtype=torch.int32, device=device)
        self._offsets = torch.arange(2 * REACH, dtype=torch.int32, device=device)
        lift = abs(trajectory.poses[:, 2]).max() / self._slice_mm
        self.halo = math.ceil(lift) + REACH if lift > 0.01 else 0
        """Slices on each side that a slice draws on."""
        self._shift = self._pose(self.clock(self._cell))[0]
        self._measured_cell = self._cell + self._pose(self.clock(self._cell + self._shift))[0]
        self._measured_clock = self.clock(self._measured_cell)
        _, self._lift, self._turn = self._pose(self._measured_clock)

    def clock(self, cell: Tensor) -> Tensor:
        """The moment, from 0 to 1, at which each view measured the given cells."""
        since_seam = self.projector.angle_rad[:, None] - math.radians(self.trajectory.seam_deg % 180)
        side = torch.where(since_seam < -1e-6, -1, 1)  # views before the seam were measured last, from behind
        offset_mm = side * (cell - (self.projector.cells - 1) / 2) * self._pixel_mm
        return ((since_seam - self.trajectory.fan_per_mm * offset_mm) / math.pi + (side < 0)).clamp(0, 1)

    def _pose(self, clock: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Shift across the rays in cells, lift in slices and rotation in views."""
        place = clock * (len(self._poses) - 1)
        before = place.int().clamp_max(len(self._poses) - 2)
        ends = functional.embedding(before, self._poses), functional.embedding(before + 1, self._poses)
        x_mm, y_mm, z_mm, angle_deg = torch.lerp(*ends, (place - before)[..., None]).unbind(-1)
        heading = self.projector.angle_rad[:, None]
        across_mm = y_mm * heading.cos() - x_mm * heading.sin()
        return across_mm / self._pixel_mm, z_mm / self._slice_mm, angle_deg * self.projector.views / 180

    def _cell_taps(self, cell: Tensor) -> tuple[Tensor, Tensor]:
        first, weights = _lanczos(cell)
        cells = self.projector.cells
        return (first[..., None] + self._offsets).clamp_(0, cells - 1).add_(self._view[..., None] * cells), weights

    def _view_taps(self, view: Tensor) -> tuple[Tensor, Tensor]:
        """Views past either end are the other end's, seen from behind."""
        first, weights = _lanczos(view)
        views, cells = self.projector.views, self.projector.cells
        rays = self._view * cells + self._cell
        circle = torch.cat([rays.flip(1), rays, rays.flip(1)]).T.contiguous()
        return circle.unfold(1, 2 * REACH, 1)[self._cell, first + views], weights

    def _slices(self, sinograms: Tensor, lift: Tensor, wanted: range) -> Tensor:
        """The wanted slices, each ray taken ``lift`` slices further on. The first and last slice repeat outwards."""
        if not self.halo:
            return sinograms[..., wanted.start : wanted.stop]
        count = sinograms.shape[-1]
        first, weights = _lanczos(lift.flatten())
        run = torch.arange(len(wanted) + 2 * REACH - 1, device=lift.device) + wanted.start
        runs = sinograms.flatten(0, 1).gather(1, (first[:, None] + run).clamp_(0, count - 1))
        lifted = runs[:, : len(wanted)] * weights[:, :1]
        for tap in range(1, 2 * REACH):
            lifted.addcmul_(runs[:, tap : tap + len(wanted)], weights[:, tap : tap + 1])
        return lifted.unflatten(0, lift.shape)

    @cached_property
    def source_view(self) -> Tensor:
        """For each ray of the still limb, the view that measured it.

        Directions that a turn swept twice take their first sweep; those that it skipped are interpolated.
        """
        views = self.projector.views
        shown = (self._view - self._turn).T
        rim = views // 4
        shown = torch.cat([shown.flip(0)[:, -rim:] - views, shown, shown.flip(0)[:, :rim] + views], 1)
        passed = shown.cummax(1).values
        wanted = self._view.T.float().expand(len(shown), -1).contiguous()
        after = torch.searchsorted(passed, wanted).clamp_(1, shown.shape[1] - 1)
        low, high = shown.gather(1, after - 1), shown.gather(1, after)
        return (after - 1 - rim + ((wanted - low) / (high - low).clamp_min(1e-6)).clamp(0, 1)).T.contiguous()

    @cached_property
    def source_clock(self) -> Tensor:
        """For each ray of the still limb, the moment at which it was measured."""
        circle = torch.cat([self._measured_clock.flip(1), self._measured_clock, self._measured_clock.flip(1)])
        return circle.gather(0, self.source_view.round().long() + self.projector.views)

    @cached_property
    def _move_taps(self) -> tuple[tuple[Tensor, Tensor], ...]:
        return self._view_taps(self._view - self._turn), self._cell_taps(self._cell - self._shift)

    @cached_property
    def _undo_taps(self) -> tuple[tuple[Tensor, Tensor], ...]:
        return self._cell_taps(self._measured_cell), self._view_taps(self.source_view)

    def move(self, sinograms: Tensor, wanted: range | None = None) -> Tensor:
        """What the scanner measures of the ``wanted`` slices (all by default) while the limb follows the trajectory."""
        turn, shift = self._move_taps
        return _gather(self._slices(_gather(sinograms, turn), -self._lift, wanted or range(sinograms.shape[-1])), shift)

    def undo(self, sinograms: Tensor, wanted: range | None = None) -> Tensor:
        """The ``wanted`` slices (all by default) of the still limb, from what was measured."""
        shift, turn = self._undo_taps
        return _gather(self._slices(_gather(sinograms, shift), self._lift, wanted or range(sinograms.shape[-1])), turn)


def border_level(volume: Tensor) -> float:
    """The usual value at the edge of the slices of a (z, y, x) volume: air, or soft tissue in a crop."""
    sides = volume[:, 0], volume[:, -1], volume[:, :, 0], volume[:, :, -1]
    return float(torch.cat(sides, 1).float().median())


def isolate(volume: Tensor, level: float) -> Tensor:
    """Slices-last images of a (z, y, x) volume that fade from its edge to zero, so that a crop is no outline."""
    padded = functional.pad(volume.float()[None] - level, (MARGIN,) * 4, mode="replicate")[0]
    fade = torch.sin(torch.arange(0.5, MARGIN, device=volume.device) * (math.pi / 2 / MARGIN)) ** 2
    padded[:, :MARGIN] *= fade[:, None]
    padded[:, -MARGIN:] *= fade.flip(0)[:, None]
    padded[:, :, :MARGIN] *= fade
    padded[:, :, -MARGIN:] *= fade.flip(0)
    return padded.permute(1, 2, 0)


def release(images: Tensor) -> Tensor:
    """The (z, y, x) volume within images that ``isolate`` made."""
    return images[MARGIN:-MARGIN, MARGIN:-MARGIN].permute(2, 0, 1)


def isolated_projector(volume: Tensor, device: torch.device | None = None) -> Projector:
    """The projector for what ``isolate`` makes of this volume."""
    return projector_for((volume.shape[1] + 2 * MARGIN, volume.shape[2] + 2 * MARGIN), device or volume.device)


def changes(
    volume: Tensor, rays: RayMotion, *, undo: bool, wanted: range | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Yield, a few slices at a time, what the motion or its inverse adds to a (z, y, x) volume of any type.

    Only the change passes through projection and reconstruction, so the volume keeps its resolution and its noise.
    """
    projector, level = rays.projector, border_level(volume)
    wanted = wanted or range(len(volume))
    budget = CHUNK_BYTES * (16 if projector.device.type == "cuda" else 1)
    step = 2 * max(2, budget // (8 * projector.views * projector.cells))
    held = torch.empty(projector.views, projector.cells, 0, device=projector.device)
    held_to = max(wanted.start - rays.halo, 0)
    for start in range(wanted.start, wanted.stop, step):
        stop = min(start + step, wanted.stop)
        first, last = max(start - rays.halo, 0), min(stop + rays.halo, len(volume))
        held = held[..., held.shape[-1] - (held_to - first) :]
        if last > held_to:
            fresh = projector.project(isolate(volume[held_to:last].to(projector.device), level))
            held, held_to = torch.cat([held, fresh], -1) if held.shape[-1] else fresh, last
        inner = range(start - first, stop - first)
        moved = (rays.undo if undo else rays.move)(held, inner)
        yield slice(start, stop), release(projector.reconstruct(moved.sub_(held[..., inner.start : inner.stop])))


def apply_motion(
    volume: Tensor,
    trajectory: Trajectory,
    spacing_mm: Sequence[float],
    *,
    undo: bool = False,
    wanted: range | None = None,
) -> Tensor:
    """Rescan a (z, y, x) volume over 180° while it follows the trajectory, or ``undo`` that. Returns float32.

    ``wanted`` limits the result to some slices; the others still enter them where the motion runs along z.
    """
    rays = RayMotion(isolated_projector(volume), trajectory, (spacing_mm[0], spacing_mm[-1]))
    wanted = wanted or range(len(volume))
    moved = volume[wanted.start : wanted.stop].to(torch.float32, copy=True)
    for part, change in changes(volume, rays, undo=undo, wanted=wanted):
        moved[part.start - wanted.start : part.stop - wanted.start] += change
    return moved
