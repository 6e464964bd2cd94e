"""Checks on a scan that was read: what no reader can tell from the header alone."""

import numpy as np

from stillscan.errors import InputError
from stillscan.io.formats import SCANCO_FORMATS
from stillscan.io.limits import SPACING_RANGE_MM
from stillscan.io.scan import Scan

_SAMPLE_VOXELS = 30_000
_GOLDEN_RATIO = 0.6180339887498949
_PADDING_HU = -1500
_MOST_LABELS = 16


def _sample(voxels: np.ndarray) -> np.ndarray:
    if voxels.size <= _SAMPLE_VOXELS:
        return voxels.ravel()
    # Evenly spread, and never in step with the rows.
    chosen = (np.arange(_SAMPLE_VOXELS) * _GOLDEN_RATIO % 1 * voxels.size).astype(np.int64)
    return voxels[np.unravel_index(chosen, voxels.shape)]


def check_geometry(scan: Scan) -> None:
    """Refuses a grid that is not a rotated box of plausible voxels, and times that do not rise."""
    low, high = SPACING_RANGE_MM
    if not np.isfinite(scan.affine).all() or not all(low <= size <= high for size in scan.spacing_mm):
        sizes = " × ".join(f"{size:g}" for size in scan.spacing_mm[::-1])
        raise InputError(f"its position or voxel size ({sizes} mm) is not plausible: sizes run from {low} to {high} mm")
    axes = scan.affine[:3, :3] / scan.spacing_mm[::-1]
    shear = np.abs(axes.T @ axes - np.eye(3)).max()
    if shear > 2e-3:
        angle = np.degrees(np.arcsin(min(shear, 1.0)))
        raise InputError(f"its grid is sheared by {angle:.1f}° (gantry tilt): resample it to a rectangular grid first")
    if not np.isfinite([scan.units.slope, scan.units.intercept]).all() or scan.units.slope <= 0:
        raise InputError("the header is damaged: its rescaling needs a positive slope and a finite intercept")
    times = scan.times_s
    if times and (len(times) != len(scan.voxels) or not np.isfinite(times).all() or (np.diff(times) <= 0).any()):
        raise InputError(f"it has {len(scan.voxels)} frames, but not as many rising frame times")


def check_finite(scan: Scan) -> None:
    voxels = scan.voxels
    if voxels.dtype.kind == "f" and not all(np.isfinite(slab).all() for slab in voxels):
        raise InputError("it holds NaN or infinite values")


def check_grey_values(scan: Scan) -> None:
    """Refuses an image of one value, or of a few labels."""
    sample = _sample(scan.voxels)
    if sample.min() < sample.max() and (sample.min() < 0 or sample.max() > 255):
        return
    levels = np.unique(sample)
    for slab in scan.voxels:
        if len(levels) > _MOST_LABELS or (len(levels) > 1 and not np.isin(levels, np.arange(256)).all()):
            return
        levels = np.union1d(levels, slab)
    if len(levels) == 1:
        raise InputError(f"the image is empty: every voxel is {levels[0]:g}")
    if len(levels) <= _MOST_LABELS and np.isin(levels, np.arange(256)).all() and scan.format != "isq":
        raise InputError(f"it is a segmentation, with no grey values: it holds only {len(levels)} different values")


def check_units(scan: Scan) -> None:
    """Refuses values that cannot be in the scan's unit. Whatever needs true HU or densities calls this."""
    if scan.format in SCANCO_FORMATS:
        return
    hu = scan.units.to_hu(_sample(scan.voxels).astype(np.float64))
    measured = hu[hu > _PADDING_HU]
    low, quartile, median, high = np.percentile(measured if measured.size else hu, [0.1, 25, 50, 99.5])
    is_offset = scan.voxels.ndim == 4 and low >= -1 and median > 700  # HU + 1024, saved without its intercept
    spread = np.ptp(hu)
    if is_offset or quartile > 900 or high > 6500 or high < -500 or (spread <= 255 and low >= -1) or spread < 20:
        name = {"hu": "HU", "native": "Scanco's native units", "mgha": "mgHA/cm³"}[scan.units.name]
        remedy = "convert it to HU" if scan.voxels.ndim == 4 else "give the right unit with --units (hu, native, mgha)"
        lowest, highest = (scan.units.from_hu(value) for value in (hu.min(), hu.max()))
        where = f"{scan.source}: " if scan.source else ""
        raise InputError(f"{where}its values ({lowest:.4g} to {highest:.5g}) cannot be {name}: {remedy}")
