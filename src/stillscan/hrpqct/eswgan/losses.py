"""The losses of ESWGAN-GP, its variants and GAN-CIRCLE."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from stillscan.hrpqct.eswgan.perceptual import PerceptualLoss


def score(critic: nn.Module, images: Tensor) -> Tensor:
    """One score an image: the mean over the critic's patches."""
    return critic(images).float().mean((1, 2, 3))


def gradient_penalty(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Mean of (‖∇D‖ − 1)² at random points between each real image and its fake."""
    between = torch.lerp(real, fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
        scores = score(critic, between)
    (slope,) = torch.autograd.grad(scores.sum(), between, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


def log_error(restored: Tensor, truth: Tensor, floor: float = 3e-4) -> Tensor:
    """The mean logarithm of each image's squared error. As in PSNR, a mild case counts as much as a severe one."""
    return ((restored - truth).square().mean((1, 2, 3)) / floor).log1p().mean()


def histogram_error(restored: Tensor, truth: Tensor, window: int = 32) -> Tensor:
    """:func:`log_error` between the sorted values of each window, after light smoothing against noise.

    It ignores where bone lies and asks only how much there is, at every threshold. A network that hedges by blurring
    trabeculae has a small squared error, but a large one here.
    """
    smooth = F.avg_pool2d(torch.cat([restored, truth]).float(), 3, 1, 1, count_include_pad=False)
    side = min(window, *smooth.shape[2:])
    found, wanted = F.unfold(smooth, side, stride=side).sort(1).values[:, None].chunk(2)
    return log_error(found, wanted)


def total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=-1).abs().mean() + images.diff(dim=-2).abs().mean()


def joint_sparsity(restored: Tensor, truth: Tensor, balance: float = 0.5) -> Tensor:
    """GAN-CIRCLE's joint sparsifying transform: total variation of the result and of its error."""
    return balance * total_variation(restored) + (1 - balance) * total_variation(truth - restored)


class ContentLoss(nn.Module):
    """A weighted sum of the perceptual, pixel (mean squared), total-variation, logarithmic and histogram terms.

    Args:
        vgg: see :func:`~stillscan.hrpqct.eswgan.perceptual.vgg_file`. It is not loaded if ``perceptual`` is 0.
    """

    def __init__(
        self,
        perceptual: float = 1.0,
        pixel: float = 0.0,
        variation: float = 0.0,
        log: float = 0.0,
        histogram: float = 0.0,
        vgg: str = "auto",
    ) -> None:
        super().__init__()
        self.weights = {
            "perceptual": perceptual,
            "pixel": pixel,
            "variation": variation,
            "log": log,
            "histogram": histogram,
        }
        self.perceptual = PerceptualLoss(vgg) if perceptual else None

    def forward(self, restored: Tensor, truth: Tensor) -> dict[str, Tensor]:
        terms = {"pixel": F.mse_loss(restored, truth)}
        if self.perceptual is not None:
            terms["perceptual"] = self.perceptual(restored, truth)
        if self.weights["variation"]:
            terms["variation"] = total_variation(restored)
        if self.weights["log"]:
            terms["log"] = log_error(restored, truth)
        if self.weights["histogram"]:
            terms["histogram"] = histogram_error(restored, truth)
        return {"loss": torch.stack([self.weights[name] * term for name, term in terms.items()]).sum(), **terms}
