"""The scanner's geometry: which ray is measured when, and what of a shift a ray can see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stillscan.errors import InputError

SQUARE_TOLERANCE = 0.02
"""By how much a pixel's sides may differ, as they do in a header that rounds them."""

SOURCE_MM = 204.0
"""Distance from the XtremeCT's source to its rotation axis."""


def along_and_across(vector: Any, heading_rad: Any) -> tuple[Any, Any]:
    """The parts of a vector (x, y) along and across rays that run at ``heading_rad``. Takes arrays or tensors."""
    x, y = vector
    library: Any = torch if isinstance(heading_rad, Tensor) else np
    cos, sin = library.cos(heading_rad), library.sin(heading_rad)
    return x * cos + y * sin, y * cos - x * sin


@dataclass(frozen=True)
class Geometry:
    """A scan whose fan was rebinned to parallel views. Time runs from 0 at the first ray to 1 at the last.

    Attributes:
        fan_per_mm: a ray that passes t mm from the image's centre was measured ``fan_per_mm * t`` radians of the scan
            earlier than the central ray of its direction. It is 0 for parallel rays and ±1 / SOURCE_MM in the scanner.
        start_deg: direction of the first view, from +x towards +y. Later views turn the same way.
        overscan_deg: how far the gantry turns before the first view's central ray, and after the last one's.
        cone_rad: the slope along z of the rays through the volume's centre, which is 0 in the middle of a stack. It
            grows by ``fan_per_mm`` with each mm of z. None for rays that all lie within the slices.
    """

    fan_per_mm: float = 0.0
    start_deg: float = 0.0
    overscan_deg: float = 0.0
    cone_rad: float | None = None

    @property
    def sweep_rad(self) -> float:
        return math.radians(180 + 2 * self.overscan_deg)

    def heading_rad(self, time: Any) -> Any:
        """The direction of the central ray at these times of a 180° scan."""
        return math.radians(self.start_deg - self.overscan_deg) + self.sweep_rad * time

    def time(self, heading_rad: Tensor, offset_mm: Tensor) -> Tensor:
        """When a 180° scan measured the rays with these headings (0 to π) and offsets from the image's centre."""
        turned = heading_rad - math.radians(self.start_deg % 180)
        behind = turned < -1e-6  # such views were measured last, from the other side
        turned = turned + math.pi * behind - self.fan_per_mm * torch.where(behind, -offset_mm, offset_mm)
        return ((turned + math.radians(self.overscan_deg)) / self.sweep_rad).clamp(0, 1)

    def slope(self, z_mm: float) -> float:
        """How far the rays climb along z for each mm that they run, at this height above the volume's centre."""
        return 0.0 if self.cone_rad is None else self.cone_rad + self.fan_per_mm * z_mm


def require_square_pixels(spacing_mm: Sequence[float]) -> None:
    """The motion model works on the scanner's own slices. ``spacing_mm`` is (z, y, x)."""
    _, row_mm, column_mm = spacing_mm
    if abs(row_mm / column_mm - 1) > SQUARE_TOLERANCE:
        raise InputError(
            f"its pixels measure {column_mm:.4g} × {row_mm:.4g} mm: "
            "the scanner's own slices are needed, with square pixels"
        )
