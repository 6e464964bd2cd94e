"""The simulator on plain tensors."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.geometry import require_square_pixels
from stillscan.hrpqct.simulator import astra_engine, fourier_engine
from stillscan.hrpqct.simulator.protocols import Protocol, require
from stillscan.hrpqct.trajectory import Trajectory

ENGINES = {"fourier": fourier_engine.rescan, "astra": astra_engine.rescan}


def resized(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """The slices of a (z, y, x) volume at another size, in float32."""
    if volume.shape[1:] == tuple(shape):
        return volume.float()
    chunks = (chunk[:, None].float() for chunk in volume.split(8))
    return torch.cat([functional.interpolate(c, tuple(shape), mode="bicubic", antialias=True)[:, 0] for c in chunks])


def on_scan_grid(volume: Tensor, pixel_mm: float, protocol: Protocol) -> tuple[Tensor, float]:
    """A (z, y, x) volume on the grid on which the protocol scans it, and that grid's pixel size."""
    if protocol.pixel_mm is None or protocol.pixel_mm <= pixel_mm:
        return volume, pixel_mm
    shape = [max(1, round(size * pixel_mm / protocol.pixel_mm)) for size in volume.shape[1:]]
    return resized(volume, shape), protocol.pixel_mm


def rescan(
    volume: Tensor,
    spacing_mm: Sequence[float],
    trajectory: Trajectory,
    protocol: Protocol,
    *,
    engine: str = "fourier",
    wanted: range | None = None,
) -> Tensor:
    """Scan a motion-free (z, y, x) volume again while it follows the trajectory. Returns float32 on the same grid.

    Values may be in any linear unit. What lies outside the slices is taken to be like their border.

    Args:
        engine: ``fourier``, the closed form, or ``astra``, which projects and reconstructs.
        wanted: the slices to return. The others still enter them where the motion runs along z.
    """
    require("engine", engine, tuple(ENGINES))
    require_square_pixels(spacing_mm)
    scanned, pixel_mm = on_scan_grid(volume, spacing_mm[2], protocol)
    scanned = ENGINES[engine](scanned, (spacing_mm[0], pixel_mm), trajectory, protocol, wanted or range(len(volume)))
    return resized(scanned, volume.shape[1:])
