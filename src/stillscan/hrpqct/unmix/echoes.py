"""Finds the moved views and the limb's pose from the echo that they leave in the sinogram."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import interpolate, ndimage, optimize
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.projection import projector_for
from stillscan.hrpqct.simulator.protocols import PaperProtocol

VIEWS, BLOCKS = 720, 36
"""Directions over 180°, and the blocks of them that the first search steps through."""

LARGEST_SHIFT_PX = 32


@dataclass(frozen=True)
class Wedge:
    """The first moved view's direction, and the pose during the moved views, with its shift as x + iy."""

    first_deg: float
    angle_deg: float
    shift_px: complex

    def reversed(self) -> Wedge:
        """The opposite pose, which leaves the same echo."""
        turned_back = self.shift_px * np.exp(-1j * math.radians(self.angle_deg))
        return replace(self, angle_deg=-self.angle_deg, shift_px=-turned_back)


def _texture(images: Tensor) -> Tensor:
    """Fine detail at an even strength, so that a few strong edges do not drown the rest."""

    def mean(values: Tensor, size: int) -> Tensor:
        return functional.avg_pool2d(values, size, 1, size // 2, count_include_pad=False)

    detail = images - mean(images, 5)
    strength = mean(detail.square(), 9)
    return detail / (strength + strength.mean()).sqrt()


class Echoes:
    """How each view of some slices (z, y, x) correlates with the view at each lag, by frequency across the rays."""

    def __init__(self, images: Tensor, protocol: PaperProtocol) -> None:
        projector = projector_for(tuple(images.shape[1:]), images.device, VIEWS)
        sinograms = projector.project(_texture(images).permute(1, 2, 0)).cpu().numpy()
        frequency = np.fft.rfftfreq(projector.cells)
        band = (frequency > 0.04) & (frequency < 0.42)
        circle = np.fft.rfft(np.concatenate([sinograms, sinograms[:, ::-1]]), axis=1)[:, band].astype(np.complex64)
        self.frequency, self.length = frequency[band], round(2 * protocol.moved_share * VIEWS)
        self.power = (abs(circle) ** 2).mean(2)
        circle /= np.sqrt(ndimage.uniform_filter(self.power, (41, 11), mode=("wrap", "nearest")))[..., None]
        low, high = np.broadcast_to(protocol.angle_deg, 2) * VIEWS / 180
        self.lags = np.arange(math.floor(low) - 3, math.ceil(high) + 4)
        products = np.stack([(circle * np.roll(circle, lag, 0).conj())[:VIEWS].mean(2) for lag in self.lags])
        # At small lags any view resembles its neighbour, in all directions alike.
        products -= np.median(products.real.reshape(len(self.lags), 18, -1, band.sum()).mean(2), 1, keepdims=True)
        self.products = np.concatenate([products, products.conj()], 1)

    def search(self) -> tuple[Wedge, float]:
        """The strongest echo on a coarse grid, and by how many standard deviations it stands out."""
        across = np.arange(-LARGEST_SHIFT_PX, LARGEST_SHIFT_PX, 0.5)
        along = np.arange(-LARGEST_SHIFT_PX, LARGEST_SHIFT_PX + 1, 2.0)
        blocks = self.products.reshape(len(self.lags), 2 * BLOCKS, -1, len(self.frequency)).mean(2)
        echo = (blocks @ np.exp(2j * np.pi * np.outer(self.frequency, across))).real.astype(np.float32)
        count = self.length * BLOCKS // VIEWS
        sines = np.sin((np.arange(count) - (count - 1) / 2) * np.pi / BLOCKS)
        scores = np.zeros((len(along), len(self.lags), BLOCKS, len(across)), np.float32)
        for (index, shift), block in product(enumerate(along), range(count)):
            scores[index] += np.roll(echo[:, block : block + BLOCKS], round(2 * shift * sines[block]), -1)
        spread = scores.std((0, 2, 3), keepdims=True)
        scores /= np.maximum(spread, np.median(spread))
        best = np.unravel_index(scores.argmax(), scores.shape)
        shift_px = (along[best[0]] + 1j * across[best[3]]) * np.exp(1j * np.pi * (best[2] + count / 2) / BLOCKS)
        return Wedge(best[2] * 180 / BLOCKS, self.lags[best[1]] * 180 / VIEWS, shift_px), float(scores[best])

    def with_best_pose(self, wedge: Wedge) -> Wedge:
        """Climb to the top of the echo."""
        views = round(wedge.first_deg % 180 * VIEWS / 180) + np.arange(self.length)
        at_angle = interpolate.CubicSpline(self.lags * 180 / VIEWS, self.products[:, views], extrapolate=False)

        def weakness(pose: np.ndarray) -> float:
            across = (complex(*pose[1:]) * np.exp(-1j * np.pi * views / VIEWS)).imag
            echo = np.nan_to_num(at_angle(pose[0])) * np.exp(2j * np.pi * np.outer(across, self.frequency))
            return -echo.real.mean()

        start = np.array([wedge.angle_deg, wedge.shift_px.real, wedge.shift_px.imag])
        options = {"initial_simplex": start + np.eye(4, 3) * [0.15, 0.5, 0.5], "xatol": 0.005}
        best = optimize.minimize(weakness, start, method="Nelder-Mead", options=options).x
        return replace(wedge, angle_deg=best[0], shift_px=complex(*best[1:]))

    def with_best_start(self, wedge: Wedge) -> tuple[Wedge, float]:
        """Move the wedge to where fine detail drops at both its edges. Also returns that drop, as a logarithm."""
        level = np.log(self.power[:, self.frequency > 0.15]).mean(1)
        reach = self.length // 6
        ramp = np.linspace(1, 0, reach, endpoint=False)
        rise = ndimage.correlate1d(level, np.r_[-ramp[::-1], ramp] / ramp.sum(), mode="wrap")
        starts = round(wedge.first_deg * VIEWS / 180) + np.arange(-2 * reach, 2 * reach + 1)
        drops = (rise.take(starts + self.length, mode="wrap") - rise.take(starts, mode="wrap")) / 2
        return replace(wedge, first_deg=(starts[drops.argmax()] - 0.5) * 180 / VIEWS % 180), float(drops.max())
