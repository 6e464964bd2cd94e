"""How the prior learns: its loss, and a trainer whose steps are orthogonalised."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from stillscan.training.trainer import NetworkTrainer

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


class Orthogonalised(torch.optim.Optimizer):
    """Momentum whose step for each convolution is made orthogonal (Muon; Jordan et al., 2024).

    Steps have the size that Adam's would at the same rate. ``torch.optim.Muon`` takes no convolutions.
    """

    found_inf: Tensor

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)
        for parameter in group["params"]:
            alike[parameter.shape].append(parameter)
        for shape, parameters in alike.items():
            gradient = torch.stack([parameter.grad for parameter in parameters]).masked_fill_(self.found_inf > 0, 0)
            momentum = (
                self.state[parameters[0]].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 0.05)
            )
            update = gradient.lerp_(momentum, 0.95).reshape(len(parameters), shape[0] if len(shape) > 1 else 1, -1)
            update = update / update.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
            for _ in range(5 if update.shape[1] > 1 else 0):
                gram = update @ update.mT
                update = torch.baddbmm(
                    update, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            update = update.view(-1, *shape) * (0.2 * group["lr"] * math.sqrt(max(update.shape[1:])))
            for parameter, change in zip(parameters, update, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change)


class PriorTrainer(NetworkTrainer):
    """The common trainer with orthogonalised steps."""

    def enrol(self, name: str, module: nn.Module) -> torch.optim.Optimizer:
        optimizer = Orthogonalised(list(module.to(self.device).parameters()), self.learning_rate, self.weight_decay)
        self.parts |= {name: module, f"{name}_optimizer": optimizer}
        return optimizer
