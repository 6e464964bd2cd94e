"""An Ignite trainer for any network and any loss, on batches that are made from a seed."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Trainer
from monai.inferers import Inferer
from monai.utils import str2bool
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from stillscan.errors import InputError
from stillscan.training import ranks
from stillscan.training.muon import Muon
from stillscan.training.record import RunFolder
from stillscan.weights import load_weights

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "cosine": lambda progress: 0.5 + 0.5 * math.cos(math.pi * progress),
}
LOG_SECONDS = 30.0
"""How often the log file hears of progress within an epoch."""


class NetworkTrainer(Trainer):
    """Minimises ``loss(network, batch)``. Under ``torchrun`` the ranks average their gradients.

    Every step is seeded from the seed, the rank and the step's number alone, so a resumed run repeats an unbroken one.
    A step whose gradient is not finite is skipped.

    Args:
        loss: returns a scalar, or a dictionary of scalars to log, of which ``"loss"`` is minimised.
        batches: ``batches(rng, step)`` returns one batch on the device. Torch's own generator is seeded as well.
        validation: ``validation(network)`` returns figures to log. It runs on the first rank, without gradients.
        inferer: how validation runs the network. With one, ``validation`` gets a function in the network's place.
        max_seconds: a wall-clock budget. Training ends with it or with the last epoch, and the schedule follows
            whichever is further along.
        orthogonal: take :class:`Muon` steps instead of AdamW's.
        schedule: ``cosine`` or ``constant``, after a linear rise over ``warmup_steps``.
        amp: run the loss under bfloat16 autocast on CUDA.
        initial_weights: a state dict of the network to start from.
        resume: go on from the checkpoint in ``output_dir``, if there is one.
    """

    def __init__(
        self,
        *,
        network: nn.Module,
        loss: Callable[..., Any],
        batches: Callable[[np.random.Generator, int], Any],
        output_dir: str | Path,
        max_epochs: int,
        epoch_length: int,
        device: str | torch.device = "auto",
        validation: Callable[[Any], dict[str, float]] | None = None,
        inferer: Inferer | None = None,
        val_interval: int = 1,
        max_seconds: float | None = None,
        learning_rate: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        orthogonal: bool | str = False,
        schedule: str = "cosine",
        warmup_steps: int = 20,
        clip_norm: float | None = 1.0,
        amp: bool | str = True,
        initial_weights: str | Path | None = None,
        resume: bool | str = False,
        weights_name: str = "model.pt",
        seed: int = 0,
        train_handlers: Sequence[Any] | None = None,
    ) -> None:
        if schedule not in SCHEDULES:
            raise InputError(f"unknown schedule {schedule!r}: choose from {', '.join(SCHEDULES)}")
        for name, count in {"epochs": max_epochs, "epoch_length": epoch_length, "val_interval": val_interval}.items():
            if not isinstance(count, int) or count < 1:
                raise InputError(f"{name} must be a whole number of 1 or more, not {count!r}")
        self.device = ranks.rank_device(device)
        super().__init__(self.device, max_epochs, itertools.repeat(None), epoch_length, decollate=False)
        self.loss = loss.to(self.device) if isinstance(loss, nn.Module) else loss
        self.batches, self.validation, self.val_interval, self.seed = batches, validation, val_interval, seed
        self.inferer = inferer
        self.max_seconds, self.schedule, self.warmup_steps = max_seconds, SCHEDULES[schedule], warmup_steps
        self.learning_rate, self.betas, self.weight_decay = learning_rate, (betas[0], betas[1]), weight_decay
        self.clip_norm, self.orthogonal = clip_norm or math.inf, str2bool(orthogonal)
        self.bfloat16 = str2bool(amp) and self.device.type == "cuda"
        self.folder, self.resume = RunFolder(output_dir, weights_name), str2bool(resume)
        self.parts: dict[str, Any] = {}
        self.history: list[dict[str, float]] = []
        self.seconds = 0.0
        self._outputs: dict[str, list[Tensor]] = defaultdict(list)
        if initial_weights:
            load_weights(network, initial_weights)
        self.network = network
        self.optimizer = self.enrol("network", network)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        self._register_handlers(train_handlers or [])

    def enrol(self, name: str, module: nn.Module) -> torch.optim.Optimizer:
        """Put a module on the device and into the checkpoint, and return the optimiser made for it."""
        module.to(self.device)
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        rate, decay = self.learning_rate, self.weight_decay
        optimizer = (
            Muon(trainable, rate, decay)
            if self.orthogonal
            else torch.optim.AdamW(trainable, rate, self.betas, weight_decay=decay, fused=True)
        )
        self.parts |= {name: module, f"{name}_optimizer": optimizer}
        return optimizer

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def descend(self, loss: Tensor, *optimizers: Any) -> None:
        """One update of enrolled modules, which waits for nothing on the device."""
        parameters = [parameter for optimizer in optimizers for parameter in optimizer.param_groups[0]["params"]]
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward(inputs=parameters)
        ranks.average_gradients(parameters)
        norm = nn.utils.clip_grad_norm_(parameters, self.clip_norm)
        rise = min(1.0, self.state.iteration / max(self.warmup_steps, 1))
        rate = self.learning_rate * rise * self.schedule(self.progress(self.state.iteration - 1))
        for optimizer in optimizers:
            optimizer.found_inf = (~norm.isfinite()).float()  # the fused optimiser then leaves everything as it is
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

    def step(self, batch: Any) -> dict[str, Tensor]:
        """Learn from one batch, and return the figures to log."""
        with self.autocast():
            terms = self.loss(self.network, batch)
        terms = terms if isinstance(terms, dict) else {"loss": terms}
        self.descend(terms["loss"], self.optimizer)
        return terms

    def run(self) -> None:  # type: ignore[override]
        with self.folder.occupied() if self.state.rank == 0 else nullcontext():
            self._train()

    def _train(self) -> None:
        self._restore()
        self._share_weights()
        self._started = time.monotonic() - self.seconds
        steps = self.state.max_epochs * self.state.epoch_length
        quiet = self.state.rank > 0 or None
        self._log_progress()
        with tqdm(total=steps, initial=self.state.iteration, desc="training", unit="step", disable=quiet) as self._bar:
            if self.progress(self.state.iteration) < 1:
                super().run()
        if self.state.rank == 0:
            self.folder.log(
                f"{self.state.iteration} steps in {self.seconds:.0f} s. The weights are in {self.folder.weights}"
            )

    def _log_progress(self) -> None:
        self._logged_at, steps = self.seconds, self.state.iteration
        if self.state.rank == 0:
            self.folder.log(f"step {steps}, {self.seconds:.0f} s: {self.progress(steps):.0%} done", shown=False)

    def _restore(self) -> None:
        saved = self.folder.earlier_run(self.resume)
        if saved is None:
            return
        try:
            for name in self.parts | saved["parts"]:
                self.parts[name].load_state_dict(saved["parts"][name])
        except (KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.folder.checkpoint}: it was made with other networks than this config's") from error
        self.state.iteration, self.seconds, self.history = saved["steps"], saved["seconds"], saved["history"]
        self.state.epoch = self.state.iteration // self.state.epoch_length

    def _share_weights(self) -> None:
        for part in self.parts.values():
            if isinstance(part, nn.Module):
                ranks.copy_from_first_rank(part)

    def progress(self, steps: int) -> float:
        """How far the run is after that many steps, from 0 to 1, by steps or by time."""
        by_steps = steps / (self.state.max_epochs * self.state.epoch_length)
        return min(1.0, max(by_steps, self.seconds / self.max_seconds if self.max_seconds else 0.0))

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, self.state.rank, self.state.iteration])
        torch.manual_seed(int(rng.integers(2**62)))
        with torch.no_grad():
            batch = self.batches(rng, self.state.iteration - 1)
        self.network.train()
        output = {name: term.detach() for name, term in self.step(batch).items()}
        for name, term in output.items():
            self._outputs[name].append(term)
        self._bar.update()
        self.seconds = time.monotonic() - self._started
        if self.seconds - self._logged_at >= LOG_SECONDS:
            self._log_progress()
        if self.max_seconds:
            self.seconds = ranks.first_rank_value(self.seconds, self.device)
            if self.seconds >= self.max_seconds:
                self.terminate_epoch()
        return output

    def _finish_epoch(self) -> None:
        terms = {name: torch.stack(values).float() for name, values in self._outputs.items()}
        self._outputs.clear()
        if not terms["loss"].isfinite().any():
            raise FloatingPointError(f"the loss was not finite at any step of epoch {self.state.epoch}")
        figures = {f"train/{name}": values[values.isfinite()].mean().item() for name, values in terms.items()}
        last = self.progress(self.state.iteration) >= 1
        self._share_weights()  # running statistics differ between ranks
        if self.state.rank == 0:
            if self.validation is not None and (last or self.state.epoch % self.val_interval == 0):
                network = self.network.eval()
                with torch.no_grad():
                    self.state.metrics = self.validation(
                        partial(self.inferer, network=network) if self.inferer else network
                    )
                figures |= {f"validation/{name}": float(value) for name, value in self.state.metrics.items()}
            self._record(figures)
        if last:
            self.terminate()

    def _record(self, figures: dict[str, float]) -> None:
        steps = self.state.iteration
        self.history.append({"step": steps, "seconds": round(self.seconds, 1), **figures})
        hardware = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        facts = {"steps": steps, "seconds": self.seconds, "device": hardware, "seed": self.seed}
        self.folder.save(self.network, self.parts, {**facts, "history": self.history})
        with SummaryWriter(str(self.folder.path / "tensorboard")) as board:
            for name, value in figures.items():
                board.add_scalar(name, value, steps)
        listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        self.folder.log(f"epoch {self.state.epoch}, step {steps}, {self.seconds:.0f} s: {listed}")
