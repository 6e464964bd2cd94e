"""Reads any supported file or folder as a bone scan, a perfusion series or a mask."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillscan.errors import InputError
from stillscan.io.checks import check_finite, check_geometry, check_grey_values, check_units
from stillscan.io.formats import SCANCO_FORMATS, dicom_files, format_of, handler, image_files, is_dicom
from stillscan.io.grids import onto_grid
from stillscan.io.limits import describe_shape
from stillscan.io.parts import read_parts
from stillscan.io.refusal import refusing
from stillscan.io.scan import Scan
from stillscan.io.units import Units

_FORMATS = "AIM, ISQ, NIfTI, MHA, NRRD, TIFF or DICOM"


def _read_file(path: Path) -> Scan:
    with refusing(path):
        if not path.stat().st_size or not path.is_file():
            raise InputError("the file is empty")
        kind = "dicom" if is_dicom(path) else format_of(path)
        if kind is None:
            raise InputError(f"it is not in a supported format ({_FORMATS})")
        return replace(handler(kind, "read")([path] if kind == "dicom" else path), format=kind, source=path)


def _read_folder(folder: Path, series: bool) -> Scan:
    files, dicom = image_files(folder), dicom_files(folder)
    if dicom or not files:
        if not (dicom := dicom or dicom_files(folder, nested=True)):
            raise InputError(f"the folder holds no scan in a supported format ({_FORMATS})")
        return replace(handler("dicom", "read")(dicom), format="dicom", source=folder)
    if len(files) == 1:
        return _read_file(files[0])
    if any(handler(format_of(file), "dimensions")(file) != (3 if series else 2) for file in files):
        raise InputError(f"the folder holds {len(files)} separate scans, and one is needed")
    return replace(read_parts(files, _read_file, frames=series), source=folder)


def _read(path: Path, series: bool = False) -> Scan:
    with warnings.catch_warnings(action="ignore"):  # a parser's warnings quote the header
        scan = _read_folder(path, series) if path.is_dir() else _read_file(path)
        check_geometry(scan)
        check_finite(scan)
    return scan


def read_bone(path: str | Path, units: str | None = None) -> Scan:
    """Reads one volume of grey values as stored. ``units`` names the unit of a format that carries none."""
    path = Path(path)
    with refusing(path):
        scan = _read(path)
        if scan.voxels.ndim == 4:
            raise InputError(f"it holds {len(scan.voxels)} frames, and one volume is needed")
        check_grey_values(scan)
        if units is None or units == scan.units.name:
            return scan
        if scan.format in SCANCO_FORMATS:
            return replace(scan, notes=(*scan.notes, f"The file states its own unit, so '{units}' was not applied."))
        return replace(scan, units=replace(scan.units, name=units))


def read_series(path: str | Path) -> Scan:
    """Reads a dynamic series in HU: int16 where that is exact, and float32 otherwise."""
    path = Path(path)
    with refusing(path):
        scan = _read(path, series=True)
        if scan.voxels.ndim == 3:
            raise InputError(f"it holds one frame only ({describe_shape(scan.voxels.shape)}), and a series is needed")
        check_grey_values(scan)
        check_units(scan)
        notes = scan.notes if scan.times_s else (*scan.notes, "The input gives no frame times.")
        return replace(scan, voxels=_in_hu(scan), units=Units(), notes=notes)


def _in_hu(scan: Scan) -> np.ndarray:
    voxels, (gain, offset) = scan.voxels, scan.units.hu_map
    if (gain, offset) == (1, 0) and voxels.dtype in (np.int16, np.float32):
        return voxels
    extremes = scan.units.to_hu(np.array([voxels.min(), voxels.max()], float))
    whole = voxels.dtype.kind != "f" and gain.is_integer() and offset.is_integer() and abs(extremes).max() < 2**15
    hu = np.empty(voxels.shape, np.int16 if whole else np.float32)
    for index, frame in enumerate(voxels):
        hu[index] = scan.units.to_hu(frame.astype(np.float64))
    return hu


def read_labels(path: str | Path, like: Scan) -> np.ndarray:
    """Reads a mask or label image as (z, y, x) on the grid of ``like``.

    Its axes may be flipped or swapped and it may be cropped otherwise, but its voxels must coincide with the scan's.
    """
    path = Path(path)
    with refusing(path):
        mask = _read(path)
        if mask.voxels.ndim == 4:
            raise InputError("a mask must be one volume, not a series")
        labels = onto_grid(mask, like)
        if not labels.any():
            raise InputError("the mask marks no voxel of the scan")
        return labels
