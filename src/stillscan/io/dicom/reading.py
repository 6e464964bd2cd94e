"""Reads DICOM files as one volume or one dynamic series."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from stillscan.errors import InputError
from stillscan.io.dicom.arrangement import arrange
from stillscan.io.dicom.pixels import read_pixels
from stillscan.io.dicom.planes import PixelData, Plane, read_planes
from stillscan.io.limits import MAX_DICOM_FILES, check_size
from stillscan.io.refusal import refusing
from stillscan.io.scan import Scan
from stillscan.io.units import Units

_THREADS = 4


def _planes(files: Sequence[Path]) -> list[Plane]:
    if len(files) > MAX_DICOM_FILES:
        raise InputError(f"it holds {len(files):,} files, and the limit is {MAX_DICOM_FILES:,}")
    planes: list[Plane] = []
    for file in files:
        with refusing(file):
            planes += read_planes(file)
    return planes


def _fill(voxels: np.ndarray, planes: Sequence[Plane], rescale: bool) -> bool:
    """Decodes plane i into ``voxels[i]``, and tells whether every value fitted its type."""
    by_file = defaultdict(list)
    for target, plane in zip(voxels, planes, strict=True):
        by_file[plane.pixels].append((target, plane))

    def load(pixels: PixelData) -> bool:
        with refusing(pixels.path):
            stored = read_pixels(pixels)
        for target, plane in by_file[pixels]:
            values = stored[plane.index]
            if not rescale:
                target[:] = values
            elif voxels.dtype.kind == "f":
                target[:] = values * plane.slope + plane.intercept
            elif int(values.min()) + plane.intercept >= -(2**15) and int(values.max()) + plane.intercept < 2**15:
                np.add(values.astype(np.int16, copy=False), np.int64(plane.intercept).astype(np.int16), out=target)
            else:
                return False
        return True

    pool = ThreadPoolExecutor(_THREADS)
    try:
        return all(pool.map(load, by_file))
    finally:
        pool.shutdown(cancel_futures=True)


def _voxels(planes: Sequence[Plane], shape: tuple[int, ...]) -> tuple[np.ndarray, Units]:
    """Rescaled int16 where that is exact. Else the stored values if one rescaling serves all, or else float32."""
    first = planes[0]
    if all(plane.slope == 1 and plane.intercept.is_integer() for plane in planes):
        check_size(shape, 2)
        voxels = np.empty(shape, np.int16)
        if _fill(voxels.reshape(-1, *shape[-2:]), planes, rescale=True):
            return voxels, Units()
    shared = len({(plane.slope, plane.intercept, plane.pixels.dtype) for plane in planes}) == 1
    dtype = np.dtype(first.pixels.dtype if shared else np.float32)
    check_size(shape, dtype.itemsize)
    voxels = np.empty(shape, dtype)
    _fill(voxels.reshape(-1, *shape[-2:]), planes, rescale=not shared)
    return voxels, Units(slope=first.slope, intercept=first.intercept) if shared else Units()


def read_dicom(files: Sequence[Path]) -> Scan:
    arranged = arrange(_planes(files))
    planes = [plane for frame in arranged.planes for plane in frame]
    frames, slices = len(arranged.planes), len(arranged.planes[0])
    voxels, units = _voxels(planes, (frames,) * (frames > 1) + (slices, *planes[0].pixels.shape[1:]))
    return Scan(voxels, arranged.affine, arranged.times_s, units, header={"dicom": arranged}, notes=arranged.notes)


def are_frames_of_one_study(folders: Sequence[Sequence[Path]]) -> bool:
    """Whether folders of DICOM files hold one volume each of one study, as when each frame is a series of its own."""
    try:
        studies = {plane.study for files in folders for plane in _planes(files[:1])}
        if len(studies) != 1:
            return False
        stacks = ([plane.position for plane in _planes(files)] for files in folders)
        return all(len(set(positions)) == len(positions) for positions in stacks)
    except InputError:
        return False
