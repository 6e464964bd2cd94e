"""The Muon optimiser, which needs fewer batches than Adam does."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

NEGLIGIBLE = 1e-9
"""Smaller entries of a normalised update are dropped: their products are denormal, which a CPU is slow at."""


class Muon(torch.optim.Optimizer):
    """Momentum whose step for each layer is made orthogonal by Newton-Schulz iterations (Jordan et al., 2024).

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
            update = functional.hardshrink(update, NEGLIGIBLE)
            for _ in range(5 if update.shape[1] > 1 else 0):
                gram = update @ update.mT
                update = torch.baddbmm(
                    update, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            update = update.view(-1, *shape) * (0.2 * group["lr"] * math.sqrt(max(update.shape[1:])))
            for parameter, change in zip(parameters, update, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change)
