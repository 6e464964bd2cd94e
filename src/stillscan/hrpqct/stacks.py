"""Splits a long scan into the stacks that were acquired one after another, each with its own motion."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stillscan.io.scan import Scan

SHORTEST = 6
"""Slices at either end among which no join is looked for."""


def _usual_slices(slice_mm: float) -> int:
    """110 slices of 82 µm on the first XtremeCT, and 168 of 60.7 µm on the second."""
    return 110 if abs(slice_mm - 0.082) < 0.004 else 168 if abs(slice_mm - 0.0607) < 0.003 else round(10.2 / slice_mm)


def _clearest_join(voxels: np.ndarray) -> int:
    """The first slice after a sudden change of the image, or 0 if there is none."""
    if len(voxels) < 2 * SHORTEST:
        return 0
    stride = max(1, max(voxels.shape[1:]) // 128)
    change = np.square(np.diff(voxels[:, ::stride, ::stride].astype(np.float32), axis=0)).mean((1, 2))
    around = np.delete(sliding_window_view(change, 2 * SHORTEST - 1), SHORTEST - 1, 1).max(1)
    standing_out = change[SHORTEST - 1 : 1 - SHORTEST] / np.maximum(around, np.finfo(np.float32).tiny ** 0.5)
    return int(standing_out.argmax()) + SHORTEST if standing_out.max() > 1.3 else 0


def split_stacks(scan: Scan) -> list[slice]:
    """The slices of each stack. Without a header that tells, the joins are found in the image."""
    count = len(scan.voxels)
    length = scan.stack_slices or max(_usual_slices(scan.spacing_mm[0]), 1)
    join = -scan.stack_offset if scan.stack_slices else _clearest_join(scan.voxels)
    edges = sorted({0, count, *range(join % length, count, length)})
    return [slice(*pair) for pair in itertools.pairwise(edges)]
