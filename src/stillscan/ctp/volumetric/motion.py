"""The motion of all frames under a Gaussian prior that is learned from the series itself (empirical Bayes).

The fields are cubic B-splines whose coefficients are held as cosine waves, in which a stationary prior is diagonal. It
has one variance for each band of wavelengths and each axis. The strongest patterns in time, such as a breath, get
variances of their own, and the rest share theirs. So a still series gives no motion, in-plane motion gives none
through the slices, and featureless blood follows its borders as far as this patient's motion is smooth.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Device, Grid, separable
from stillscan.ctp.splines import Lattice
from stillscan.ctp.volumetric.evidence import Evidence
from stillscan.ctp.volumetric.settings import Settings
from stillscan.ctp.volumetric.subspace import leading_eigenvectors

BANDS = 14
BANDS_TO_NYQUIST = 12


class GroupMotion:
    """Fields from the frames' mean pose to each frame.

    Attributes:
        waves: (t, 3, *knots) in mm, with a mean of zero over the frames.
        spectra: (patterns + 1, 3, bands), the prior's variances in mm²; the last is that of all other patterns.
    """

    def __init__(self, frames: int, grid: Grid, settings: Settings, device: Device) -> None:
        self.settings, self.lattice = settings, Lattice.covering(grid, settings.knot_mm)
        knots = self.lattice.knots.shape
        self._cosines = [_cosines(n, device) for n in knots]
        frequency = Grid(knots, tuple(1 / n for n in knots)).points_mm(device).norm(dim=0)
        self._band = (frequency * BANDS_TO_NYQUIST).round().long().clamp(max=BANDS - 1)
        self._members = (self._band.flatten()[:, None] == torch.arange(BANDS, device=device)).float()
        spectrum = self._spectrum(settings.start_mm, settings.start_length_mm)
        self.spectra = spectrum.repeat(min(settings.modes, (frames - 1) // 3) + 1, 3, 1)
        self.waves = torch.zeros(frames, 3, *knots, device=device)
        signs = torch.randint(2, self.waves.shape, generator=torch.Generator().manual_seed(0))
        self._probe = (2.0 * signs - 1).to(device)
        self._probe -= self._probe.mean(0)
        self._echo = self._probe
        self._patterns = torch.zeros(len(self.spectra) - 1, frames, device=device)

    def start_from(self, field: Field) -> None:
        """Take a first estimate, and widen the prior to hold it."""
        waves = separable(
            self.lattice.fit(field, stiffness=self.settings.stiffness), [cosines.T for cosines in self._cosines]
        )
        self.waves = waves - waves.mean(0)
        self._find_patterns()
        self.spectra += (
            self.settings.inherit
            * self._by_band(self.waves, self.waves).clamp(min=0)
            / self._by_band(self._probe, self._probe).clamp(min=1)
        )

    def widen(self) -> None:
        """Allow fine motion again, of which a coarser stage may have seen nothing."""
        self.spectra = self.spectra.maximum(self._spectrum(self.settings.fine_mm, self.settings.fine_length_mm))

    def _spectrum(self, size_mm: float, length_mm: float) -> Tensor:
        """The variances (bands,) of coefficients with a Gaussian correlation of the given length."""
        per_mm = torch.arange(BANDS, device=self._band.device) * (torch.pi / BANDS_TO_NYQUIST / self.settings.knot_mm)
        spectrum = torch.exp(-0.5 * (per_mm * length_mm).square().clamp(max=20))
        return spectrum * size_mm**2 / spectrum[self._band].mean()

    def _find_patterns(self) -> None:
        if len(self._patterns):
            flat = self.waves.flatten(1)
            patterns = leading_eigenvectors((flat @ flat.T)[None], len(self._patterns))[1][0]
            self._patterns = functional.normalize(patterns - patterns.mean(1, keepdim=True), dim=1)

    def field(self, grid: Grid) -> Field:
        return Field(separable(self.waves, self._bases(grid)), grid)

    def update(self, evidence: Evidence, centres: Grid) -> None:
        """Take one Gauss-Newton step, and fit the prior to it by MacKay's rule."""
        bases = self._bases(centres)
        transposed = [basis.T for basis in bases]

        def to_waves(forces: Tensor) -> Tensor:
            return separable(forces.permute(2, 1, 0).contiguous().unflatten(2, centres.shape), transposed)

        def stiffness(waves: Tensor) -> Tensor:
            return to_waves(evidence.stiffness(separable(waves, bases).flatten(2).permute(2, 1, 0).contiguous()))

        self._find_patterns()
        deviation = self.spectra[..., self._band].sqrt()
        information = evidence.information().mean(2).T.unflatten(1, centres.shape)
        jacobi = 1 / (1 + deviation.square() * separable(information, [basis.square() for basis in transposed]))

        def solve(target: Tensor, start: Tensor, steps: int) -> Tensor:
            return _conjugate_gradients(
                lambda white: white + self._scale(stiffness(self._scale(white, deviation)), deviation),
                lambda residual: self._scale(residual, jacobi),
                target,
                start,
                steps,
            )

        target = self._scale(stiffness(self.waves) + to_waves(evidence.force), deviation)
        white = solve(target, self._scale(self.waves, 1 / deviation), self.settings.solver_steps)
        self.waves = self._scale(white, deviation)
        self._echo = solve(self._probe, self._echo, self.settings.probe_steps)
        determined = self._by_band(self._probe, self._probe - self._echo).clamp(min=0)
        ratio = (self._by_band(white, white) + self.settings.pseudo) / (determined + self.settings.pseudo)
        self.spectra = (self.spectra * ratio.clamp(self.settings.shrink, 20)).clamp(min=1e-8)

    def _bases(self, grid: Grid) -> list[Tensor]:
        splines = self.lattice.bases(grid, self.waves.device)
        return [spline @ cosines for spline, cosines in zip(splines, self._cosines, strict=True)]

    def _scale(self, waves: Tensor, factors: Tensor) -> Tensor:
        """Multiply each pattern in time, and the rest, by its factors. The mean over the frames is dropped."""
        flat, factors = (waves - waves.mean(0)).flatten(1), factors.flatten(1)
        extra = (self._patterns @ flat) * (factors[:-1] - factors[-1])
        return torch.addmm(flat * factors[-1], self._patterns.T, extra).view_as(waves)

    def _by_band(self, first: Tensor, second: Tensor) -> Tensor:
        """Sum products of waves into the shape of ``spectra``. The rest of the patterns treats y and x alike."""
        own = (self._patterns @ first.flatten(1)) * (self._patterns @ second.flatten(1))
        rest = (first * second).sum(0).flatten() - own.sum(0)
        sums = torch.cat([own, rest[None]]).unflatten(1, (3, -1)) @ self._members
        sums[-1, 1:] = sums[-1, 1:].mean(0)
        return sums


def _cosines(n: int, device: Device) -> Tensor:
    """The orthonormal cosine transform (samples, waves)."""
    index = torch.arange(n, device=device)
    return functional.normalize(torch.cos(torch.pi * (index[:, None] + 0.5) * index / n), dim=0)


def _conjugate_gradients(
    apply: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], target: Tensor, x: Tensor, steps: int
) -> Tensor:
    residual = target - apply(x)
    direction = precondition(residual)
    size = (residual * direction).sum()
    for _ in range(steps):
        image = apply(direction)
        length = size / ((direction * image).sum() + 1e-20)
        x, residual = x + length * direction, residual - length * image
        eased = precondition(residual)
        size, earlier = (residual * eased).sum(), size
        direction = eased + size / (earlier + 1e-20) * direction
    return x
