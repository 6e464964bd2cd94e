"""Random fields: smooth ones that vary anatomy and motion, and the scanner's noise."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stillscan.ctp.grid import Device, separable

NOISE_AT_80_MA_HU = 20.0


def upload(values: ArrayLike, device: Device) -> Tensor:
    """Numbers drawn on the host as float32 on the device, without waiting for the device's queue."""
    return torch.as_tensor(np.asarray(values, dtype=np.float32)).to(device, non_blocking=True)


def noise_at(dose_ma: float) -> float:
    """Standard deviation in HU. Photon noise grows as the inverse root of the tube current."""
    return NOISE_AT_80_MA_HU * math.sqrt(80.0 / dose_ma)


def smooth_noise(
    shape: Sequence[int],
    spacing_mm: Sequence[float],
    scale_mm: float,
    rng: np.random.Generator,
    device: Device,
    count: Sequence[int] = (),
) -> Tensor:
    """Gaussian fields (*count, z, y, x) of unit variance, whose bumps are about ``scale_mm`` wide."""
    bumps = []
    for size, step in zip(shape, spacing_mm, strict=True):
        place = torch.arange(size, device=device) * (step / scale_mm) + rng.uniform(1.0, 2.0)
        knots = torch.arange(math.ceil(size * step / scale_mm) + 4, device=device)
        bump = torch.exp(-(place[:, None] - knots).square().clamp_max(25.0))
        bumps.append(bump / bump.norm(dim=1, keepdim=True))
    weights = rng.standard_normal([*count, *(bump.shape[1] for bump in bumps)], dtype=np.float32)
    return separable(upload(weights, device), bumps)


def scanner_noise(like: Tensor, noise_hu: float, rng: np.random.Generator) -> Tensor:
    """Noise for slices (..., y, x): grainy within a slice, and independent between slices."""
    generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**62)))
    *slices, rows, columns = like.shape
    noise = torch.randn(*slices, rows + 2, columns + 2, generator=generator, device=like.device)
    side = rng.uniform(0.2, 0.55)
    noise = noise[..., 1:-1, :].add(noise[..., :-2, :] + noise[..., 2:, :], alpha=side)
    noise = noise[..., 1:-1].add(noise[..., :-2] + noise[..., 2:], alpha=side)
    return noise.mul_(noise_hu / (1 + 2 * side**2))
