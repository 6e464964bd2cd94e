"""PSNR, SSIM and VIF of slices, batched and on any device.

Each function takes ``image`` and ``reference`` of one shape (..., y, x) and returns one value for each slice, of
shape (...). ``data_range`` is the span of values that counts as black to white, in the images' unit.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

SMALLEST_SLICE = 41
"""VIF's coarsest scale needs this many pixels along each side."""

BEST_PSNR_DB = 100.0
"""Reported for equal images, so that means and JSON stay finite."""


def psnr(image: Tensor, reference: Tensor, data_range: float) -> Tensor:
    """Peak signal-to-noise ratio in dB."""
    error = ((image.float() - reference.float()) / data_range).square().mean((-2, -1))
    return (-10 * error.log10()).clamp(max=BEST_PSNR_DB)


def ssim(image: Tensor, reference: Tensor, data_range: float) -> Tensor:
    """Structural similarity (Wang et al., 2004) in an 11-pixel Gaussian window of σ 1.5. Zero is taken as black."""
    pair = _stack(image, reference) / data_range
    (mean, mean_ref), (variance, variance_ref), covariance = _local_moments(pair, 11, 1.5)
    luminance = (2 * mean * mean_ref + 0.01**2) / (mean.square() + mean_ref.square() + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variance + variance_ref + 0.03**2)
    return (luminance * structure).mean((-2, -1)).float().reshape(image.shape[:-2])


def vif(image: Tensor, reference: Tensor, data_range: float) -> Tensor:
    """Visual information fidelity in the pixel domain (Sheikh and Bovik, 2006), over four scales.

    The viewer's noise has a variance of 2 when ``data_range`` is cut into 255 grey levels.
    """
    tiny, viewer_noise = 1e-10, 2.0
    pair = _stack(image, reference) * (255 / data_range)
    kept, offered = pair.new_zeros(2, pair.shape[1])
    for width in (17, 9, 5, 3):
        if width < 17:
            pair = _blur(pair, width, width / 5)[..., ::2, ::2]
        _, variances, covariance = _local_moments(pair, width, width / 5)
        variance, variance_ref = variances.clamp(min=0)
        gain = covariance.clamp(min=0) / (variance_ref + tiny)
        distortion = (variance - gain * covariance).clamp(min=0)
        kept += torch.log1p(gain.square() * variance_ref / (distortion + viewer_noise)).sum((-2, -1))
        offered += torch.log1p(variance_ref / viewer_noise).sum((-2, -1))
    return ((kept + tiny) / (offered + tiny)).float().reshape(image.shape[:-2])


def image_quality(image: Tensor, reference: Tensor, data_range: float) -> dict[str, float]:
    """The mean ``psnr_db``, ``ssim`` and ``vif`` of all slices, computed a few slices at a time."""
    step = max(1, (2**24 if image.is_cuda else 2**18) // (image.shape[-2] * image.shape[-1]))
    chunks = [values.reshape(-1, *image.shape[-2:]).split(step) for values in (image, reference)]
    return {
        name: float(torch.cat([metric(found, truth, data_range) for found, truth in zip(*chunks, strict=True)]).mean())
        for name, metric in {"psnr_db": psnr, "ssim": ssim, "vif": vif}.items()
    }


def _stack(image: Tensor, reference: Tensor) -> Tensor:
    """(2, slices, y, x) in float64, since a variance is a small difference of large squares."""
    return torch.stack([image.double(), reference.double()]).reshape(2, -1, *image.shape[-2:])


def _blur(values: Tensor, width: int, sigma: float) -> Tensor:
    """A Gaussian mean wherever the whole window lies inside the slice."""
    weights = functional.softmax(-((torch.arange(width).double() - width // 2) / sigma).square() / 2, 0).tolist()
    for axis in (-2, -1):
        length = values.shape[axis] - width + 1
        total = values.narrow(axis, 0, length) * weights[0]
        for offset in range(1, width):
            total.add_(values.narrow(axis, offset, length), alpha=weights[offset])
        values = total
    return values


def _local_moments(pair: Tensor, width: int, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
    """Both images' local means, both variances, and their covariance."""
    means = _blur(pair, width, sigma)
    variances = _blur(pair.square(), width, sigma) - means.square()
    return means, variances, _blur(pair[0] * pair[1], width, sigma) - means[0] * means[1]
