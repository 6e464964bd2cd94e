"""Mean thickness and mean spacing of a structure, by largest spheres. Lengths are in voxels, which must be cubes."""

from __future__ import annotations

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stillscan.hrpqct.morphometry.extent import Extent
from stillscan.hrpqct.morphometry.morphology import Mask, depth
from stillscan.hrpqct.morphometry.spheres import Spheres, largest_spheres, neighbours

STEP_BIAS = 0.28
"""How far a digital rod's steps stop a sphere short of its true surface. It is alike for rods of 3 to 14 voxels."""


def mean_thickness(phase: Mask, region: Mask, extent: Extent | None = None) -> float:
    """The mean diameter of the largest sphere in ``phase`` that holds a voxel of ``region``. NaN if there is none."""
    if not phase.any():
        return math.nan
    spheres, held = largest_spheres(phase, region, extent)
    return float(np.average(_fitted_diameters(spheres, phase), weights=held)) if held.size else math.nan


def spacing(phase: Mask, region: Mask, wall: Mask, extent: Extent | None = None) -> tuple[float, float]:
    """The mean diameter and its SD, of the largest spheres between the mid-axes of ``phase`` and the ``wall``."""
    axes = _mid_axes(phase, ~wall)
    if not (axes & region).any():
        return math.nan, math.nan
    spheres, held = largest_spheres(~(axes | wall), region, extent)
    diameters = np.repeat(2.0 * spheres.radii, held).astype(float)
    return (float(diameters.mean()), float(diameters.std())) if held.size else (math.nan, math.nan)


def _mid_axes(phase: Mask, region: Mask) -> Mask:
    """The middle surfaces of the plates and the middle lines of the rods in ``region``, one voxel thick."""
    axes = np.zeros(phase.shape, bool)
    if phase.all():
        return axes
    height = ndimage.gaussian_filter(depth(phase), 0.8, radius=1, mode="nearest")
    for voxels, here, before, after in neighbours(height, phase & region):
        across = (before + after).argmin(0)[None]
        low, high = (np.take_along_axis(side, across, 0)[0] for side in (before, after))
        # Beside a rod's axis the height peaks across one direction, but still climbs along another.
        crest = (here > low) & (here >= high) & (abs(after - before).max(0) < abs(high - low) + 0.4)
        axes.reshape(-1)[voxels[crest]] = True
    return axes


def _fitted_diameters(spheres: Spheres, phase: Mask) -> NDArray[np.float32]:
    """Fits each sphere to the structure's surface, letting its centre move within its voxel.

    The surface lies half a voxel short of the nearest outside voxel on a flat plate, but almost at it on a rod. No
    constant suits both, and a trabecula is only four voxels thick. So the clearance is probed all round each sphere
    in the blurred mask, whose profile across a surface is close to a sine.
    """
    beneath = ndimage.gaussian_filter(phase, 0.8, radius=1, mode="nearest", output=np.float32)
    for plane in beneath:
        plane[:] = 0.915 * np.arcsin((2 * plane - 1).clip(-1, 1))
    directions, probed = _directions(72), spheres.radii - 0.25
    points = spheres.centres.T[:, None] + directions.T[..., None] * probed
    surface = (probed + ndimage.map_coordinates(beneath, points, order=1, mode="nearest")).clip(0)
    moves = np.array(list(product(np.linspace(-0.5, 0.5, 5), repeat=3)), np.float32)
    room = [(surface - (directions @ move)[:, None]).min(0) - 0.1 * move @ move for move in moves]
    best = moves[np.argmax(room, 0)]
    clearances = np.linalg.norm(surface[..., None] * directions[:, None] - best, axis=-1)
    fitted = clearances.min(0) + STEP_BIAS * _roundness(clearances, directions)
    # The blur erases what is one voxel thick, and the probes of a large sphere can miss a small obstacle.
    return np.clip(2 * fitted, 2 * spheres.reaches - 1, 2 * spheres.radii + 0.3)


def _roundness(clearances: NDArray[np.float32], directions: NDArray[np.float32]) -> NDArray[np.float32]:
    """0 for a sphere that touches the surface at two poles, as in a plate, and 1 for one that touches all round."""
    radii, height = clearances.min(0).clip(0.5), abs(directions[:-6, :1])
    seen, plate, rod = (
        np.exp((radii - distances) / 0.6).mean(0)
        for distances in (clearances, radii / height, radii / np.sqrt(1 - height**2))
    )
    return (2.4 * (seen - plate) / (rod - plate) - 1.15).clip(0, 1.2)


def _directions(count: int) -> NDArray[np.float32]:
    """Unit vectors (count + 6, 3): an even spiral, and the axes."""
    height = (2 * np.arange(count) + 1) / count - 1
    azimuth, ring = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    spiral = np.stack([height, ring * np.sin(azimuth), ring * np.cos(azimuth)], 1)
    return np.vstack([spiral, np.eye(3), -np.eye(3)], dtype=np.float32)
