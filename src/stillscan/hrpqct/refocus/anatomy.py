"""What a stack holds, from its voxels alone and in any linear unit: soft tissue, bones, and what stays still.

All of it is found in the means of small squares of a few slices (n, y, x), which hold little noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]
Image = NDArray[np.float32]

DENSEST_MM2, PEAK_MM2 = 12.0, 1.0
"""Dense bone is the level that the first area of a slice exceeds, away from metal. Metal is sought in the second."""

BONE_TO_METAL = 0.4
"""Dense bone reaches no more than this share of an implant's contrast."""

METAL_TO_NOISE = 60.0
"""No bone lies so many times the noise of a cell above the darkest of a scan."""

FLAT = 0.2
"""Air, soft tissue and calibration rods vary by less than this share of the image's span within 2 mm."""

BONE = 0.16
"""The share of dense bone's contrast from which the smoothed image counts as bone."""

METAL = 1.8
"""The share of that contrast which no bone and no calibration rod reaches."""

SMALLEST_BODY_MM2, MOST_BODIES = 12.0, 3
"""Smaller bones, and any beyond the largest few, move with their nearest neighbour."""


@dataclass(frozen=True)
class Levels:
    """Grey values in the stack's unit. ``air`` is None if the stack shows none."""

    air: float | None
    tissue: float
    contrast: float


def _blurred(means: Image, sigma_cells: float) -> Image:
    return ndimage.gaussian_filter(means, (0, sigma_cells, sigma_cells), truncate=2.5)


def _filled(mask: Mask) -> Mask:
    """The mask (…, y, x) with each slice's holes filled."""
    within_slices = np.zeros((3, 3, 3), bool)
    within_slices[1] = ndimage.generate_binary_structure(2, 1)
    outside = ndimage.label(
        np.pad(~mask.reshape(-1, *mask.shape[-2:]), ((0, 0), (1, 1), (1, 1)), constant_values=True), within_slices
    )[0]
    return (outside != outside[:, :1, :1])[:, 1:-1, 1:-1].reshape(mask.shape)


def distance_mm(mask: Mask, cell_mm: float) -> NDArray[np.float64]:
    """Each cell's distance from the mask (y, x)."""
    return ndimage.distance_transform_edt(~mask, cell_mm) if mask.any() else np.full(mask.shape, np.inf)


