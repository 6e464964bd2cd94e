"""The series at a working resolution, reduced to its edges and cut into patches."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Grid, separable
from stillscan.ctp.interpolation import (
    MARGIN,
    clamp_to_voxels,
    mirror,
    prefilter,
    spline_across_slices_at,
    target_indices,
)
from stillscan.ctp.resampling import nearest_measured
from stillscan.ctp.splines import cubic
from stillscan.ctp.volumetric.settings import Settings, Stage

AIR_HU = -1100.0
"""Values are held above this, which leaves air its noise."""


@dataclass(frozen=True, eq=False)
class Volumes:
    """Frames (t, z, y, x) on a grid, with the share (z, y, x) of each voxel that was measured and that is in focus."""

    frames: Tensor
    measured: Tensor
    focus: Tensor
    grid: Grid

    def reduced(self, stage: Stage, settings: Settings) -> Volumes:
        """The same extent with the stage's pixels, in a whole number of patches."""
        extents = [n * step for n, step in zip(self.grid.shape, self.grid.spacing_mm, strict=True)]
        slices = min(self.grid.shape[0], max(1, round(extents[0] / max(settings.slice_mm, stage.pixel_mm))))
        pixels = [max(stage.pixel_mm, step) for step in self.grid.spacing_mm[1:]]
        sides = [stage.side * max(1, round(e / p / stage.side)) for e, p in zip(extents[1:], pixels, strict=True)]
        spacing = tuple(extent / n for extent, n in zip(extents, (slices, *sides), strict=True))
        steps = zip(self.grid.origin_mm, spacing, self.grid.spacing_mm, strict=True)
        grid = Grid((slices, *sides), spacing, tuple(origin + (new - old) / 2 for origin, new, old in steps))
        matrices = [_shrinking(self.grid, grid, axis, settings.blur).to(self.frames.device) for axis in range(3)]
        donors = None if self.measured.is_floating_point() or self.measured.all() else nearest_measured(~self.measured)
        frames = self.frames.new_empty(len(self.frames), *grid.shape, dtype=torch.float32)
        for small, frame in zip(frames, self.frames, strict=True):
            small.copy_(
                separable((frame if donors is None else frame.take(donors)).float().clamp(min=AIR_HU), matrices)
            )
        return Volumes(
            frames, separable(self.measured.float(), matrices), separable(self.focus.float(), matrices), grid
        )


class Level:
    """Band-passed frames, ready to be warped.

    Contrast changes whole regions, and motion shows at edges. Taking out each pixel's surroundings keeps the edges and
    leaves most patches with one or two curves. Each frame is scaled to unit noise, since the dose may vary.

    Attributes:
        centres: the grid of the patches' centres.
        focus: (patches,), 1 for a patch that holds any of the focus and 0 for any other.
    """

    def __init__(self, volumes: Volumes, stage: Stage, settings: Settings) -> None:
        self.grid, self.side, self.slab = volumes.grid, stage.side, settings.slab
        self.centres = self.grid.pooled((1, self.side, self.side))
        depth, height, width = self.grid.shape
        device = volumes.frames.device
        surroundings = [_gaussian(n, settings.background).to(device) for n in (height, width)]
        across = _gaussian(depth, max(settings.across_mm, settings.across * stage.pixel_mm) / self.grid.spacing_mm[0])
        across = (prefilter(depth) @ across).to(device)
        rows, columns = (mirror(n).argmax(1).to(device) for n in (height, width))
        self.measured = functional.avg_pool2d(volumes.measured, self.side)
        self.focus = (functional.max_pool2d(volumes.focus, self.side) > 0.25 * volumes.focus.max()).flatten().float()
        self.coefficients = volumes.frames.new_empty(len(volumes.frames), *(n + 2 * MARGIN for n in self.grid.shape))
        for coefficients, frame in zip(self.coefficients, volumes.frames, strict=True):
            edges = frame - surroundings[0] @ frame @ surroundings[1].T
            power = functional.avg_pool2d(edges.square(), self.side)
            power = power.masked_fill((self.measured < 0.99) | (power < 0.01), torch.nan)
            noise = (power.nanquantile(0.2).nan_to_num() + 1).sqrt()
            torch.matmul(across / noise, edges[:, rows][..., columns].flatten(1), out=coefficients.flatten(1))
        spline = prefilter(depth, device)
        self._slope = (spline[3:-1] - spline[1:-3]) / (2 * self.grid.spacing_mm[0])

    def patches(self, field: Field) -> tuple[Tensor, Tensor]:
        """The warped frames as (patches, t, pixels), and their derivative along z."""
        depth, rows, columns = self.centres.shape
        patches = self.coefficients.new_empty(depth, rows, columns, len(field), self.side, self.side)
        for t, coefficients in enumerate(self.coefficients):
            for part, indices in target_indices(self.grid, field[t]):
                values = spline_across_slices_at(coefficients, *clamp_to_voxels(indices, self.grid))
                patches[part, :, :, t] = values.view(-1, rows, self.side, columns, self.side).transpose(2, 3)
        shape = (-1, len(field), self.side**2)
        return patches.view(shape), (self._slope @ patches.flatten(1)).view(shape)

    def seen(self, field: Field) -> Tensor:
        """How fully (patches, t) each frame holds each patch: 0 where it left the slab or lies in padding."""
        targets = field.on(self.centres).targets_mm()
        z = self.grid.indices(targets)[0]
        past = torch.maximum(-z, z - (self.grid.shape[0] - 1))
        measured = self.centres.sample(self.measured.expand(len(field), 1, -1, -1, -1), targets)[:, 0]
        return (((self.slab + 0.3 - past) / 0.3).clamp(0, 1) * (4 * measured - 3).clamp(0, 1)).flatten(1).T


def _gaussian(n: int, sigma: float) -> Tensor:
    """The matrix that smooths n samples, with a width in samples."""
    offsets = torch.arange(n)[:, None] - torch.arange(n)
    weights = torch.exp(-0.5 * (offsets / max(sigma, 0.01)).square().clamp(max=40))
    return functional.normalize(weights * (weights > 1e-6), p=1, dim=1)


def _shrinking(old: Grid, new: Grid, axis: int, blur: float) -> Tensor:
    """The matrix that smooths one axis as far as its new spacing needs, and interpolates it at the new nodes."""
    n, ratio = old.shape[axis], new.spacing_mm[axis] / old.spacing_mm[axis]
    at = (new.axes_mm()[axis] - old.origin_mm[axis]) / old.spacing_mm[axis]
    sigma = 1.4 * blur * max(ratio**2 - 1, 0) ** 0.5
    matrix = cubic(at[:, None] - torch.arange(-MARGIN, n + MARGIN)) @ prefilter(n) @ _gaussian(n, sigma)
    return matrix.masked_fill(matrix.abs() < 1e-6, 0)
