"""The price of movement, which keeps a fitted path calm.

A price takes the velocities (steps, 4), in pixels a scan and with a turn counted as the shift that would change the
image as much, and how much dearer a turn is than that shift. It returns each step's quadratic form (steps, 4, 4).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Price = Callable[[NDArray[np.float64], float], NDArray[np.float64]]


def even_price(velocities: NDArray[np.float64], turn_price: float) -> NDArray[np.float64]:
    """For the search: the square of the speed, or above 10 pixels a scan the speed itself, which spares steps.

    A lift makes no move within the slice cheaper.
    """
    squares = velocities**2
    in_plane = squares[:, [0, 1, 3]].sum(1)
    speeds = np.stack([in_plane, in_plane, squares.sum(1), in_plane], 1)
    return 4e-4 / np.sqrt(speeds[:, None] + 10**2) * np.diag([1, 1, 1, turn_price])


def adapted_price(velocities: NDArray[np.float64], turn_price: float) -> NDArray[np.float64]:
    """For the finish: movement is cheap at the moments when, and in the directions in which, the path moves already.

    A limb that rests between two moves is held still, which the prior alone cannot do, since it hardly sees slow
    motion. A limb that turns as it shifts goes on turning while the shift runs along the rays and cannot be seen.
    """
    squares = np.square(velocities).sum(1)
    usual = 0.2 + np.sqrt(np.median(squares))
    activity = ((squares + ndimage.gaussian_filter1d(squares, len(squares) / 60)) / 2 + usual**2) ** 0.9
    directions = (velocities.T / activity) @ velocities
    spread = 1.6 * directions / (np.trace(directions) or 1) + 0.2 * np.diag([1, 1, 1 / 3, 0.25 / turn_price])
    return 1.9e-3 * np.linalg.inv(spread) / activity[:, None, None]
