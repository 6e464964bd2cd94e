"""Loads weights without running code from the file."""

from pathlib import Path

import torch

from stillscan.errors import InputError


def load_weights(network: torch.nn.Module, path: str | Path, device: torch.device | str = "cpu") -> torch.nn.Module:
    """Gives the network the state dict in ``path``, and returns it on the device, ready for inference."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:
        raise InputError(f"{path}: it is not a file of plain weights") from error
    try:
        network.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path}: these weights do not fit the config's {type(network).__name__}") from error
    return network.to(device).eval()
