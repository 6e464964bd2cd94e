"""What a training run leaves in its output folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import nn

from stillscan import __version__
from stillscan.errors import InputError
from stillscan.io.atomic import staged
from stillscan.io.records import write_json

FORMAT_VERSION = 1


class RunFolder:
    """The weights, ``checkpoint.pt``, ``training.json`` and ``tensorboard/``. Each file is replaced whole."""

    def __init__(self, path: str | Path, weights_name: str) -> None:
        self.path = Path(path)
        self.weights = self.path / weights_name
        self.checkpoint = self.path / "checkpoint.pt"

    def earlier_run(self, resume: bool) -> dict[str, Any] | None:
        """The checkpoint to go on from, or None in a fresh folder. Another run's files are never written over."""
        if resume and self.checkpoint.exists():
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.checkpoint}: written by a later release of stillscan")
            return saved
        if self.checkpoint.exists():
            raise InputError(f"{self.path} holds an earlier run: pass --resume true, or choose another --output_dir")
        if self.weights.exists():
            raise InputError(f"{self.weights} exists and would be overwritten: choose another --output_dir")
        return None

    def save(self, network: nn.Module, parts: dict[str, Any], facts: dict[str, Any]) -> None:
        facts = {"format_version": FORMAT_VERSION, "version": __version__, **facts}
        states = {name: part.state_dict() for name, part in parts.items()}
        weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        for path, content in ((self.checkpoint, {**facts, "parts": states}), (self.weights, weights)):
            with staged(path) as partial:
                torch.save(content, partial)
        write_json(self.path / "training.json", facts)
