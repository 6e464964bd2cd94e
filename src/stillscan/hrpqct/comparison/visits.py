"""Registers one bone's scans, and measures each on its own grid in the region that they share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from stillscan.errors import InputError
from stillscan.hrpqct.comparison.common import common_extent
from stillscan.hrpqct.comparison.pyramid import Pyramid, box_to_lps
from stillscan.hrpqct.comparison.registration import as_matrix, register
from stillscan.hrpqct.morphometry.choices import Choices
from stillscan.hrpqct.morphometry.compartments import Compartments, recontoured
from stillscan.hrpqct.morphometry.examining import examine
from stillscan.hrpqct.morphometry.extent import Extent
from stillscan.io.scan import FLIP_XY, Scan

FEWEST_SLICES = 8
MOST_BONES_TRIED = 3

NOTICED_GAIN, LARGEST_GAIN, FEWEST_CORE_VOXELS = 0.005, 0.15, 1000
"""The contours' threshold follows a change of the cortex's density between these shares."""


@dataclass(frozen=True)
class Visit:
    """One scan's bone. ``scan`` keeps its grid and header only, and ``transform`` takes the baseline's points to it."""

    scan: Scan
    bone: Compartments
    facts: dict[str, Any]
    transform: sitk.Transform = field(default_factory=sitk.VersorRigid3DTransform)

    @classmethod
    def read(cls, path: Path, choices: Choices) -> Visit:
        scan, bone, facts = examine(path, choices)
        if len(bone.periosteal) < FEWEST_SLICES:
            raise InputError(f"its bone spans {len(bone.periosteal)} slices, and registration needs {FEWEST_SLICES}")
        return cls(replace(scan, voxels=np.broadcast_to(np.int16(0), scan.voxels.shape)), bone, facts)

    @property
    def to_lps(self) -> NDArray[np.float64]:
        return box_to_lps(self.scan.affine, self.bone)

    def pyramid(self) -> Pyramid:
        return Pyramid.of(self.bone, self.to_lps)

    def shared_with(self, visits: Sequence[Visit]) -> Extent:
        to_baseline = np.linalg.solve(as_matrix(self.transform), self.to_lps)
        matrices = (np.linalg.solve(FLIP_XY @ each.scan.affine, as_matrix(each.transform)) for each in visits)
        shapes = (each.scan.voxels.shape for each in visits)
        return common_extent(
            self.bone.periosteal.shape, zip((each @ to_baseline for each in matrices), shapes, strict=True)
        )


def _gain(visit: Visit, baseline: Visit, transform: sitk.Transform) -> float:
    """The median density in the core of the baseline's cortex, in the later scan over that in the baseline.

    Under a fixed threshold, a cortex that loses mineral seems to grow thinner, and leaves its edge to the trabeculae.
    """
    every = max(1, len(baseline.bone.cortical) // 16)
    core = np.argwhere(ndimage.minimum_filter(baseline.bone.cortical[::every], (1, 5, 5))).T * [[every], [1], [1]]
    matrix = np.linalg.solve(visit.to_lps, as_matrix(transform) @ baseline.to_lps)
    there = (matrix[:3, :3] @ core[::-1] + matrix[:3, 3:])[::-1]
    after = ndimage.map_coordinates(visit.bone.segmentation.density, there, order=0, cval=np.nan)
    if visit.bone.cells is None or (seen := np.isfinite(after)).sum() < FEWEST_CORE_VOXELS:
        return 1.0
    change = float(np.median(after[seen]) / np.median(baseline.bone.segmentation.density[tuple(core[:, seen])])) - 1
    return 1 + float(np.clip(change, -LARGEST_GAIN, LARGEST_GAIN)) * (abs(change) > NOTICED_GAIN)


def _registered(visit: Visit, baseline: Visit, fixed: Pyramid) -> Visit:
    transform, correlation = register(fixed, visit.pyramid())
    own, first = (np.array(each.to_lps[:3, 2]) / each.scan.spacing_mm[0] for each in (visit, baseline))
    rotation = Rotation.from_matrix(as_matrix(transform)[:3, :3])
    gain = _gain(visit, baseline, transform)
    facts = {
        "contour_gain": round(gain, 4),
        "correlation": round(correlation, 3),
        "rotation_deg": round(float(rotation.as_rotvec(degrees=True) @ first), 2),
        "tilt_deg": round(float(np.degrees(np.arccos(min(abs(rotation.apply(first) @ own), 1)))), 2),
    }
    bone = visit.bone if gain == 1 else recontoured(visit.bone, gain)
    return replace(visit, bone=bone, transform=transform, facts=visit.facts | facts)


def registered(path: Path, choices: Choices, baseline: Visit, fixed: Pyramid) -> Visit:
    """A later scan. Of its bones, the one that registers with the baseline's counts, whatever its size."""
    visit = Visit.read(path, choices)
    sizes_mm = [each.bone.segmentation.voxel_mm for each in (visit, baseline)]
    if max(sizes_mm) > 1.03 * min(sizes_mm):
        raise InputError(
            "its voxels measure {:.4g} mm and the baseline's {:.4g} mm: such measures differ without any change of "
            "the bone".format(*sizes_mm)
        )
    try:
        return _registered(visit, baseline, fixed)
    except InputError:
        for rank in sorted(set(range(1, min(visit.bone.bones, MOST_BONES_TRIED) + 1)) - {visit.bone.rank or 1}):
            with suppress(InputError):
                return _registered(Visit.read(path, replace(choices, bone=rank)), baseline, fixed)
        raise
