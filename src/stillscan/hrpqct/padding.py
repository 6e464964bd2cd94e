"""Padding: the constant value outside a contour or the field of view, which was put there after the scan."""

from __future__ import annotations

import torch
from torch import Tensor

_PAIRS = slice(None, -1), slice(1, None)


def find_padding(slices: Tensor, below: float = torch.inf) -> Tensor:
    """Where (..., y, x) is constant over 2 × 2 pixels, as it is nowhere in a measured image, and slivers of that value.

    Values from ``below`` up are not padding: they are bone that saturated.
    """
    level = slices[..., :-1] == slices[..., 1:]
    corner = slices[..., :-1, :-1]
    flat = level[..., :-1, :] & level[..., 1:, :] & (corner == slices[..., 1:, :-1])
    flat &= corner < below
    padding = torch.zeros_like(slices, dtype=torch.bool)
    if not flat.any():
        return padding
    for rows in _PAIRS:
        for columns in _PAIRS:
            padding[..., rows, columns] |= flat
    alike = slices == corner[flat].median()
    side_by_side, stacked = alike[..., :-1] & alike[..., 1:], alike[..., :-1, :] & alike[..., 1:, :]
    for pair in _PAIRS:
        padding[..., pair] |= side_by_side
        padding[..., pair, :] |= stacked
    return padding


def level_beside(slices: Tensor, padding: Tensor) -> float:
    """The usual measured value next to the padding: air or soft tissue. Infinite if there is none."""
    edge = padding[..., 1:] != padding[..., :-1]
    measured = torch.where(padding[..., 1:], slices[..., :-1], slices[..., 1:])[edge]
    return float(measured.float().median()) if len(measured) else torch.inf
