"""The motion of all frames as cubic B-splines, fitted to the patches' evidence by Gauss-Newton steps."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Grid, separable
from stillscan.ctp.splines import Lattice
from stillscan.ctp.volumetric.evidence import Evidence
from stillscan.ctp.volumetric.prior import MotionPrior
from stillscan.ctp.volumetric.settings import Settings


class GroupMotion:
    """Fields from the frames' mean pose to each frame, beginning with ``start``, whose grid spans the scan.

    Attributes:
        waves: (t, 3, *knots) in mm, the cosine transform of the splines' coefficients.
    """

    def __init__(self, start: Field, settings: Settings) -> None:
        device = start.shift_mm.device
        self._steps, self._lattice = settings.solver_steps, Lattice.covering(start.grid, settings.knot_mm)
        self._cosines = [_cosines(n, device) for n in self._lattice.knots.shape]
        waves = separable(self._lattice.fit(start, stiffness=0.1), [cosines.T for cosines in self._cosines])
        self.waves = waves - waves.mean(0)
        signs = 2.0 * torch.randint(2, waves.shape, generator=torch.Generator().manual_seed(0)).to(device) - 1
        self._probe = self._echo = signs - signs.mean(0)
        self.prior = MotionPrior(len(waves), self._lattice.knots, device)
        self.prior.admit(self.waves, self._probe)

    def field(self, grid: Grid) -> Field:
        return Field(separable(self.waves, self._bases(grid)), grid)

    def update(self, evidence: Evidence, centres: Grid) -> None:
        """Take one step with evidence gathered at the present motion, and fit the prior to the result."""
        bases = self._bases(centres)
        transposed = [basis.T for basis in bases]

        def to_waves(forces: Tensor) -> Tensor:
            return separable(forces.permute(2, 1, 0).contiguous().unflatten(2, centres.shape), transposed)

        def stiffness(waves: Tensor) -> Tensor:
            return to_waves(evidence.stiffness(separable(waves, bases).flatten(2).permute(2, 1, 0).contiguous()))

        self.prior.find_pattern(self.waves)
        scale, deviations = self.prior.scale, self.prior.deviations()
        information = evidence.information().mean(2).T.unflatten(1, centres.shape)
        jacobi = 1 / (1 + deviations.square() * separable(information, [basis.square() for basis in transposed]))

        def solve(target: Tensor, start: Tensor, steps: int) -> Tensor:
            """The unknowns are waves over their prior deviations, for which the prior's precision is the identity."""
            return _conjugate_gradients(
                lambda white: white + scale(stiffness(scale(white, deviations)), deviations),
                lambda residual: scale(residual, jacobi),
                target,
                start,
                steps,
            )

        target = scale(stiffness(self.waves) + to_waves(evidence.force), deviations)
        white = solve(target, scale(self.waves, 1 / deviations), self._steps)
        self.waves = scale(white, deviations)
        self._echo = solve(self._probe, self._echo, self._steps // 2)
        self.prior.learn(white, self._probe, self._echo)

    def _bases(self, grid: Grid) -> list[Tensor]:
        splines = self._lattice.bases(grid, self.waves.device)
        return [spline @ cosines for spline, cosines in zip(splines, self._cosines, strict=True)]


def _cosines(n: int, device: torch.device) -> Tensor:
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
