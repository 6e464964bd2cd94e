"""Parallel projection and filtered back-projection through the Fourier slice theorem.

Both directions are one FFT, one sparse product and another FFT. Slices lie along the *last* axis, so that each
weight of the sparse product serves all of them at once, and pairs of real slices share one complex transform.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy import fft, sparse
from torch import Tensor
from torch.nn import functional

OVERSAMPLING = 1.5
TAPS = 4


def _kernel(distance: Tensor) -> Tensor:
    """The 'exponential of a semicircle' gridding kernel (Barnett, Magland and af Klinteberg, 2019)."""
    beta = 0.97 * math.pi * TAPS * (1 - 0.5 / OVERSAMPLING)
    return (beta * ((1 - (2 * distance / TAPS) ** 2).clamp_min(0).sqrt() - 1)).exp()


def _taper(size: int, grid: int) -> Tensor:
    """What interpolating the spectrum with the kernel does to each pixel of one axis."""
    distance = (torch.arange(64) + 0.5) * TAPS / 64 - TAPS / 2
    place = (torch.arange(size) - size // 2) / grid
    return torch.cos(2 * math.pi * place[:, None] * distance) @ _kernel(distance) * TAPS / 64


def _taps(frequency: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """Bins and weights along one axis. The alternating sign moves the origin to the middle of the padded image."""
    place = frequency.reshape(-1, 1) * grid
    bins = place.floor().int() + torch.arange(1 - TAPS // 2, 1 + TAPS // 2, dtype=torch.int32, device=place.device)
    return bins % grid, _kernel(place - bins) * (1 - 2 * (bins & 1))


def _even_fft_size(size: float) -> int:
    return 2 * int(fft.next_fast_len(math.ceil(size / 2), real=True))


def _paired(slices: Tensor) -> Tensor:
    if slices.shape[-1] % 2:
        slices = functional.pad(slices, (0, 1))
    return torch.view_as_complex(slices.contiguous().unflatten(-1, (-1, 2)))


def _unpaired(pairs: Tensor) -> Tensor:
    return torch.view_as_real(pairs.contiguous()).flatten(-2)


class Projector:
    """Turns images (rows, columns, slices) into sinograms (views, cells, slices) and back.

    View k looks along the direction k·180°/views from +x (columns) towards +y (rows). Cells are one pixel wide and
    count along that direction turned by another 90°. Both are centred on the middle of the image.

    A ``gain`` is a real filter over (views, cells) or (cells,), at the frequencies in ``frequency``.
    """

    def __init__(self, shape: tuple[int, int], views: int, device: torch.device) -> None:
        self.shape, self.views, self.device = shape, views, device
        self.cells = _even_fft_size(math.hypot(*shape) + 4)
        self.grid = (_even_fft_size(OVERSAMPLING * shape[0]), _even_fft_size(OVERSAMPLING * shape[1]))
        self.angle_rad = torch.arange(views, device=device) * (math.pi / views)
        self.frequency = torch.fft.fftfreq(self.cells, device=device)
        along = self.angle_rad.cos()[:, None] * self.frequency, -self.angle_rad.sin()[:, None] * self.frequency
        (rows, row_weights), (columns, column_weights) = map(_taps, along, self.grid)
        self._bins = (rows[:, :, None] * self.grid[1] + columns[:, None]).flatten(1)
        self._weights = (row_weights[:, :, None] * column_weights[:, None]).flatten(1)
        row_taper, column_taper = map(_taper, shape, self.grid)
        self._untaper = (1 / (row_taper[:, None, None] * column_taper[:, None])).to(device)
        top, left = (grid // 2 - size // 2 for size, grid in zip(shape, self.grid, strict=True))
        self._window = np.s_[top : top + shape[0], left : left + shape[1]]
        half_pixels = sum(f * (0.0 if size % 2 else 0.5) for f, size in zip(along, shape, strict=True))
        cycles = (self.frequency.double() * (self.cells - 1) / 2 % 1).float() + half_pixels
        self._centring = torch.polar((self.frequency > -0.5).float().expand_as(cycles), -2 * math.pi * cycles)

    @cached_property
    def ramp(self) -> Tensor:
        """The ramp filter as sampled in space (Ram-Lak), which unlike |frequency| keeps an image's mean."""
        offset = (self.frequency * self.cells).round()
        kernel = torch.where(offset % 2 == 1, -1 / (math.pi * offset) ** 2, 0.25 * (offset == 0))
        return torch.fft.fft(kernel).real

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        """The gridding matrix by columns: rays, where each column starts, and weights."""
        starts = np.arange(0, self._bins.numel() + 1, TAPS**2, dtype=np.int32)
        entries = (self._weights.flatten().cpu().numpy(), self._bins.flatten().cpu().numpy(), starts)
        matrix = sparse.csr_array(entries, shape=(len(self._bins), math.prod(self.grid))).tocsc()
        rays, columns, weights = (
            torch.from_numpy(a).to(self.device) for a in (matrix.indices, matrix.indptr, matrix.data)
        )
        return rays, columns[:-1], weights

    def project(self, images: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        count = images.shape[-1]
        padded = images.new_zeros(*self.grid, count + count % 2)
        torch.mul(images, self._untaper, out=padded[self._window][..., :count])
        spectrum = _unpaired(torch.fft.fft2(_paired(padded), dim=(0, 1))).flatten(0, 1)
        lines = functional.embedding_bag(self._bins, spectrum, mode="sum", per_sample_weights=self._weights)
        lines = _paired(lines.unflatten(0, (self.views, self.cells))).mul_((self._centring * gain)[..., None])
        return _unpaired(torch.fft.ifft(lines, dim=1))[..., :count]

    def reconstruct(self, sinograms: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        """Filtered back-projection. Its lowest frequencies are approximate, so apply it to a *change* of sinogram."""
        scale = self._centring.conj() * (gain * self.ramp * math.pi / (self.views * self.cells))
        lines = _unpaired(torch.fft.fft(_paired(sinograms), dim=1).mul_(scale[..., None])).flatten(0, 1)
        rays, starts, weights = self._transposed
        spectrum = functional.embedding_bag(rays, lines, starts, mode="sum", per_sample_weights=weights)
        padded = torch.fft.ifft2(_paired(spectrum.unflatten(0, self.grid)), dim=(0, 1), norm="forward")
        return _unpaired(padded[self._window])[..., : sinograms.shape[-1]].mul_(self._untaper)


@lru_cache(maxsize=12)
def projector_for(shape: tuple[int, int], device: torch.device, views: int | None = None) -> Projector:
    """A shared projector, by default with views enough for 0.45 cycles a pixel throughout the image."""
    return Projector(shape, views or 2 * math.ceil(0.45 * math.pi * max(shape) / 2), device)
