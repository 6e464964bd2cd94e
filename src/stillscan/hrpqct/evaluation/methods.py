"""The methods that are compared. Each is the bundle's inference pipeline with some settings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.errors import InputError
from stillscan.io.scan import Scan

UNCORRECTED = "uncorrected"

Method = Callable[[Scan], Scan]
Checkpoint = Sequence[str | Path]
"""A label, a generator's weights, and the names of any overlays that it was trained with."""


def load_methods(
    names: Sequence[str], checkpoints: Sequence[Checkpoint], bundle_root: Path, device: str
) -> dict[str, Method]:
    """The uncorrected input, the bundle's methods, and then the user's checkpoints, by label."""
    settings = {name: {"method": name} for name in names}
    for checkpoint in checkpoints:
        if isinstance(checkpoint, str) or len(checkpoint) < 2:
            raise InputError("a checkpoint needs a label and a file of weights")
        label, weights, *overlays = map(str, checkpoint)
        if label in (UNCORRECTED, *settings):
            raise InputError(f"two methods have the label '{label}': give the checkpoint another")
        settings[label] = _checkpoint_settings(Path(weights), overlays, bundle_root)
    pipelines = {label: _pipeline(bundle_root=bundle_root, device=device, **own) for label, own in settings.items()}
    return {UNCORRECTED: lambda scan: scan, **pipelines}


def train_on_site(site: str, out: Path, steps: int, overlays: Sequence[str], **settings: Any) -> Path:
    """Trains the bundle's generator from scratch on one site, and returns its weights."""
    budget = {"epochs": 1, "epoch_length": steps}
    parser = parse_config(HRPQCT, ["train", *overlays], sites=[site], output_dir=out, **budget, **settings)
    parser["train#trainer#validation"] = None
    torch.manual_seed(parser["seed"])
    build(parser, "train#trainer").run()
    return out / "model.pt"


def _checkpoint_settings(weights: Path, overlays: Sequence[str], bundle_root: Path) -> dict[str, Any]:
    names = [Path(overlay).stem for overlay in overlays]
    if unknown := [name for name in names if not (bundle_root / "configs" / f"{name}.json").exists()]:
        raise InputError(f"the bundle has no overlay '{unknown[0]}'")
    if not weights.is_file():
        raise InputError(f"{weights}: no such file")
    training = parse_config(HRPQCT, ["train", *names], bundle_root=bundle_root)
    kept = {key: training[key] for key in ("network_def", "resize", "patch")}
    return {"method": "eswgan", "weights": weights, **kept}


def _pipeline(**settings: Any) -> Method:
    parser = parse_config(HRPQCT, **settings)
    inferer, network = build(parser, "inferer"), build(parser, "network")
    return lambda scan: Scan.from_tensor(inferer(scan.to_tensor(), network))
