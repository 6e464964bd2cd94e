"""A series at a lower in-plane resolution, which is enough to see motion and has less noise."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.grid import Device, Grid
from stillscan.ctp.resampling import nearest_measured

OVERVIEW_PIXEL_MM = 2.4


def pooling_factors(grid: Grid, pixel_mm: float) -> tuple[int, ...]:
    """How many voxels along z, y and x make one whose pixel is about ``pixel_mm`` wide."""
    sides = zip(grid.shape[1:], grid.spacing_mm[1:], strict=True)
    return 1, *(max(1, min(n, round(pixel_mm / step))) for n, step in sides)


def pool(series: Tensor, grid: Grid, pixel_mm: float, padding: Tensor | None = None) -> tuple[Tensor, Grid]:
    """Average (t, z, y, x) over blocks of pixels, as float32. Padding (z, y, x) takes its nearest measured value."""
    factors = pooling_factors(grid, pixel_mm)
    donors = nearest_measured(padding) if padding is not None and padding.any() else None
    frames = (frame if donors is None else frame.take(donors) for frame in series)
    return torch.stack([functional.avg_pool2d(frame.float(), factors[1:]) for frame in frames]), grid.pooled(factors)


def pool_mask(mask: Tensor, grid: Grid, pixel_mm: float) -> Tensor:
    """Which blocks of ``pool`` hold any voxel of a mask (z, y, x)."""
    return functional.avg_pool2d(mask.float(), pooling_factors(grid, pixel_mm)[1:]) > 0


def unpool(blocks: Tensor, grid: Grid, pixel_mm: float) -> Tensor:
    """Give each voxel of ``grid`` the value of its block (..., y, x). Leftover rows and columns take the last one's."""
    for axis, factor in zip((-2, -1), pooling_factors(grid, pixel_mm)[1:], strict=True):
        owners = torch.arange(grid.shape[axis], device=blocks.device) // factor
        blocks = blocks.index_select(axis, owners.clamp_max(blocks.shape[axis] - 1))
    return blocks


@dataclass(frozen=True, eq=False)
class Pooled:
    """A series (t, z, y, x) with coarse pixels. A block is valid only if all its voxels are; the others hold 0."""

    series_hu: Tensor
    valid: Tensor
    grid: Grid

    @classmethod
    def of(cls, series_hu: Tensor, grid: Grid, pixel_mm: float, valid: Tensor) -> Pooled:
        factors = pooling_factors(grid, pixel_mm)
        frames = (
            torch.where(measured, frame.float(), torch.nan) for frame, measured in zip(series_hu, valid, strict=True)
        )
        pooled = torch.stack([functional.avg_pool2d(frame, factors[1:]) for frame in frames])
        return cls(pooled.nan_to_num(), ~pooled.isnan(), grid.pooled(factors))

    def to(self, device: Device) -> Pooled:
        return Pooled(self.series_hu.to(device), self.valid.to(device), self.grid)
