"""Voxels to and from a stream, a slice at a time, so that no second copy of a scan is made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillscan.errors import InputError
from stillscan.io.limits import check_size


def read_voxels(stream: Any, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Reads a C-ordered array from the stream's position, into this machine's byte order."""
    if dtype.kind not in "iuf":
        raise InputError(f"its voxels are of type {dtype}, and grey values are needed")
    check_size(shape, dtype.itemsize)
    voxels = np.empty(shape, dtype)
    for plane in voxels.reshape(-1, shape[-2] * shape[-1]):
        if stream.readinto(plane.view(np.uint8)) != plane.nbytes:
            raise InputError("the file is truncated: it ends before its last voxel")
    return voxels if dtype.isnative else voxels.byteswap(inplace=True).view(dtype.newbyteorder())


def write_voxels(stream: Any, voxels: np.ndarray) -> None:
    """Writes an array in C order, little-endian."""
    for index in np.ndindex(voxels.shape[:-2]):
        stream.write(voxels[index].astype(voxels.dtype.newbyteorder("<"), copy=False).tobytes())
