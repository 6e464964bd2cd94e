"""How well the frames of a series agree, whatever method aligned them."""

from __future__ import annotations

import torch
from torch import Tensor

CONTRAST_BLIND_HU = (-1000.0, 40.0)
"""Blood and wall are at least this bright before contrast, so within this window the bolus does not show."""

OUTLIER_RATIO = 3.0
OUTLIER_FLOOR_HU = 40.0
HOPELESS_HU = 120.0


def misfit_hu(series_hu: Tensor, counted: Tensor) -> Tensor:
    """Each frame's RMS distance (t,) from the median frame, blind to contrast, over its ``counted`` voxels."""
    outlines = series_hu.clamp(*CONTRAST_BLIND_HU).masked_fill_(~counted, torch.nan)
    return outlines.sub_(outlines.nanmedian(0).values).square_().nanmean((1, 2, 3)).sqrt()


def unaligned_frames(misfit: Tensor) -> list[int]:
    """Frames that fit far worse than the others, fit badly by any standard, or have no voxel left to compare."""
    limit = (OUTLIER_RATIO * misfit.nanmedian()).clamp(OUTLIER_FLOOR_HU, HOPELESS_HU)
    return (~(misfit <= limit)).nonzero()[:, 0].tolist()
