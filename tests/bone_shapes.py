"""Analytic bones in mgHA/cm³: a tube, with or without parallel plates inside."""

import numpy as np

from stillscan.io.scan import Scan
from stillscan.io.units import Units

VOXEL_MM = 0.0607


def radius(shape, centre=None):
    rows, columns = np.indices(shape[1:]) - np.reshape(centre or (np.array(shape[1:]) - 1) / 2, (2, 1, 1))
    return np.broadcast_to(np.hypot(rows, columns), shape)


def tube(shape=(8, 140, 140), outer=60, wall=12, plate=4, period=14, centre=None, across=2):
    """Lengths are in voxels, and the plates lie ``across`` an axis. The thresholds fall on the true surfaces."""
    distance = radius(shape, centre)
    plates = ((np.indices(shape, sparse=True)[across] + 9) % period < plate) & (distance <= outer - wall)
    return 900.0 * ((distance <= outer) & (distance > outer - wall)) + 700.0 * plates


def as_scan(density, noise=15.0):
    """A scan in HU."""
    noisy = density + np.random.default_rng(0).normal(0, noise, density.shape)
    return Scan.from_array(Units("mgha").to_hu(noisy).round().astype(np.int16), (VOXEL_MM,) * 3)
