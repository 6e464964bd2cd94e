"""The perceptual loss, on the first three blocks of a VGG network that was trained on ImageNet."""

from __future__ import annotations

import warnings
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from stillscan.errors import InputError

REPOSITORIES = {"vgg19": "timm/vgg19.tv_in1k", "vgg16": "timm/vgg16.tv_in1k"}
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def vgg_file(vgg: str) -> Path:
    """The weights of ``vgg19``, ``vgg16``, ``auto`` (the first of these that can be had) or a safetensors file."""
    if Path(vgg).is_file():
        return Path(vgg)
    if vgg == "auto":
        try:
            return vgg_file("vgg19")
        except InputError:
            warnings.warn("VGG19 could not be downloaded, so the perceptual loss uses VGG16", stacklevel=2)
            return vgg_file("vgg16")
    if vgg not in REPOSITORIES:
        raise InputError(f"vgg {vgg!r} is neither a file nor one of auto, {', '.join(REPOSITORIES)}")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORIES[vgg], "model.safetensors"))
    except OSError as error:
        raise InputError(
            f"{REPOSITORIES[vgg]} could not be downloaded: give --vgg another model or a local safetensors file"
        ) from error


class PerceptualLoss(nn.Module):
    """Mean absolute difference at the third block's last ReLU (relu3_4 of VGG19, relu3_3 of VGG16), for grey 0 to 1."""

    def __init__(self, vgg: str) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(IMAGENET_MEAN).view(3, 1, 1))
        self.sd = nn.Buffer(torch.tensor(IMAGENET_SD).view(3, 1, 1))
        self.features = nn.Sequential()
        with safe_open(vgg_file(vgg), "pt") as saved:
            names = saved.keys()
            inputs = 3
            for width, count in ((64, 2), (128, 2), (256, 4 if "features.16.weight" in names else 3)):
                if inputs > 3:
                    self.features.append(nn.MaxPool2d(2))
                for _ in range(count):
                    self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(True)])
                    inputs = width
            wanted = self.features.state_dict()
            if any(f"features.{name}" not in names for name in wanted):
                raise InputError(f"{vgg}: holds the layers of neither VGG19 nor VGG16")
            self.features.load_state_dict({name: saved.get_tensor(f"features.{name}") for name in wanted})
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, restored: Tensor, truth: Tensor) -> Tensor:
        seen, wanted = (self.features((image - self.mean) / self.sd) for image in (restored, truth))
        return (seen - wanted).abs().mean(dtype=torch.float32)
