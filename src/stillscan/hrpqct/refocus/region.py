"""The part of a stack that is refocused: the bones and the tissue around them, with padding filled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stillscan.hrpqct.framing import Framing
from stillscan.hrpqct.motion import RayMotion, changes, isolated_projector
from stillscan.hrpqct.padding import find_padding, level_beside
from stillscan.hrpqct.trajectory import Trajectory

CORRECTED_MM, EXAMINED_MM = 12.0, 3.0
"""Margins around the bones within which voxels are corrected, and within which the prior looks."""

FADE = 24
"""Pixels over which the correction fades where the region ends inside the scan."""

SMALLEST_MM = 4.0
"""Bone that spans less than this shows too little of the motion."""


@dataclass(frozen=True)
class Region:
    """A working copy of a box within a stack.

    Attributes:
        original: the box in the stack, which is never changed.
        voxels: the working copy, in the stored type, with padding filled by what lies beside it.
        box: rows and columns within the stack.
        bones: rows and columns within the box.
        tissue, contrast: soft tissue, and how far dense bone lies above it, in the stack's unit.
    """

    original: Tensor
    voxels: Tensor
    spacing_mm: tuple[float, float, float]
    box: tuple[slice, slice]
    bones: tuple[slice, slice]
    stack_shape: tuple[int, ...]
    tissue: float
    contrast: float

    @classmethod
    def of(cls, stack: Tensor, spacing_mm: tuple[float, float, float], workspace: Tensor) -> Region | None:
        """None if the stack shows no bone. The working copy is made in ``workspace``, which has the stack's shape."""
        rough = Framing.of(stack)
        if rough.bone <= rough.tissue or not rough.bone_map.any():
            return None
        box, around = (_within(rough.box(round(mm / spacing_mm[2])), stack) for mm in (CORRECTED_MM, EXAMINED_MM))
        if min((side.stop - side.start) * mm for side, mm in zip(around, spacing_mm[1:], strict=True)) < SMALLEST_MM:
            return None
        close = Framing.of(stack[:, around[0], around[1]])  # in a whole scan, air outweighs the tissue
        if close.bone <= close.tissue:
            return None
        rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(around, box, strict=True))
        index = (slice(None), *box)
        region = cls(
            stack[index],
            workspace[index],
            spacing_mm,
            box,
            (rows, columns),
            stack.shape,
            close.tissue,
            close.bone - close.tissue,
        )
        region.fill_padding()
        return region

    def _padding(self, slices: Tensor) -> Tensor:
        return find_padding(slices, below=self.tissue + self.contrast / 2)

    def fill_padding(self) -> None:
        """Set the working copy to the original, but for the padding."""
        some = self.original[:: max(1, len(self.original) // 6)]
        fill = torch.tensor(min(level_beside(some, self._padding(some)), self.tissue)).to(self.voxels.dtype)
        for given, copy in zip(self.original.split(8), self.voxels.split(8), strict=True):
            torch.where(self._padding(given), fill, given, out=copy)

    def restore(self) -> None:
        self.voxels.copy_(self.original)

    def restore_padding(self) -> None:
        for given, copy in zip(self.original.split(8), self.voxels.split(8), strict=True):
            torch.where(self._padding(given), given, copy, out=copy)

    def _fade(self, device: torch.device) -> Tensor:
        fades = []
        for side, size in zip(self.box, self.stack_shape[1:], strict=True):
            ramp = (torch.arange(1, side.stop - side.start + 1, device=device) / FADE).clamp(max=1)
            fades.append(ramp ** (side.start > 0) * ramp.flip(0) ** (side.stop < size))
        return fades[0][:, None] * fades[1]

    def undo(self, trajectory: Trajectory, device: torch.device, progress: Callable[[float], object]) -> None:
        """Undo the motion in the working copy, at full resolution. ``progress`` gets the share just finished."""
        rays = RayMotion(isolated_projector(self.voxels, device), trajectory, (self.spacing_mm[0], self.spacing_mm[2]))
        fade, dtype = self._fade(device), self.voxels.dtype
        for part, change in changes(self.voxels, rays, undo=True):
            moved = torch.addcmul(self.voxels[part].to(device).float(), change, fade)
            if not dtype.is_floating_point:
                moved.round_().clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            self.voxels[part] = moved.to(dtype)
            progress(len(moved) / len(self.voxels))


def _within(box: tuple[slice, slice, slice], stack: Tensor) -> tuple[slice, slice]:
    rows, columns = (slice(*side.indices(size)[:2]) for side, size in zip(box[1:], stack.shape[1:], strict=True))
    return rows, columns
