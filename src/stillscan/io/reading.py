"""Reads any supported file or folder as a bone scan, a perfusion series or a mask."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillscan.errors import InputError
from stillscan.io.checks import check_finite, check_geometry, check_grey_values, check_units
from stillscan.io.formats import SCANCO_FORMATS, format_of
from stillscan.io.limits import describe_shape
from stillscan.io.scan import Scan
from stillscan.io.units import Units


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong in reading ``path`` into one line that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    except EOFError as error:
        raise InputError(f"{path}: the file is truncated") from error
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it") from error
    except Exception as error:
        # A parser's own message may quote the header, and so the patient's name.
        cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({type(error).__name__})"
        raise InputError(f"{path}: {cause}") from error


def dimensions(path: Path) -> int:
    """2 for a TIFF slice, 3 for a volume and 4 for a series, from the file's header alone."""
    from stillscan.io.nifti import nifti_dimensions

    with refusing(path):
        return nifti_dimensions(path)


def _read(path: Path) -> Scan:
    from stillscan.io.nifti import read_nifti

    path.stat()
    kind = format_of(path)
    if kind not in ("nii", "nii.gz"):
        raise InputError("it is not in a supported format")
    scan = replace(read_nifti(path), format=kind, source=path)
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
        scan = _read(path)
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
    from stillscan.io.grids import onto_grid

    path = Path(path)
    with refusing(path):
        mask = _read(path)
        if mask.voxels.ndim == 4:
            raise InputError("a mask must be one volume, not a series")
        labels = onto_grid(mask, like)
        if not labels.any():
            raise InputError("the mask marks no voxel of the scan")
        return labels
