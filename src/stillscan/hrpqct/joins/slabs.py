"""The bone on both sides of a join, ready to be matched."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from stillscan.hrpqct.in_plane import Image
from stillscan.hrpqct.refocus.region import Region

DEPTH_MM = 1.7
"""How far into each stack the slices are taken. It bounds the overlap that can be found."""

CELL_MM, BROAD_MM = 0.125, 0.5
"""Slices are matched in cells of this size, and by the detail that is finer than that width."""

REACH_MM = 3.0
"""The largest shift that is looked for."""

BONE, DARK, DENSEST = 0.25, -0.2, 1.4
"""Grey values, if soft tissue is 0 and dense bone 1: the least of bone, the most of air, and where metal is clipped."""

FEWEST_CELLS = 400


@dataclass(frozen=True)
class Slabs:
    """Slices (n, y, x) in cells, counted away from the join in both stacks.

    Attributes:
        bone: the cells by which the earlier stack is matched.
        soft: cells of soft tissue beside them.
        corner: the row and column of the scan at the first cell's centre.
    """

    earlier: Image
    later: Image
    bone: NDArray[np.bool_]
    soft: NDArray[np.bool_]
    corner: NDArray[np.float64]
    step: int
    cell_mm: float
    slice_mm: float

    @classmethod
    def of(cls, earlier: np.ndarray, later: np.ndarray, spacing_mm: tuple[float, float, float]) -> Slabs | None:
        """From two whole stacks in any linear unit. None if there is too little bone at their join."""
        depth, step = max(round(DEPTH_MM / spacing_mm[0]), 1), max(1, round(CELL_MM / spacing_mm[2]))
        sides, cell_mm = (earlier[::-1][:depth], later[:depth]), step * spacing_mm[2]
        nearest = torch.from_numpy(np.concatenate([side[:4] for side in sides]).astype(np.float32))
        region = Region.of(nearest, spacing_mm)
        if region is None or min(region.still.shape) < 4 * step:
            return None

        def in_cells(slices: np.ndarray) -> Image:
            return functional.avg_pool2d(torch.from_numpy(slices.astype(np.float32)), step).numpy()

        still, levels = in_cells(region.still.numpy()[None])[0] > 0, region.levels
        first, second = ((in_cells(side[:, *region.box]) - levels.tissue) / levels.contrast for side in sides)
        smooth = ndimage.gaussian_filter(np.stack([first[0], second[0]]), (0, 1.5, 1.5))
        near = 2 * round(BROAD_MM / cell_mm) + 1
        foreign = ndimage.maximum_filter(still | (smooth.min(0) < DARK), near)
        bone, other = (ndimage.maximum_filter((each > BONE) & ~foreign, near) & ~foreign for each in smooth)
        if min(bone.sum(), other.sum()) < FEWEST_CELLS:
            return None
        soft = ~ndimage.maximum_filter(bone | foreign, near)
        (box,) = ndimage.find_objects(ndimage.maximum_filter(bone | other, 2 * near).astype(np.int8))
        first, second = (np.where(still, 0, each.clip(DARK / 2, DENSEST))[:, *box] for each in (first, second))
        corner = [
            outer.start + inner.start * step + (step - 1) / 2 for outer, inner in zip(region.box, box, strict=True)
        ]
        return cls(first, second, bone[box], soft[box], np.array(corner), step, cell_mm, spacing_mm[0])

    @property
    def centre(self) -> NDArray[np.float64]:
        return np.mean(self.bone.nonzero(), 1)

    def detail(self, slices: Image, sigma_cells: float = 1.1) -> Image:
        """Slices (..., y, x) without their noise and their broad shading."""
        broad = BROAD_MM / self.cell_mm + sigma_cells
        fine, coarse = (
            ndimage.gaussian_filter(slices, sigma, axes=(-2, -1), truncate=3) for sigma in (sigma_cells, broad)
        )
        return fine - coarse
