"""The nine standard measures of one bone."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillscan.hrpqct.morphometry.compartments import Compartments
from stillscan.hrpqct.morphometry.morphology import Mask
from stillscan.hrpqct.morphometry.thickness import mean_spacing, mean_thickness

UNITS = {
    "Tt.BMD": "mgHA/cm³",
    "Ct.BMD": "mgHA/cm³",
    "Tb.BMD": "mgHA/cm³",
    "Ct.Th": "mm",
    "Tb.Th": "mm",
    "Tb.Sp": "mm",
    "Tb.N": "1/mm",
    "BV/TV": "fraction",
    "Ct.Po": "fraction",
}

SPECK_VOXELS = 70
"""The standard evaluation takes a loose piece of bone that is smaller than this for noise."""


def _without_specks(solid: Mask) -> Mask:
    """One speck in a marrow space would halve its largest sphere. In under four slices, the limit shrinks with them."""
    labels, _ = ndimage.label(solid)
    large = np.bincount(labels[solid], minlength=1) >= SPECK_VOXELS * min(1, len(solid) / 4)
    return large[labels]


def _mean(values: NDArray, mask: Mask) -> float:
    return float(values[mask].mean(dtype=np.float64)) if mask.any() else math.nan


def _trabecular_thickness(bone: Compartments, solid: Mask) -> float:
    """Leaves out the layer that lines the cortex: its blurred edge passes the lower threshold, but is no trabecula."""
    clear = bone.trabecular & ~ndimage.binary_dilation(bone.cortical)
    return mean_thickness(solid & ~bone.cortical, clear)


def bone_measures(bone: Compartments) -> dict[str, float]:
    """The measures in ``UNITS``. One that the bone does not have, such as Ct.Th without a cortex, is NaN."""
    scan, cortical, trabecular = bone.segmentation, bone.cortical, bone.trabecular
    solid = _without_specks(scan.mineral | cortical)
    with ThreadPoolExecutor(2) as pool:
        jobs = (
            pool.submit(mean_spacing, solid, trabecular, cortical),
            pool.submit(mean_thickness, ~solid, trabecular),
            pool.submit(_trabecular_thickness, bone, solid),
            pool.submit(mean_thickness, cortical, cortical),
        )
        spacing_mm, separation_mm, trabecula_mm, cortex_mm = (job.result() * scan.voxel_mm for job in jobs)
    return {
        "Tt.BMD": _mean(scan.density, bone.periosteal),
        "Ct.BMD": _mean(scan.density, cortical),
        "Tb.BMD": _mean(scan.density, trabecular),
        "Ct.Th": cortex_mm,
        "Tb.Th": trabecula_mm,
        "Tb.Sp": separation_mm,
        "Tb.N": 1 / spacing_mm,
        "BV/TV": _mean(scan.mineral, trabecular),
        "Ct.Po": 1 - _mean(scan.dense, cortical),
    }
