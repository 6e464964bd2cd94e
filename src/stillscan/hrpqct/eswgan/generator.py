"""The networks that map a slice with motion to one without. Slices are (batch, 1, y, x), of any size."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolution(inputs: int, outputs: int, *, stride: int = 1, size: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    nn.init.kaiming_normal_(layer.weight)
    if inputs == 1:  # half the filters start as detectors of fine detail, which is faint beside the image's mean
        detectors = layer.weight.detach()[::2]
        detectors.sub_(detectors.mean((2, 3), keepdim=True)).mul_(4)
        nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def silent_convolution(inputs: int, outputs: int) -> nn.Conv2d:
    """The end of an added branch: it starts at zero and has no ReLU, so it can darken as well as brighten."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class SelfAttention(nn.Module):
    """Every position attends to the whole map, through a gate that starts shut. The attention matrix is never stored.

    Args:
        pool: keys and values are averaged over squares of this side, which divides the cost by its square.
    """

    def __init__(self, channels: int, pool: int = 1) -> None:
        super().__init__()
        keys, values = max(channels // 32, 8), 8 * max(channels // 128, 1)
        self.pool = pool
        self.head = max(keys, values)
        self.query = nn.Conv2d(channels, keys, 1)
        self.key = nn.Conv2d(channels, keys, 1, bias=False)
        self.value = nn.Conv2d(channels, values, 1)
        self.mix = nn.Conv2d(values, channels, 1)
        self.gate = nn.Parameter(torch.zeros(()))

    def tokens(self, features: Tensor) -> Tensor:
        """(batch, 1, positions, head): the fused kernels need queries, keys and values of one length."""
        return F.pad(features.flatten(2).transpose(1, 2), (0, self.head - features.shape[1])).contiguous()[:, None]

    def forward(self, features: Tensor) -> Tensor:
        context = F.avg_pool2d(features, self.pool, ceil_mode=True) if self.pool > 1 else features
        query, key = self.tokens(self.query(features)), self.tokens(self.key(context))
        attended = F.scaled_dot_product_attention(query, key, self.tokens(self.value(context)), scale=1.0)
        attended = attended.reshape(features.shape[0], features.shape[2], features.shape[3], -1).permute(0, 3, 1, 2)
        return features + self.gate * self.mix(attended)


class EdgeBranch(nn.Module):
    """The paper's SCNN: three convolutions over the Sobel magnitude."""

    def __init__(self, width: int) -> None:
        super().__init__()
        along_x = torch.outer(torch.tensor([1.0, 2.0, 1.0]), torch.tensor([-1.0, 0.0, 1.0])) / 4
        self.sobel = nn.Buffer(torch.stack([along_x, along_x.T])[:, None])
        half = width // 2
        self.layers = nn.Sequential(
            convolution(1, width), nn.ReLU(True), convolution(width, half), nn.ReLU(True), silent_convolution(half, 1)
        )

    def magnitude(self, image: Tensor) -> Tensor:
        slopes = F.conv2d(F.pad(image, (1, 1, 1, 1), mode="replicate"), self.sobel)
        return (slopes.square().sum(1, keepdim=True) + 1e-8).sqrt()

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(self.magnitude(image))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(convolution(width, width), nn.ReLU(True), silent_convolution(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class Generator(nn.Module):
    """The input, plus a U-Net with self-attention, plus an edge branch. The defaults are the paper's 3.6 M parameters.

    Args:
        widths: channels at each scale, from full resolution down by halves.
        attention: self-attention after the last two encoders and the first two skip joins.
        edges: add the Sobel branch.
        key_step: attention has one key for each square of this many input pixels a side, or each position if coarser.
        residual_blocks: blocks added to each encoder and decoder from quarter resolution down, to see further.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256, 512),
        attention: bool = True,
        edges: bool = True,
        key_step: int = 1,
        residual_blocks: int = 0,
    ) -> None:
        super().__init__()
        bottom = len(widths) - 1

        def stage(inputs: int, level: int, stride: int = 1) -> list[nn.Module]:
            blocks = [ResidualBlock(widths[level]) for _ in range(residual_blocks if level >= 2 else 0)]
            return [convolution(inputs, widths[level], stride=stride), nn.ReLU(True), *blocks]

        def attend(channels: int, level: int, wanted: bool) -> nn.Module:
            return SelfAttention(channels, max(key_step >> level, 1)) if attention and wanted else nn.Identity()

        self.encoders = nn.ModuleList(
            nn.Sequential(*stage(inputs, level, 2 if level else 1), attend(width, level, level >= bottom - 1))
            for level, (inputs, width) in enumerate(pairwise([1, *widths]))
        )
        rising = range(bottom - 1, -1, -1)
        self.decoders = nn.ModuleList(
            nn.Sequential(*stage(widths[level + 1] * (1 if level == bottom - 1 else 2), level)) for level in rising
        )
        self.joins = nn.ModuleList(attend(2 * widths[level], level, level >= bottom - 2) for level in rising)
        self.head = silent_convolution(2 * widths[0], 1)
        self.edges = EdgeBranch(widths[0]) if edges else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[2], image.shape[3]
        multiple = 1 << len(self.decoders)
        features = F.pad(image, (0, -columns % multiple, 0, -rows % multiple), mode="replicate")
        skips = []
        for encoder in self.encoders:
            features = encoder(features).contiguous(memory_format=torch.channels_last)
            skips.append(features)
        skips.pop()
        for decoder, join in zip(self.decoders, self.joins):  # noqa: B905 (TorchScript's zip takes no keyword)
            skip = skips.pop()
            features = decoder(F.interpolate(features, skip.shape[2:], mode="bilinear"))
            features = join(torch.cat([features, skip], 1))
        restored = image + self.head(features)[:, :, :rows, :columns]
        return restored if self.edges is None else restored + self.edges(image)


class CircleGenerator(nn.Module):
    """The GAN-CIRCLE baseline's generator: a chain of narrowing convolutions, all joined by a network in network."""

    def __init__(self, widths: Sequence[int] = (64, 54, 48, 43, 39, 35, 31, 28, 25, 22, 18, 16)) -> None:
        super().__init__()
        self.chain = nn.ModuleList(convolution(inputs, outputs) for inputs, outputs in pairwise([1, *widths]))
        self.direct = convolution(sum(widths), 24, size=1)
        self.deeper = nn.Sequential(convolution(sum(widths), 8, size=1), nn.LeakyReLU(0.1), convolution(8, 8))
        self.head = silent_convolution(32, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        maps = [image]
        for layer in self.chain:
            maps.append(F.leaky_relu(layer(maps[-1]), 0.1))
        joined = torch.cat(maps[1:], 1)
        return image + self.head(F.leaky_relu(torch.cat([self.direct(joined), self.deeper(joined)], 1), 0.1))
