"""Scores one result against its reference: image quality, the cortical mask, and the bone measures."""

from __future__ import annotations

import math

import numpy as np
import torch

from stillscan.errors import InputError
from stillscan.hrpqct.image_quality import SMALLEST_SLICE, image_quality
from stillscan.hrpqct.morphometry.compartments import Compartments, find_compartments
from stillscan.hrpqct.morphometry.indices import bone_measures
from stillscan.hrpqct.morphometry.morphology import Mask, box_around, depth
from stillscan.io.scan import Scan

AIR_HU, RANGE_HU = -1000.0, 4000.0
QUALITY = ("psnr_db", "ssim", "vif")
OVERLAP = ("dice", "jaccard", "hausdorff_mm")


def mask_overlap(found: Mask, truth: Mask, voxel_mm: float) -> dict[str, float]:
    """Dice, Jaccard and the Hausdorff distance. A figure that an empty mask leaves undefined is NaN."""
    union = found | truth
    either, both = np.count_nonzero(union), np.count_nonzero(found & truth)
    if not either:
        return dict.fromkeys(OVERLAP, math.nan)
    box = box_around(union)
    found, truth = found[box], truth[box]
    pairs = ((found, truth), (truth, found))
    farthest = max(float(depth(~a)[b].max()) for a, b in pairs) if found.any() and truth.any() else math.nan
    return {"dice": 2 * both / (either + both), "jaccard": both / either, "hausdorff_mm": farthest * voxel_mm}


class Reference:
    """A scan that results are scored against. Image quality is scored in the box around its largest bone."""

    def __init__(self, scan: Scan, device: torch.device, *, measures: bool) -> None:
        self.scan, self.device = scan, device
        bone = find_compartments(scan)
        self.box = bone.segmentation.box
        if min(bone.periosteal.shape[1:]) < SMALLEST_SLICE:
            raise InputError(f"its bone spans fewer than {SMALLEST_SLICE} pixels, which VIF needs")
        self.cortex = bone.whole("cortical", scan.voxels.shape)
        self.measures = bone_measures(bone) if measures else {}

    def score(self, result: Scan) -> dict[str, float]:
        """``QUALITY``, ``OVERLAP``, each measure, and each measure of the reference as ``reference <measure>``."""
        scores = image_quality(self._grey(result), self._grey(self.scan), RANGE_HU)
        if not self.measures:
            return scores
        bone = find_compartments(result)
        return {**scores, **self._overlap(bone), **bone_measures(bone), **self._named_measures()}

    def _overlap(self, bone: Compartments) -> dict[str, float]:
        return mask_overlap(bone.whole("cortical", self.cortex.shape), self.cortex, bone.segmentation.voxel_mm)

    def _named_measures(self) -> dict[str, float]:
        return {f"reference {name}": value for name, value in self.measures.items()}

    def _grey(self, scan: Scan) -> torch.Tensor:
        stored = torch.from_numpy(scan.voxels[self.box].astype(np.float32)).to(self.device)
        return scan.units.to_hu(stored) - AIR_HU
