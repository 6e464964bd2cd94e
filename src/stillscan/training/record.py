"""What a training run leaves in its output folder."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stillscan import __version__
from stillscan.errors import InputError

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
        self.path.mkdir(parents=True, exist_ok=True)
        _replace(self.checkpoint, lambda draft: torch.save({**facts, "parts": states}, draft))
        _replace(self.weights, lambda draft: torch.save(weights, draft))
        _replace(self.path / "training.json", lambda draft: draft.write_text(json.dumps(facts, indent=1)))


def _replace(path: Path, write: Callable[[Path], object]) -> None:
    draft = path.with_suffix(".partial")
    write(draft)
    draft.replace(path)


def load_state(part: Any, state: dict[str, Any], source: str | Path) -> None:
    """Load a network's or an optimiser's state, and name the file if it belongs to another network."""
    try:
        part.load_state_dict(state)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{source}: made for a network of another shape than this config's") from error
