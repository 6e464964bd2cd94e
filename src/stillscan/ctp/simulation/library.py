"""Still series (t, z, y, x) to train on, in half precision and with pixels of about ``PIXEL_MM``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stillscan.ctp.grid import Device, Grid
from stillscan.ctp.padding import find_padding
from stillscan.ctp.pooling import pool
from stillscan.ctp.simulation.overlay import read_chest_subject
from stillscan.ctp.simulation.study import acquire, phantom_for
from stillscan.ctp.simulation.subject import Subject
from stillscan.errors import InputError
from stillscan.io.reading import read_bone, read_series
from stillscan.io.scan import Scan

PIXEL_MM = 1.2
THICKNESS_MM = 5.0
FRAMES = 24


def read_series_or_chest(path: Path) -> Scan:
    """A dynamic series (t, z, y, x), or else a static CT (z, y, x)."""
    try:
        return read_series(path)
    except InputError:
        with suppress(InputError):
            return read_bone(path)
        raise


def still_phantom(seed: Sequence[int], device: Device) -> Tensor:
    rng = np.random.default_rng(seed)
    grid = Grid((14, 160, 160), (THICKNESS_MM, PIXEL_MM, PIXEL_MM))
    return _scan(phantom_for(int(rng.integers(2**32, 2**62)), grid, margin_mm=0.0, device=device), rng)


def still_chest(path: Path, seed: Sequence[int], device: Device) -> Tensor:
    rng = np.random.default_rng(seed)
    return _scan(read_chest_subject(path, int(rng.integers(2**62)), pixel_mm=PIXEL_MM, device=device), rng)


def still_series(scan: Scan, device: Device) -> Tensor:
    series = torch.from_numpy(scan.voxels)
    pooled, _ = pool(series, Grid.of(series, scan.spacing_mm), PIXEL_MM, find_padding(series).any(0))
    return pooled.half().to(device)


def _scan(subject: Subject, rng: np.random.Generator) -> Tensor:
    parts = max(1, round(THICKNESS_MM / subject.spacing_mm[0]))
    times_s = (np.arange(FRAMES) * rng.uniform(1.0, 2.0)).tolist()
    slices = min(max(len(subject.blood) // parts, 1), 18)
    study = acquire(subject, times_s, rng, slices=slices, thickness_mm=THICKNESS_MM, motion="none", noise_hu=0.0)
    return study.still_hu.half()
