"""Where the bone lies in a scan and how bright it is, found from the voxels alone, in any linear unit."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 4
"""Side of the squares whose means are looked at, which hold little noise."""

TISSUE_GREY, BONE_GREY = 0.25, 0.85
"""What the networks see soft tissue and dense bone as. Air is then about 0."""


@dataclass(frozen=True)
class Framing:
    """A scan's levels of soft tissue and dense bone, and a map of its bone with one cell for each ``BLOCK``² pixels."""

    tissue: float
    bone: float
    bone_map: Tensor

    @classmethod
    def of(cls, stack: Tensor) -> Framing:
        """Look at up to 12 slices of a (z, y, x) stack of any type."""
        chosen = torch.linspace(0, len(stack) - 1, min(len(stack), 12)).round().int().tolist()
        means = torch.cat([functional.avg_pool2d(stack[k][None].float(), BLOCK, ceil_mode=True) for k in chosen])
        usual, bone = means.quantile(means.new_tensor([0.5, 0.999]))
        dense = means > (usual + bone) / 2
        beside = means[functional.max_pool2d(dense.float(), 9, 1, 4).bool() & ~dense & (means > means.min())]
        tissue = beside.quantile(0.35) if len(beside) else means.min()
        return cls(float(tissue), float(bone), (means > tissue + 0.35 * (bone - tissue)).any(0).cpu())

    @property
    def span(self) -> float:
        """The difference in the scan's unit that the networks see as 1."""
        return (self.bone - self.tissue) / (BONE_GREY - TISSUE_GREY)

    def grey(self, values: Tensor) -> Tensor:
        return (values.float() - self.tissue) / self.span + TISSUE_GREY

    def box(self, margin: int) -> tuple[slice, slice, slice]:
        """An index into the stack that holds all bone, with a margin in pixels. There must be some bone."""
        places = self.bone_map.nonzero() * BLOCK
        starts, stops = (places.amin(0) - margin).clamp_min(0).tolist(), (places.amax(0) + BLOCK + margin).tolist()
        return slice(None), slice(starts[0], stops[0]), slice(starts[1], stops[1])
