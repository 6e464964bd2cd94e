"""The loss that the prior learns from."""

from __future__ import annotations

import math
from functools import cache

import torch
from torch import Tensor, nn

DIRECTIONS = 24


@cache
def _spectral_tools(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A window of unit mean square, each frequency's radius, and the direction (one-hot) that it belongs to."""
    edge = torch.sin((torch.arange(size, device=device) + 0.5) * math.pi / size).mul(2).clamp(max=1)
    window = edge[:, None] * edge
    fy, fx = torch.fft.fftfreq(size, device=device)[:, None], torch.fft.rfftfreq(size, device=device)
    direction = ((torch.atan2(fy, fx) / math.pi + 0.5) * DIRECTIONS).long().clamp(0, DIRECTIONS - 1)
    return window / window.square().mean().sqrt(), fy.hypot(fx), nn.functional.one_hot(direction.flatten()).float()


def motion_like(errors: Tensor, slices: Tensor) -> Tensor:
    """The mean square of the part of each error (n, y, x) that a shift or a lift of some directions would explain."""
    window, radius, directions = _spectral_tools(errors.shape[-1], errors.device)
    with torch.autocast(errors.device.type, enabled=False):
        planes = torch.stack([slices[:, 1] - slices[:, 1].mean((1, 2), keepdim=True), slices[:, 2] - slices[:, 0]])
        middle, by_slice = torch.fft.rfft2(planes * window, norm="forward")
        causes = torch.stack([middle * (1j * radius), by_slice])
        match = (causes.conj() * torch.fft.rfft2(errors * window, norm="forward")).real.flatten(2) @ directions
        return 2 * (match.square() / (causes.abs().square().flatten(2) @ directions + 1e-9)).sum((0, 2))


def prior_loss(network: nn.Module, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    """The logarithm of each patch's error, so that the last fraction of a pixel counts as much as the first pixels.

    Error that looks like motion counts threefold: it misleads the fit, while the rest averages out.
    """
    slices, artefact = batch
    errors = torch.stack([network(slices) - artefact, artefact])
    plain, misleading = (
        errors.square().mean((2, 3)),
        motion_like(errors.flatten(0, 1), slices.repeat(2, 1, 1, 1)).view(2, -1),
    )

    def change(energy: Tensor) -> Tensor:
        return ((energy[0] + 4e-3) / (energy[1] + 4e-3)).log10().mean()

    return {
        "loss": change(plain + 2 * misleading),
        "gain_db": -10 * change(plain),
        "motion_gain_db": -10 * change(misleading),
    }
