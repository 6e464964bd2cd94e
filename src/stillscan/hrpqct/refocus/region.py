"""The part of a stack that is refocused: the bones and the tissue around them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.padding import find_padding, level_beside
from stillscan.hrpqct.refocus.anatomy import Levels, bone_share, cell_noise, distance_mm, find_levels, find_still
from stillscan.io.scan import as_stored

CELL_MM, SLICES = 0.25, 8
"""The anatomy is found in the means of squares of this size, in so many slices."""

MARGIN_MM = 10.0
"""How far around the bones streaks are gathered and voxels are corrected."""

FADE = 24
"""Pixels over which the correction fades where the region ends inside the scan."""

SMALLEST_MM = 3.0
"""Bone that spans less than this shows too little of the motion."""

CLEAR_OF_NOISE = 3.5
"""Dense bone lies at least so many times the noise of a cell above soft tissue."""


@dataclass(frozen=True)
class Region:
    """A working copy of a box within a stack.

    Attributes:
        original: the box in the stack, which is never changed.
        voxels: the working copy, in the stored type. Padding and what stays still are filled by what lies beside them.
        box: rows and columns within the stack.
        still: (y, x) of the box, where a cast or a calibration rod lies.
    """

    original: Tensor
    voxels: Tensor
    spacing_mm: tuple[float, float, float]
    box: tuple[slice, slice]
    stack_shape: tuple[int, ...]
    levels: Levels
    still: Tensor

    @classmethod
    def of(
        cls, stack: Tensor, spacing_mm: tuple[float, float, float], workspace: Tensor | None = None
    ) -> Region | None:
        """None if the stack shows no bone. If a copy of the stack is given as ``workspace``, the work is done there."""
        block = max(1, round(CELL_MM / spacing_mm[2]))
        cell_mm = block * spacing_mm[2]
        if min(stack.shape[1:]) * spacing_mm[2] < SMALLEST_MM:
            return None
        some = stack[np.unique(((np.arange(SLICES) + 0.5) * len(stack) / SLICES).astype(int)).tolist()]
        means, padded = (
            functional.avg_pool2d(part.float(), block, ceil_mode=True).numpy() for part in (some, find_padding(some))
        )
        measured = (padded == 0) | (means > np.median(means[padded == 0])) if (padded == 0).any() else padded > 0
        levels = find_levels(means, measured, cell_mm)
        if not levels.contrast > CLEAR_OF_NOISE * cell_noise(means):
            return None
        relative = np.where(measured, (means - levels.tissue) / levels.contrast, 0).astype(np.float32)
        air = None if levels.air is None else (levels.air - levels.tissue) / levels.contrast
        still = find_still(relative, air, cell_mm)
        bone = bone_share(np.where(still, 0, relative), cell_mm) > 0
        if not bone.any() or min(np.ptp(side) for side in bone.nonzero()) * cell_mm < SMALLEST_MM:
            return None
        (near,) = ndimage.find_objects((distance_mm(bone, cell_mm) <= MARGIN_MM).astype(np.int8))
        rows, columns = (
            slice(s.start * block, min(s.stop * block, n)) for s, n in zip(near, stack.shape[1:], strict=True)
        )
        still = still[near].repeat(block, 0).repeat(block, 1)[: rows.stop - rows.start, : columns.stop - columns.start]
        index = (slice(None), rows, columns)
        voxels = stack[index].clone() if workspace is None else workspace[index]
        region = cls(stack[index], voxels, spacing_mm, (rows, columns), stack.shape, levels, torch.from_numpy(still))
        region.fill()
        return region

    @property
    def centre(self) -> tuple[float, float]:
        """Row and column of the box's centre in the stack."""
        row, column = ((side.start + side.stop - 1) / 2 for side in self.box)
        return row, column

    def _padding(self, slices: Tensor) -> Tensor:
        return find_padding(slices, below=self.levels.tissue + self.levels.contrast / 2)

    @cached_property
    def _fill(self) -> Tensor | None:
        """What stands in for the voxels that are kept, or None if there are none."""
        some = self.original[torch.linspace(0, len(self.original) - 1, SLICES).round().long().unique()]
        kept = self._padding(some) | self.still
        return torch.tensor(min(level_beside(some, kept), self.levels.tissue)).to(some.dtype) if kept.any() else None

    def fill(self) -> None:
        """Fill padding and what stays still in the working copy, which must equal the original."""
        if self._fill is not None:
            for copy in self.voxels.split(8):
                copy.masked_fill_(self._padding(copy) | self.still, self._fill)

    def restore(self) -> None:
        self.voxels.copy_(self.original)

    def store(self, part: slice, corrected: Tensor) -> None:
        """Write corrected slices into the working copy. Padding and what stays still get their own voxels back."""
        given, dtype = self.original[part], self.voxels.dtype
        if self._fade is not None:
            corrected = torch.lerp(self.voxels[part].to(corrected), corrected, self._fade.to(corrected.device))
        stored = as_stored(corrected, dtype).cpu()
        self.voxels[part] = (
            stored if self._fill is None else torch.where(self._padding(given) | self.still, given, stored)
        )

    @cached_property
    def _fade(self) -> Tensor | None:
        return None if self.voxels.shape == self.stack_shape else fading(self.box, self.stack_shape[1:])


def fading(box: Sequence[slice], shape: Sequence[int]) -> Tensor:
    """A weight (y, x) over a box that falls to 0 at those of its sides that lie inside an image of this shape."""
    fades = []
    for side, size in zip(box, shape, strict=True):
        ramp = (torch.arange(1, side.stop - side.start + 1) / FADE).clamp(max=1)
        fades.append(ramp ** (side.start > 0) * ramp.flip(0) ** (side.stop < size))
    return fades[0][:, None] * fades[1]
