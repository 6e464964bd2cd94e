"""The device that a correction runs on."""

import torch

from stillscan.errors import InputError
from stillscan.training.ranks import rank_device


def usable_device(device: str | torch.device = "auto") -> torch.device:
    """This process's device for ``auto``, ``cpu``, ``cuda`` or ``cuda:N``. Refuses a GPU that is not there."""
    try:
        chosen = rank_device(device)
    except RuntimeError as error:
        raise InputError(f"unknown device '{device}': choose auto, cpu, cuda or cuda:N") from error
    if chosen.type == "cuda" and (chosen.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"the device {chosen} is not available: PyTorch sees {found} GPUs")
    return chosen
