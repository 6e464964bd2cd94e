"""Paired Wasserstein training. A batch is (slices with motion, the same slices without)."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stillscan.hrpqct.eswgan.losses import gradient_penalty, joint_sparsity, score
from stillscan.training.trainer import NetworkTrainer


class WassersteinTrainer(NetworkTrainer):
    """One critic update, then one generator update on ``loss(restored, truth)`` less the critic's weighted score.

    Args:
        adversarial_weight: the paper's η. At 0 the critic is left out.
        penalty_weight: the paper's λ. At 0 the critic's weights are clipped to ±``weight_limit``, as in plain WGAN.
        pixel_share: this first share of the run trains the generator alone, on the mean squared error. In a short run
            the perceptual loss needs that start.
    """

    def __init__(
        self,
        *,
        critic: nn.Module,
        adversarial_weight: float = 1e-3,
        penalty_weight: float = 0.2,
        weight_limit: float = 0.01,
        pixel_share: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.adversarial_weight, self.pixel_share = adversarial_weight, pixel_share
        self.pixel_optimizer = self.enrol("pixel_start", self.network)  # its gradients are of another size
        self.penalty_weight, self.weight_limit = penalty_weight, weight_limit
        self.enrol("critic", critic.to(memory_format=torch.channels_last))  # type: ignore[call-overload]

    def contest(self, name: str, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        """Update the enrolled critic, and return its figures and the generator's ``adversarial`` term."""
        if not self.adversarial_weight:
            return {"adversarial": real.new_zeros(())}
        critic = self.parts[name]
        with self.autocast():
            real_score, fake_score = score(critic, torch.cat([real, fake.detach()])).view(2, -1).mean(1)
            penalty = gradient_penalty(critic, real, fake.detach()) if self.penalty_weight else real.new_zeros(())
        self.descend(fake_score - real_score + self.penalty_weight * penalty, self.parts[f"{name}_optimizer"])
        if not self.penalty_weight:
            for parameter in critic.parameters():
                parameter.detach().clamp_(-self.weight_limit, self.weight_limit)
        with self.autocast():
            adversarial = -score(critic, fake).mean()
        return {"adversarial": adversarial, "distance": real_score - fake_score, "penalty": penalty}

    def step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        if self.progress(self.state.iteration - 1) >= self.pixel_share:
            return self.adversarial_step(*batch)
        with self.autocast():
            error = F.mse_loss(self.network(batch[0]), batch[1])
        self.descend(error, self.pixel_optimizer)
        return {"loss": error, "pixel": error}

    def adversarial_step(self, moved: Tensor, truth: Tensor) -> dict[str, Tensor]:
        with self.autocast():
            restored = self.network(moved)
            terms = self.loss(restored, truth)
        terms |= self.contest("critic", truth, restored)
        terms["loss"] = terms["loss"] + self.adversarial_weight * terms["adversarial"]
        self.descend(terms["loss"], self.optimizer)
        return terms


class CircleTrainer(WassersteinTrainer):
    """GAN-CIRCLE: a second generator learns to put the motion back, with a critic of its own.

    Both directions take ``loss`` and an adversarial term; the cycle, identity and joint sparsifying terms are added.
    """

    def __init__(
        self, *, cycle_weight: float = 1.0, identity_weight: float = 0.5, sparsity_weight: float = 1e-3, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.weights = {"cycle": cycle_weight, "identity": identity_weight, "sparsity": sparsity_weight}
        self.inverse = deepcopy(self.network)
        self.inverse_optimizer = self.enrol("inverse", self.inverse)
        self.enrol("inverse_critic", deepcopy(self.parts["critic"]))

    def adversarial_step(self, moved: Tensor, truth: Tensor) -> dict[str, Tensor]:
        with self.autocast():
            restored, spoiled = self.network(moved), self.inverse(truth)
            terms = {
                "cycle": F.l1_loss(self.inverse(restored), moved) + F.l1_loss(self.network(spoiled), truth),
                "identity": F.l1_loss(self.network(truth), truth) + F.l1_loss(self.inverse(moved), moved),
                "sparsity": joint_sparsity(restored, truth),
            }
            paired = self.loss(restored, truth)["loss"] + self.loss(spoiled, moved)["loss"]
        contests = self.contest("critic", truth, restored), self.contest("inverse_critic", moved, spoiled)
        adversarial = contests[0]["adversarial"] + contests[1]["adversarial"]
        total = paired + self.adversarial_weight * adversarial + sum(self.weights[n] * terms[n] for n in terms)
        self.descend(total, self.optimizer, self.inverse_optimizer)
        return {"loss": total, "paired": paired, "adversarial": adversarial, **terms}
