"""The paper's stopping rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stillscan.training.trainer import NetworkTrainer


@dataclass(frozen=True)
class StoppingRule:
    """Stop when the loss is within ``tolerance`` of the mean of the ``window`` losses before it.

    As a handler of a trainer, it looks at the mean loss of each epoch. A tolerance of 0 never stops.
    """

    tolerance: float = 0.001
    window: int = 10

    def reached(self, losses: Sequence[float]) -> bool:
        return len(losses) > self.window and abs(losses[-1] - fmean(losses[-self.window - 1 : -1])) < self.tolerance

    def attach(self, trainer: NetworkTrainer) -> None:
        from ignite.engine import Events  # it takes seconds to load, and inference does without

        from stillscan.training.ranks import first_rank_value

        @trainer.on(Events.EPOCH_COMPLETED)
        def stop() -> None:
            if first_rank_value(self.reached([epoch["train/loss"] for epoch in trainer.history]), trainer.device):
                trainer.terminate()
