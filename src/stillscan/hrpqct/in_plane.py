"""Rigid matching of two slices. A pose is (rows, columns, radians): a rotation about a centre, and then a shift.

The rotation takes the columns' axis towards the rows'. Lengths are in pixels.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

Pose = NDArray[np.float64]
Image = NDArray[np.float32]

MOST_ITERATIONS, SETTLED_PIXELS = 25, 0.003
MOST_POINTS = 20_000
DAMPING = 1e-3
"""Of the mean Hessian. It keeps a round bone from rotating, and a straight edge from sliding along itself."""


def placed(points: NDArray, pose: Pose, centre: NDArray) -> NDArray[np.float64]:
    """Where the pose puts points (2, ...) of rows and columns."""
    rows, columns = points[0] - centre[0], points[1] - centre[1]
    cos, sin = np.cos(pose[2]), np.sin(pose[2])
    return np.stack(
        [cos * rows + sin * columns + centre[0] + pose[0], cos * columns - sin * rows + centre[1] + pose[1]]
    )


def pulled_back(image: NDArray, pose: Pose, centre: NDArray, order: int = 1) -> NDArray:
    """At each pixel, the image's value at the place where the pose puts that pixel."""
    cos, sin = np.cos(pose[2]), np.sin(pose[2])
    offset = placed(np.zeros(2), pose, centre)
    return ndimage.affine_transform(image, [[cos, sin], [-sin, cos]], offset, order=order, mode="nearest")


def searched(fixed: Image, moving: Image, centre: NDArray, reach: int, angles: Iterable[float]) -> Pose:
    """The pose of the highest cross-correlation, among these angles and whole shifts of up to ``reach``."""
    shape = [fft.next_fast_len(length + reach, real=True) for length in fixed.shape]
    spectrum, shifts = fft.rfft2(moving, shape), np.arange(-reach, reach + 1)
    best, pose = -np.inf, np.zeros(3)
    for angle in angles:
        turned = pulled_back(fixed, np.array([0, 0, -angle]), centre)
        scores = fft.irfft2(spectrum * fft.rfft2(turned, shape).conj(), shape)[np.ix_(shifts, shifts)]
        if scores.max() > best:
            best, pose = scores.max(), np.r_[shifts[list(np.unravel_index(scores.argmax(), scores.shape))], angle]
    return pose


def fitted(fixed: Image, moving: Image, where: NDArray[np.bool_], centre: NDArray, start: Pose) -> tuple[Pose, float]:
    """Minimises Σ (moving(pose x) − a fixed(x) − b)² over ``where`` by Gauss-Newton. Also returns the correlation."""
    points = np.stack(where.nonzero())
    points = points[:, :: -(-points.shape[1] // MOST_POINTS)]
    wanted, layers, pose = fixed[tuple(points)], (moving, *np.gradient(moving)), start.astype(float)
    radius = max(float(np.sqrt(np.square(points.T - centre).sum(1).mean())), 1.0)
    wanted = wanted - wanted.mean()
    wanted /= np.linalg.norm(wanted) or 1
    for _ in range(MOST_ITERATIONS):
        at = placed(points, pose, centre)
        values, down, across = (ndimage.map_coordinates(layer, at, order=1, mode="nearest") for layer in layers)
        rows, columns = (at.T - centre - pose[:2]).T / radius
        jacobian = np.stack([down, across, down * columns - across * rows])
        values = values - values.mean()
        hessian = jacobian @ jacobian.T
        hessian += (DAMPING * np.trace(hessian) / 3 + 1e-12) * np.eye(3)
        step = np.linalg.solve(hessian, jacobian @ (wanted * (wanted @ values) - values))
        pose += step / (1, 1, radius)
        if abs(step).max() < SETTLED_PIXELS:
            break
    return pose, float(wanted @ values / (np.linalg.norm(values) or 1))
