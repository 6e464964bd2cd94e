"""What each voxel holds, and where rays from within a chamber cross its wall. Places are (x, y, z) in LPS and mm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from stillscan.ctp.kinetics.first_pass import Array

UNSEEN, LEFT, RIGHT, MUSCLE, OTHER = range(5)
MUSCLE_HU = (-60.0, 90.0)
"""Around unenhanced muscle: halfway to fat, and below calcium."""
STEP_MM, REACH_MM = 0.75, 85.0
THINNEST_WALL_MM, THICKEST_WALL_MM = 4.5, 24.0


def directions(count: int) -> Array:
    """Unit vectors (count, 3) spread evenly over the sphere, on a Fibonacci lattice."""
    height, azimuth = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(azimuth), ring * np.sin(azimuth), height])


@dataclass(frozen=True)
class Crossings:
    """For each ray: the distances to the wall's inner and outer border, NaN where it meets none."""

    inner_mm: Array
    outer_mm: Array
    is_seen: NDArray[np.bool_]

    @property
    def walled_share(self) -> float:
        """Of the rays that stay in the scan until they leave the chamber."""
        return float(np.isfinite(self.inner_mm).sum() / max(self.is_seen.sum(), 1))


@dataclass(frozen=True, eq=False)
class Tissues:
    """``kinds`` (z, y, x) holds ``UNSEEN`` to ``OTHER``. ``lps`` (4, 4) takes a voxel (x, y, z) to its place."""

    kinds: NDArray[np.uint8]
    lps: Array

    @classmethod
    def of(cls, parts: Mapping[str, NDArray[np.float32]], muscle_hu: float, lps: Array) -> Tissues:
        """From the fit's shares of blood and its baseline. Flow plays no part, so a defect is wall like any other."""
        left, right, above_hu = parts["left"], parts["right"], parts["baseline_hu"] - muscle_hu
        is_muscle, is_blood = (above_hu > MUSCLE_HU[0]) & (above_hu < MUSCLE_HU[1]), left + right > 0.5
        tests = [np.isnan(left), is_blood & (left >= right), is_blood, is_muscle]
        return cls(np.select(tests, [UNSEEN, LEFT, RIGHT, MUSCLE], OTHER).astype(np.uint8), lps)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.lps)

    def places(self, mask: NDArray[np.bool_]) -> Array:
        return apply_affine(self.lps, np.argwhere(mask)[:, ::-1])

    def indices(self, places_mm: Array) -> Array:
        """The fractional (z, y, x) indices (3, ...) of places (..., 3)."""
        return np.moveaxis(apply_affine(self._inverse, places_mm), -1, 0)[::-1]

    def at(self, places_mm: Array) -> NDArray[np.uint8]:
        index = np.rint(self.indices(places_mm)).astype(int)
        inside = np.all([(at >= 0) & (at < size) for at, size in zip(index, self.kinds.shape, strict=True)], 0)
        return self.kinds.ravel()[np.ravel_multi_index(tuple(index), self.kinds.shape, mode="clip")] * inside

    def cross(self, centre_mm: Array, rays: Array) -> Crossings:
        """The wall is the muscle between a ray's last blood on the left and the first thing beyond the ventricle.

        So a papillary muscle with blood behind it is passed. Muscle that runs on, into the liver or out of the scan,
        has an inner border only.
        """
        steps = np.arange(round(REACH_MM / STEP_MM))
        kinds = self.at(centre_mm + rays[:, None] * (STEP_MM * steps)[:, None])
        is_muscle = kinds == MUSCLE
        is_behind_wall = (kinds == RIGHT) & (is_muscle.cumsum(1) > 0)
        beyond = (kinds == OTHER) | (kinds == UNSEEN) | is_behind_wall | (steps == steps[-1])
        end = beyond.argmax(1)
        start = np.where(~is_muscle & (steps < end[:, None]), steps + 1, 0).max(1)
        thickness_mm, is_cut = (end - start) * STEP_MM, kinds[np.arange(len(rays)), end] == UNSEEN
        is_wall = (thickness_mm >= THINNEST_WALL_MM) & (start > 0)
        is_closed = is_wall & ~is_cut & (thickness_mm <= THICKEST_WALL_MM)
        inner, outer = np.where(is_wall, start - 0.5, np.nan), np.where(is_closed, end - 0.5, np.nan)
        return Crossings(inner * STEP_MM, outer * STEP_MM, is_wall | ~is_cut)
