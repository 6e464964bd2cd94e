"""TIFF stacks: one file of many pages, or a folder with a file for each slice."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile

from stillscan.errors import InputError
from stillscan.io.limits import check_size
from stillscan.io.scan import Scan
from stillscan.io.units import Units

XTREMECT_II_MM = 0.0607
_MM = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "\\u00b5m": 1e-3, "micron": 1e-3, "microns": 1e-3, "inch": 25.4}
_PRINT_RESOLUTIONS = (1, 72, 96, 150, 300)


@contextmanager
def _open(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile logs a broken chain of pages and goes on with fewer slices. Here that is a refusal."""
    complaints = []

    def keep(record: logging.LogRecord) -> bool:
        complaints.append(record.levelno)
        return False

    tifffile.logger().addFilter(keep)
    try:
        with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(keep)
    if max(complaints, default=0) >= logging.ERROR:
        raise InputError("the file is damaged or truncated: some of its pages or tags cannot be read")


def _read_pages(tiff: tifffile.TiffFile) -> np.ndarray:
    first = tiff.pages.first
    if len(first.shape) != 2 or first.dtype is None or first.dtype.kind not in "iuf":
        raise InputError("it must hold grey values, not colours or bits")
    described = tiff.imagej_metadata or {}
    if sum(described.get(axis, 1) > 1 for axis in ("channels", "slices", "frames")) > 1:
        raise InputError("it is a hyperstack with several channels or frames: save it as NIfTI")
    check_size((len(tiff.pages), *first.shape), first.dtype.itemsize)
    if described.get("images", len(tiff.pages)) != len(tiff.pages):
        raise InputError("the file is truncated: it has fewer pages than it describes")
    voxels = np.empty((len(tiff.pages), *first.shape), first.dtype)
    for plane, page in zip(voxels, tiff.pages, strict=True):
        ends = np.add(page.dataoffsets, page.databytecounts)
        if page.shape != first.shape or ends.max() > tiff.filehandle.size or not all(page.databytecounts):
            raise InputError("the file is damaged or truncated: its pages are not all whole and of one size")
        tags = np.array([(tag.valueoffset, tag.valueoffset + tag.valuebytecount) for tag in page.aspage().tags])
        if ((page.dataoffsets < tags[:, 1:]) & (tags[:, :1] < ends)).any():
            raise InputError("the header is damaged: it places the voxels inside itself")
        plane[:] = page.asarray()
    return voxels


def _spacing_mm(tiff: tifffile.TiffFile) -> tuple[float, float, float] | None:
    if tiff.is_ome:
        pixels = tifffile.xml2dict(tiff.ome_metadata or "")["OME"]["Image"]["Pixels"]
        z, y, x = (
            pixels.get(f"PhysicalSize{axis}", 0) * _MM[pixels.get(f"PhysicalSize{axis}Unit", "µm")] for axis in "ZYX"
        )
        return (z or x, y, x) if x and y else None
    page, described = tiff.pages.first, tiff.imagej_metadata or {}
    unit = described.get("unit", {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit, "")).lower()
    across, down = page.resolution
    if unit not in _MM or (unit == "inch" and round(across, 1) in _PRINT_RESOLUTIONS):
        return None
    return _MM[unit] * described.get("spacing", 1 / across), _MM[unit] / down, _MM[unit] / across


def tiff_dimensions(path: Path) -> int:
    with _open(path) as tiff:
        return 3 if tiff.pages.is_multipage else 2


def read_tiff(path: Path) -> Scan:
    with _open(path) as tiff:
        voxels, spacing, described = _read_pages(tiff), _spacing_mm(tiff), tiff.imagej_metadata or {}
    # ImageJ keeps signed values as unsigned ones with a straight-line calibration.
    units = Units(slope=described["c1"], intercept=described["c0"]) if described.get("cf") == 0 else Units()
    notes = () if spacing else (f"The TIFF gives no voxel size, so XtremeCT II's {XTREMECT_II_MM} mm stands in.",)
    return Scan.from_array(voxels, spacing or (XTREMECT_II_MM,) * 3, units=units, notes=notes)


def write_tiff(scan: Scan, path: Path) -> None:
    """In ImageJ's layout, which has the voxel size but neither position nor direction."""
    z, y, x = scan.spacing_mm
    dtype = scan.voxels.dtype if scan.voxels.dtype.name in ("uint8", "uint16", "int16") else np.dtype(np.float32)
    tifffile.imwrite(
        path,
        (plane.astype(dtype) for plane in scan.voxels),
        shape=scan.voxels.shape,
        dtype=dtype,
        imagej=True,
        resolution=(1 / x, 1 / y),
        metadata={"axes": "ZYX", "spacing": z, "unit": "mm"},
    )
