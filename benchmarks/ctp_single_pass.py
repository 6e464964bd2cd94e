"""A trained single pass, the alternative that docs/ctp-volumetric.md compares the volumetric method with.

python benchmarks/ctp_single_pass.py OUT_DIR [CHEST_CT...] [--seconds 240]

It trains a 3D U-Net on simulated studies with known motion. ctp_volumetric.py --single-pass scores the weights.
"""

import argparse
from collections import deque
from functools import cache
from pathlib import Path

import numpy as np
import torch
from monai.networks.nets import SegResNet
from torch import Tensor, nn
from torch.nn import functional

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Grid
from stillscan.ctp.pooling import pool
from stillscan.ctp.simulation.overlay import read_chest_subject
from stillscan.ctp.simulation.study import acquire, phantom_for
from stillscan.ctp.simulation.subject import Subject
from stillscan.devices import usable_device
from stillscan.training.trainer import NetworkTrainer

PIXEL_MM = 2.4
SUBJECTS = 24
STEPS_PER_STUDY = 8


class SinglePass(nn.Module):
    """Maps frames (t, z, y, x), in HU and a multiple of 8 in size, to shifts (t, 3, z, y, x) from their mean pose."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = SegResNet(init_filters=16, in_channels=12, out_channels=3, blocks_down=(1, 1, 2, 2))

    def forward(self, series_hu: Tensor) -> Tensor:
        frames = series_hu.clamp(-1024, 1500) / 100
        neighbours = (torch.cat([frames[1:2], frames[:-1]]) + torch.cat([frames[1:], frames[-2:-1]])) / 2
        gradient = torch.stack(torch.gradient(frames, dim=(1, 2, 3)), 1)
        features = [frames[:, None] / 5, gradient.tanh()]
        for others in (neighbours, frames.mean(0)):
            change = (frames - others)[:, None]
            steepness = gradient.square().sum(1, keepdim=True) + change.square() / 4 + 0.1
            features += [change.tanh(), 2 * change * gradient / steepness]
        shifts = self.unet(torch.cat(features, 1)).float()
        return shifts - shifts.mean(0)

    @torch.no_grad()
    def estimate(self, series_hu: Tensor, grid: Grid) -> Field:
        small, nodes = pool(series_hu, grid, PIXEL_MM)
        return Field(self(small), nodes)


class Studies:
    """Frames with their true shifts. Each study serves several steps, mirrored at random."""

    def __init__(self, chests: list[Path], device: torch.device) -> None:
        self.chests, self.device, self.subject = chests, device, cache(self._subject)
        self.recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=64)

    def _subject(self, seed: int) -> Subject:
        if self.chests and seed % 3:
            return read_chest_subject(self.chests[seed // 3 % len(self.chests)], seed, pixel_mm=1.2, device=self.device)
        return phantom_for(seed, Grid((16, 160, 160), (5.0, 1.2, 1.2)), device=self.device)

    def __call__(self, rng: np.random.Generator, step: int) -> tuple[Tensor, Tensor]:
        if not self.recent or step % STEPS_PER_STUDY == 0:
            study = acquire(
                self.subject(int(rng.integers(SUBJECTS))),
                (np.arange(16) * rng.uniform(1.2, 2.4)).tolist(),
                rng,
                slices=16,
                thickness_mm=5.0,
                motion=str(rng.choice(["paper", "heartbeat", "breathing", "breathing"])),
                noise_hu=rng.uniform(12, 25),
                move_first=True,
            )
            frames, nodes = pool(study.series_hu, study.grid, PIXEL_MM)
            mean = Field(study.correction.shift_mm.mean(0, keepdim=True), study.correction.grid)
            self.recent.append((frames, mean.inverse().then(study.correction).on(nodes).shift_mm))
        frames, shifts = self.recent[rng.integers(len(self.recent))]
        for axis in np.flatnonzero(rng.random(3) < 0.5).tolist():
            frames, shifts = frames.flip(axis + 1), shifts.flip(axis + 2)
            shifts[:, axis] *= -1
        return frames, shifts


def error_mm(network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    return functional.mse_loss(network(batch[0]), batch[1]).sqrt()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("chests", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=240)
    arguments = parser.parse_args()
    NetworkTrainer(
        network=SinglePass(),
        loss=error_mm,
        batches=Studies(arguments.chests, usable_device("auto")),
        output_dir=arguments.out,
        max_epochs=10_000,
        epoch_length=200,
        max_seconds=arguments.seconds,
    ).run()
