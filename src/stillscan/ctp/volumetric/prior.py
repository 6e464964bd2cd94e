"""A Gaussian prior on the motion of all frames, which is learned from the series itself (empirical Bayes).

Motion is held as cosine waves (t, 3, z, y, x), in which a stationary prior is diagonal. The prior has one variance for
each axis and band of wavelengths. The strongest pattern in time, such as a breath, gets variances of its own, and all
other patterns share theirs. So a still series gives no motion, in-plane motion gives none through the slices, and
featureless blood follows its borders as far as this patient's motion is smooth.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.grid import Device, Grid
from stillscan.ctp.volumetric.subspace import leading_eigenvectors

BANDS, BANDS_TO_NYQUIST = 14, 12
BROAD_MM, BROAD_LENGTH_MM = 2.0, 45.0
FINE_MM, FINE_LENGTH_MM = 0.7, 14.0
"""The size and correlation length of the motion that is expected before any is seen: a broad and a fine part."""

FRAMES_FOR_A_PATTERN = 4


class MotionPrior:
    """The prior for waves on a lattice of ``knots``. The mean over the frames is zero under it.

    Attributes:
        spectra: (2, 3, bands), the variances in mm² of the main pattern and of each other one.
        pattern: (t,), the main pattern, of unit length; zero in a series too short to have one.
    """

    def __init__(self, frames: int, knots: Grid, device: Device) -> None:
        frequency = Grid(knots.shape, tuple(1 / n for n in knots.shape)).points_mm(device).norm(dim=0)
        bands = torch.arange(BANDS, device=device)
        self._band = (frequency * BANDS_TO_NYQUIST).round().long().clamp(max=BANDS - 1)
        self._members = (self._band.flatten()[:, None] == bands).float()
        self._radians_per_mm = bands * (torch.pi / BANDS_TO_NYQUIST / knots.spacing_mm[0])
        self.spectra = self._spectrum(BROAD_MM, BROAD_LENGTH_MM).repeat(2, 3, 1)
        self.pattern = torch.zeros(frames, device=device)

    def deviations(self) -> Tensor:
        """The standard deviation (2, 3, z, y, x) of each wave."""
        return self.spectra[..., self._band].sqrt()

    def scale(self, waves: Tensor, factors: Tensor) -> Tensor:
        """Multiply the main pattern and the others by factors shaped like ``deviations``, and drop the mean."""
        flat, (main, others) = (waves - waves.mean(0)).flatten(1), factors.flatten(1)
        return torch.addr(flat * others, self.pattern, (self.pattern @ flat) * (main - others)).view_as(waves)

    def find_pattern(self, waves: Tensor) -> None:
        if len(waves) >= FRAMES_FOR_A_PATTERN:
            flat = waves.flatten(1)
            pattern = leading_eigenvectors((flat @ flat.T)[None], 1)[1].flatten()
            self.pattern = functional.normalize(pattern - pattern.mean(), dim=0)

    def admit(self, waves: Tensor, probe: Tensor) -> None:
        """Add the variances of a first estimate. ``probe`` holds random signs."""
        self.find_pattern(waves)
        self.spectra += self._by_band(waves, waves).clamp(min=0) / self._by_band(probe, probe).clamp(min=1)

    def widen(self) -> None:
        """Allow fine motion again, of which a coarser stage may have seen nothing."""
        self.spectra = self.spectra.maximum(self._spectrum(FINE_MM, FINE_LENGTH_MM))

    def learn(self, white: Tensor, probe: Tensor, echo: Tensor) -> None:
        """MacKay's rule: a band's variance becomes its energy over the number of its waves that the data determine.

        Args:
            white: the estimate over its prior deviations.
            probe, echo: random signs, and the posterior covariance of ``white`` times them. Their product estimates
                that covariance's trace (Hutchinson), which is the number of waves left undetermined.
        """
        determined = self._by_band(probe, probe - echo).clamp(min=0)
        ratio = (self._by_band(white, white) + 1) / (determined + 1)
        self.spectra = (self.spectra * ratio.clamp(1 / 20, 20)).clamp(min=1e-8)

    def _spectrum(self, size_mm: float, length_mm: float) -> Tensor:
        spectrum = torch.exp(-0.5 * (self._radians_per_mm * length_mm).square().clamp(max=20))
        return spectrum * size_mm**2 / spectrum[self._band].mean()

    def _by_band(self, first: Tensor, second: Tensor) -> Tensor:
        """Sum products of waves into the shape of ``spectra``. The other patterns treat y and x alike."""
        main = (self.pattern @ first.flatten(1)) * (self.pattern @ second.flatten(1))
        others = (first * second).sum(0).flatten() - main
        sums = torch.stack([main, others]).unflatten(1, (3, -1)) @ self._members
        sums[1, 1:] = sums[1, 1:].mean(0)
        return sums
