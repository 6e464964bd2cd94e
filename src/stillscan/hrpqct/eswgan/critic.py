"""The Wasserstein critics. They have no batch normalisation, which would tie one slice's gradient to the others'."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from stillscan.hrpqct.eswgan.generator import SelfAttention, convolution

SLOPE = 0.2


class PatchCritic(nn.Sequential):
    """Blocks of two convolutions, the second with stride 2, self-attention after the last two, and a score a patch."""

    def __init__(self, widths: Sequence[int] = (64, 128, 256, 512), attention: bool = True) -> None:
        layers: list[nn.Module] = []
        for block, (inputs, width) in enumerate(pairwise([1, *widths])):
            layers += [convolution(inputs, width), nn.LeakyReLU(SLOPE)]
            layers += [convolution(width, width, stride=2), nn.LeakyReLU(SLOPE)]
            if attention and block >= len(widths) - 2:
                layers.append(SelfAttention(width))
        super().__init__(*layers, convolution(widths[-1], 1))


class UNetCritic(nn.Module):
    """ESWGAN-GPv2's critic: a U-Net with added skips and a score a pixel."""

    def __init__(self, widths: Sequence[int] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.stem = convolution(1, widths[0])
        self.encoders = nn.ModuleList(convolution(fine, coarse, stride=2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(convolution(coarse, fine) for coarse, fine in pairwise(widths[::-1]))
        self.head = nn.Sequential(convolution(widths[0], widths[0]), nn.LeakyReLU(SLOPE), convolution(widths[0], 1))

    def forward(self, image: Tensor) -> Tensor:
        skips = [F.leaky_relu(self.stem(image), SLOPE)]
        for encoder in self.encoders:
            skips.append(F.leaky_relu(encoder(skips[-1]), SLOPE))
        features = skips.pop()
        for decoder, skip in zip(self.decoders, reversed(skips), strict=True):
            features = skip + F.leaky_relu(decoder(F.interpolate(features, skip.shape[2:], mode="bilinear")), SLOPE)
        return self.head(features)
