"""The learned prior: a network that sees what motion added to a slice. Its output steers the fit and enters no scan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

UNIT = 0.3
"""What the prior sees as 1, as a share of dense bone's contrast to soft tissue. It sees soft tissue as 0."""

RANGE = (-6.0, 8.0)
"""Values are clipped to this range, so that metal and its streaks count no more than bone."""

BONE = 0.2 / UNIT
"""The local mean from which a pixel counts as bone."""


@lru_cache(maxsize=64)
def _averaging(size: int, radius: int, device: torch.device) -> Tensor:
    place = torch.arange(size, device=device)
    within = ((place[:, None] - place).abs() <= radius).float()
    return within / within.sum(1, keepdim=True)


def box_mean(values: Tensor, radius: int) -> Tensor:
    """The mean of (..., y, x) over squares of 2·radius + 1 pixels, as far as they lie in the image."""
    rows, columns = (_averaging(size, radius, values.device) for size in values.shape[-2:])
    return rows @ values @ columns.T


def near_bone(slices: Tensor, reach: int) -> Tensor:
    """A weight for standardised slices (n, y, x): 1 within ``reach`` pixels of bone, and 0 from thrice as far."""
    return box_mean((box_mean((box_mean(slices, 1) > BONE).float(), 2 * reach) > 0.02).float(), reach)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        nn.init.kaiming_normal_(self.first.weight)
        self.second.weight.data *= 0.5

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class _Merge(nn.Module):
    """Coarse features both add to the fine ones and choose among them, as a local estimate of the blur would."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.up, self.gate = nn.ConvTranspose2d(coarse, fine, 2, stride=2), nn.Conv2d(coarse, fine, 1)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        gate = functional.interpolate(1 + 2 * self.gate(coarse).tanh(), scale_factor=2.0).to(fine.dtype)
        return torch.addcmul(self.up(coarse), fine, gate)


class ArtefactPrior(nn.Module):
    """A U-Net from three neighbouring slices (n, 3, y, x), standardised, to the middle one's motion artefact.

    One network serves pixels of 0.09 to 0.6 mm, and any size of image.
    """

    def __init__(self, widths: Sequence[int] = (24, 48, 96, 128), middle_blocks: int = 3) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.head = nn.Conv2d(3, widths[0], 5, padding=2)
        self.encoders = nn.ModuleList(
            _Residual(fine) if level else nn.Identity() for level, (fine, _) in enumerate(pairs)
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairs)
        self.middle = nn.Sequential(*(_Residual(widths[-1]) for _ in range(middle_blocks)))
        self.merges = nn.ModuleList(_Merge(coarse, fine) for fine, coarse in reversed(pairs))
        self.decoders = nn.ModuleList(
            nn.Sequential(*(_Residual(fine) for _ in range(1 if fine == widths[0] else 2)))
            for fine, _ in reversed(pairs)
        )
        self.tail = nn.Conv2d(widths[0], 1, 3, padding=1)
        for layer in (self.head, *self.downs):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        self.tail.weight.data *= 0.05
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, slices: Tensor) -> Tensor:
        rows, columns = slices.shape[-2:]
        multiple = 2 ** len(self.downs)
        below, middle, above = slices.unbind(1)
        features = torch.stack([middle, 2 * (above - below), 2 * (above + below - 2 * middle)], 1)
        features = functional.pad(features, (0, -columns % multiple, 0, -rows % multiple), mode="replicate")
        features = self.head(features.contiguous(memory_format=torch.channels_last))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.middle(features)
        for merge, decoder in zip(self.merges, self.decoders, strict=True):
            features = decoder(merge(features, skips.pop()))
        return self.tail(features)[:, 0, :rows, :columns].float()
