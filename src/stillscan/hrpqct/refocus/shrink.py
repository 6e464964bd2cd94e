"""Coarser copies of a stack that hold no aliasing, so that motion acts on them as it does on the original."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def _matrix(size: int, factor: float, device: torch.device) -> Tensor:
    """A windowed sinc that passes up to 0.4 cycles a coarse sample. Both grids have the same centre."""
    count = max(1, round(size / factor))
    coarse = torch.arange(count, device=device)[:, None] - (count - 1) / 2
    distance = coarse - (torch.arange(size, device=device) - (size - 1) / 2) / factor
    weights = torch.sinc(0.8 * distance) * torch.exp(-((distance / 1.6) ** 2) / 2) * (distance.abs() < 5)
    return weights / weights.sum(1, keepdim=True)


def shrink(volume: Tensor, factors: Sequence[float], device: torch.device | None = None) -> Tensor:
    """A (z, y, x) volume of any type on a grid that is coarser by the factors (1 or more), in float32."""
    device = device or volume.device
    along_z, along_y, along_x = (_matrix(*axis, device) for axis in zip(volume.shape, factors, strict=True))
    slices = torch.cat([along_y @ (chunk.to(device).float() @ along_x.T) for chunk in volume.split(8)])
    return torch.tensordot(along_z, slices, 1)
