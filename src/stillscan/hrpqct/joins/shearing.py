"""Rotates and shifts slices by three shears in the Fourier domain (Unser et al., 1995).

Each shear changes only phases, so the sharpness and the noise of a slice stay as they are.
"""

from __future__ import annotations

import math
from itertools import count

import numpy as np
import torch
from scipy import fft

from stillscan.hrpqct.padding import find_padding, level_beside
from stillscan.hrpqct.poses import Poses
from stillscan.io.scan import as_stored

RIM = 12
"""Pixels of mirrored image that keep one side's ringing from reaching the other."""


class Shears:
    """Puts back slices (y, x) whose content lies in ``pose``, of which the part within the slices counts."""

    def __init__(self, pose: Poses, shape: tuple[int, ...], pixel_mm: float) -> None:
        pose = pose.about((0, 0, 0))
        angle, (x, y, _) = math.radians(pose.angle_deg[0]), pose.shift_mm[0] / pixel_mm
        self.rim = RIM + math.ceil(max(abs(x), abs(y)) + abs(angle) * max(shape) / 2)
        # An odd length has no Nyquist term, whose phase could not be changed.
        lengths = [next(n for n in count((side + 2 * self.rim) | 1, 2) if fft.next_fast_len(n) == n) for side in shape]
        self.widths = [(self.rim, length - side - self.rim) for length, side in zip(lengths, shape, strict=True)]
        rows, columns = (np.arange(n) - self.rim - (side - 1) / 2 for n, side in zip(lengths, shape, strict=True))
        slant, down, across = -math.tan(angle / 2), fft.rfftfreq(lengths[0]), fft.rfftfreq(lengths[1])
        phases = (
            np.outer(slant * (rows - y) + x, across),
            np.outer(down, math.sin(angle) * columns + y),
            np.outer(slant * rows, across),
        )
        self.factors = [np.exp(2j * np.pi * phase).astype(np.complex64) for phase in phases]

        rows, columns = rows[self.rim :][: shape[0], None], columns[self.rim :][: shape[1]]
        cos, sin = math.cos(angle), math.sin(angle)
        source = np.stack([sin * columns + cos * rows + y - rows[0], cos * columns - sin * rows + x - columns[0]])
        nearest = np.rint(source).astype(np.int32)
        self.nearest = tuple(index.clip(0, side - 1) for index, side in zip(nearest, shape, strict=True))
        self.unseen = (nearest != self.nearest).any(0)

    def __call__(self, plane: np.ndarray) -> np.ndarray:
        """In the slice's own type. Padding stays constant, and so is the strip that comes from outside the slice."""
        values = plane.astype(np.float32)
        fill = float(np.median(np.r_[values[[0, -1]].ravel(), values[:, [0, -1]].ravel()]))
        padding = find_padding(torch.from_numpy(values), below=float(values.mean()))
        if padding.any():
            fill = float(np.median(values[padding.numpy()]))
            padding &= torch.from_numpy(values == fill)
            beside = level_beside(torch.from_numpy(values), padding)
            values[padding.numpy()] = beside if math.isfinite(beside) else fill
        values = np.pad(values, self.widths, "symmetric")
        for axis, factor in zip((1, 0, 1), self.factors, strict=True):
            values = fft.irfft(fft.rfft(values, axis=axis) * factor, values.shape[axis], axis)
        values = values[self.rim :, self.rim :][: len(plane), : plane.shape[1]]
        return as_stored(np.where(self.unseen | padding.numpy()[self.nearest], fill, values), plane.dtype)