def cell_noise(means: Image) -> float:
    """The usual difference between neighbouring cells, outside any padding."""
    steps = abs(np.diff(means))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _dense_level(means: Image, floor: float, cell_mm: float) -> float:
    def level(values: Image, area_mm2: float = DENSEST_MM2) -> float:
        rank = min(round(area_mm2 / cell_mm**2), values[0].size // 20) + 1
        return float(np.quantile(np.partition(values.reshape(len(values), -1), -rank)[:, -rank], 0.6)) - floor

    def solid(values: Image, least: float) -> bool:
        """Whether what is so dense holds no marrow, in a cavity or between trabeculae."""
        outline = _filled(ndimage.maximum_filter(values, (1, 3, 3)) > floor + least)
        inside = values[ndimage.minimum_filter(outline, (1, 5, 5))]
        return (inside < floor + least).sum() <= 0.03 * len(inside)

    peak, noise = level(means, PEAK_MM2), cell_noise(means)
    if peak > METAL_TO_NOISE * noise and solid(means, peak / 2):  # an implant, if a bone lies around it
        width = 2 * round(1 / cell_mm) + 1
        rest = np.where(ndimage.maximum_filter(means, (1, width, width)) > floor + peak / 2, floor, means)
        if 12 * noise < level(rest) < BONE_TO_METAL * peak and not solid(rest, 0.4 * level(rest)):
            return floor + level(rest)
    return floor + level(means)


def find_levels(means: Image, measured: Mask, cell_mm: float) -> Levels:
    """Soft tissue is the brighter of the two levels at which an image is flat, and air the darker."""
    smooth = _blurred(np.where(measured, means, np.median(means[measured])), 0.5 / cell_mm)
    floor = float(np.quantile(smooth[measured], 0.01))
    means = np.where(measured, means, floor)
    span = _dense_level(means, floor, cell_mm) - floor
    width = (1, *[2 * round(0.8 / cell_mm) + 1] * 2)
    varying = ndimage.maximum_filter(means, width) - ndimage.minimum_filter(means, width)
    soft = measured & (smooth < floor + 0.7 * span)
    is_flat = soft & (varying <= max(FLAT * span, np.quantile(varying[soft], 0.15) if soft.any() else 0))
    above_air = smooth > floor + 0.22 * span
    flat, upper = smooth[is_flat], above_air[is_flat]
    if min(upper.sum(), 4 * (~upper).sum()) * cell_mm**2 > 15 * len(means):
        objects = ndimage.label(above_air)[0]
        limb = objects == objects.flat[smooth.argmax()]  # a cast is flat too, but air parts it from the bone
        own = is_flat & limb if (is_flat & limb).any() else is_flat & above_air
        air, tissue = float(np.median(flat[~upper])), float(np.median(smooth[own]))
        if tissue - air > 0.18 * span:
            return Levels(air, tissue, floor + span - tissue)
    tissue = float(np.median(flat)) if len(flat) else floor
    return Levels(None, tissue, floor + span - tissue)


def bone_share(relative: Image, cell_mm: float) -> NDArray[np.float64]:
    """The share of slices in which each cell lies in a bone. Soft tissue is 0 in the image, and dense bone 1."""
    width = (1, *[2 * round(0.25 / cell_mm) + 1] * 2)
    return ndimage.grey_opening(_filled(_blurred(relative, 0.3 / cell_mm) > BONE), width).mean(0)


def find_still(relative: Image, air: float | None, cell_mm: float) -> Mask:
    """What does not move with the limb (y, x): a cast, calibration rods, and whatever lies apart from it in the air."""
    mean = _blurred(relative.mean(0, keepdims=True), 0.25 / cell_mm)[0]
    parts, count = ndimage.label(mean > BONE)
    reach = round(1.5 / cell_mm)
    bones, foreign = np.zeros(mean.shape, bool), np.zeros(mean.shape, bool)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        around = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in box)
        part, values = parts[around] == number, mean[around]
        if part.sum() * cell_mm**2 < 2:
            continue
        apart_mm = distance_mm(part, cell_mm)
        beside = values[(apart_mm > 0.5) & (apart_mm < 1.5)]
        in_air = air is not None and len(beside) > 0 and (beside < 0.6 * air).mean() > 0.4
        core = relative[(slice(None), *around)][:, distance_mm(~_filled(part), cell_mm) > 0.7]
        uniform = core.size > 0 and np.ptp(np.quantile(core, [0.03, 0.97])) < 0.1 + 0.2 * np.median(core)
        rod = uniform and np.median(core) < METAL
        (foreign if in_air or rod else bones)[around] |= part
    if not bones.any() or not count:
        return np.zeros(mean.shape, bool)
    still = distance_mm(foreign, cell_mm) < 0.8
    if air is not None:
        objects = ndimage.label((mean > 0.7 * air) & ~still)[0]
        still |= distance_mm((objects > 0) & ~np.isin(objects, objects[bones]), cell_mm) < 0.5
    return still & (distance_mm(_filled(bones), cell_mm) > 0.5)


def label_bodies(share: NDArray[np.float64], cell_mm: float) -> NDArray[np.int32]:
    """For each cell (y, x), the nearest bone that may move on its own, counted from 0 for the largest."""
    cores, count = ndimage.label(distance_mm(~_filled(share > 0.5 * share.max()), cell_mm) > 1.0)
    if count < 2:
        return np.zeros(share.shape, np.int32)

    def nearest(labels: NDArray[np.int32]) -> NDArray[np.int32]:
        return labels[tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))]

    areas_mm2 = np.bincount(nearest(cores).ravel(), share.ravel()) * cell_mm**2
    kept = [
        n for rank, n in enumerate(np.argsort(-areas_mm2)[:MOST_BODIES]) if not rank or areas_mm2[n] > SMALLEST_BODY_MM2
    ]
    ranks = np.zeros(count + 1, np.int32)
    ranks[kept] = np.arange(1, len(kept) + 1)
    return nearest(ranks[cores]) - 1
