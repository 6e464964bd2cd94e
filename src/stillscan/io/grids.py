"""Puts a mask on a scan's grid without interpolation."""

import numpy as np

from stillscan.errors import InputError
from stillscan.io.limits import describe_shape
from stillscan.io.scan import Scan

_TOLERANCE_VOXELS = 0.25


def onto_grid(mask: Scan, scan: Scan) -> np.ndarray:
    """The mask's voxels at the scan's (z, y, x) positions, with zero where the mask does not reach."""
    shape = np.array(scan.voxels.shape[-3:][::-1])
    values = mask.voxels.T
    exact = np.linalg.solve(scan.affine, mask.affine)[:3]
    steps = np.rint(exact).astype(int)
    drift = np.abs(exact - steps) @ [*values.shape, 1]
    if drift.max() > _TOLERANCE_VOXELS or not np.array_equal(steps[:, :3] @ steps[:, :3].T, np.eye(3)):
        raise InputError(
            f"the mask ({describe_shape(mask.voxels.shape)}) is not on the grid of the scan "
            f"({describe_shape(scan.voxels.shape[-3:])}): their voxel sizes, directions or positions differ"
        )
    values = values.transpose(np.abs(steps[:, :3]).argmax(axis=1))
    flipped = steps[:, :3].sum(axis=1) < 0
    values = np.flip(values, tuple(np.flatnonzero(flipped).tolist()))
    origin = steps[:, 3] - flipped * (np.array(values.shape) - 1)
    start, stop = origin.clip(0, shape), (origin + values.shape).clip(0, shape)
    placed = np.zeros(shape[::-1], values.dtype)
    if (stop > start).all():
        placed.T[tuple(map(slice, start, stop))] = values[tuple(map(slice, start - origin, stop - origin))]
    return placed
