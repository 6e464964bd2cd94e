"""What each patch says about the motion that is left in it.

The pixels of a patch are taken as draws from a Gaussian over the frames: a few curves, which are the patch's own, plus
noise. Aligned frames need few curves, whatever the contrast does. Motion adds the image's gradient times each frame's
shift, and the part of that which the patch's strong curves cannot explain measures the shift. Aliasing between thick
slices and a streak in one frame become curves of their own, so they are discounted without being modelled.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from stillscan.ctp.fields import Field
from stillscan.ctp.volumetric.pyramid import Level
from stillscan.ctp.volumetric.settings import Settings
from stillscan.ctp.volumetric.subspace import leading_eigenvectors

QUIETEST = 0.01
"""The least variance that a patch's noise is given, as a share of the frames' usual noise."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The Gauss-Newton model of the cost of further shifts (patches, 3, t), in mm.

    Attributes:
        force: minus the cost's gradient.
        curves: (patches, rank, t), orthonormal.
        edges: (patches, 3 * rank, 3 * rank), the products of the gradients of the curves' images, over the noise.
        precision: (patches, t, t), the inverse covariance of a patch's pixels, times the noise.
        agreement: (patches, t), each frame's squared correlation with the patch's main image; NaN where it is unseen.
    """

    force: Tensor
    curves: Tensor
    edges: Tensor
    precision: Tensor
    agreement: Tensor

    def stiffness(self, shifts: Tensor) -> Tensor:
        """The Hessian times shifts (patches, 3, t)."""
        mixed = (shifts[:, :, None] * self.curves[:, None]).flatten(1, 2)
        return _unmix(self.edges @ mixed @ self.precision, self.curves)

    def information(self) -> Tensor:
        """The Hessian's diagonal (patches, 3, t)."""
        rank = self.curves.shape[1]
        blocks = self.edges.view(-1, 3, rank, 3, rank).diagonal(dim1=1, dim2=3).movedim(-1, 1).flatten(1, 2)
        return _unmix(blocks @ self.curves, self.curves) * self.precision.diagonal(dim1=1, dim2=2)[:, None]


def gather_evidence(level: Level, field: Field, rank: int, settings: Settings) -> Evidence:
    """Warp the level's frames by ``field``, and see what shifts would align them better."""
    patches, slopes = level.patches(field)
    seen = level.seen(field)
    _, frames, pixels = patches.shape
    rank = min(rank, max(1, frames // 3))
    covariance = (patches @ patches.mT).mul_(seen[:, None] / pixels).mul_(seen[..., None])
    power = covariance.diagonal(dim1=1, dim2=2)
    strengths, curves = leading_eigenvectors(covariance, rank)

    spare = seen.square().sum(1, keepdim=True) - rank
    noise = ((power.sum(1, keepdim=True) - strengths.sum(1, keepdim=True)) / spare.clamp(min=0.5)).clamp(min=QUIETEST)
    noise = noise * (1 + settings.redundancy * rank / pixels)
    chance = (1 + math.sqrt(settings.noise_edge * frames / pixels)) ** 2  # Marchenko and Pastur's largest eigenvalue
    noisiness = (chance * noise / strengths.clamp(min=1e-12)).clamp(max=1)
    roughness = (curves.diff(dim=2).square().sum(2)).clamp(max=1)
    trust = noisiness ** (settings.distrust - settings.rough * roughness)
    trust[:, 0] *= settings.top
    precision = torch.eye(frames, device=seen.device) - curves.mT @ (curves * (1 - trust[..., None]))

    mixing = curves * seen[:, None] * (1 - noisiness[..., None]) ** settings.pass_power
    images = (mixing @ patches).unflatten(2, (level.side, level.side))
    in_plane = torch.gradient(images, spacing=level.grid.spacing_mm[1:], dim=(2, 3))
    gradients = torch.cat([mixing @ slopes, *(gradient.flatten(2) for gradient in in_plane)], 1)
    edges = gradients @ gradients.mT
    sharpness = edges.diagonal(dim1=1, dim2=2).sum(1, keepdim=True) / frames
    weight = level.focus[:, None] * spare.clamp(0, 1) / (settings.redundancy * noise + settings.floor_mm**2 * sharpness)
    force = -_unmix((gradients @ patches.mT).mul_(seen[:, None]) @ precision, curves) * weight[..., None]
    agreement = (strengths[:, :1] * curves[:, 0].square() / power).masked_fill(
        seen * level.focus[:, None] < 0.5, torch.nan
    )
    return Evidence(force, curves, edges * weight[..., None], precision, agreement)


def _unmix(products: Tensor, curves: Tensor) -> Tensor:
    """From one value for each axis and curve (patches, 3 * rank, t) to one for each axis (patches, 3, t)."""
    return (products.unflatten(1, (3, -1)) * curves[:, None]).sum(2)
