"""Pairs of slices with and without motion, simulated on the fly for training and once for validation."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stillscan.hrpqct.eswgan.restore import MARGIN
from stillscan.hrpqct.eswgan.subjects import Subject, Subjects
from stillscan.hrpqct.framing import BLOCK
from stillscan.hrpqct.image_quality import image_quality
from stillscan.hrpqct.simulator.protocols import Protocol
from stillscan.hrpqct.simulator.rescan import rescan, resized
from stillscan.hrpqct.trajectory import Trajectory
from stillscan.training.ranks import own_rank

SLICES = 4
"""Slices that are kept from the middle of a slab. The others only feed motion along z."""


def about_steadiest_pose(trajectory: Trajectory) -> Trajectory:
    """The same motion over 180°, measured from the pose that most views show.

    That pose is the sharpest copy of the bone in the scan. A network that must aim at any other can only blur.
    """
    candidates = [replace(trajectory, poses=trajectory.poses - pose) for pose in (0, *trajectory.poses[::12])]

    def unrest(path: Trajectory) -> float:
        squared_mm = path.across_mm**2 + path.shift_mm[:, 2] ** 2 + (np.radians(path.angle_deg) * 8) ** 2
        return np.log1p(squared_mm / 0.06**2).mean()

    return min(candidates, key=unrest)


def simulate_pair(
    subject: Subject, trajectory: Trajectory, protocol: Protocol, engine: str = "fourier", resize: int | None = None
) -> Tensor:
    """(2, slices, y, x): with motion, then without. With ``resize``, the box around the bone at that size."""
    first = max(0, (len(subject.grey) - SLICES) // 2)
    wanted = range(first, min(first + SLICES, len(subject.grey)))
    if protocol.arc_deg == 180:
        trajectory = about_steadiest_pose(trajectory)
    moved = rescan(subject.grey, subject.spacing_mm, trajectory, protocol, engine=engine, wanted=wanted)
    both = moved, subject.grey[wanted.start : wanted.stop]
    return torch.stack([resized(s[subject.framing.box(MARGIN)], (resize, resize)) for s in both] if resize else both)


class SimulatedPairs:
    """Training batches (with motion, without), each (batch, 1, patch, patch), from a pool that is renewed by the step.

    Args:
        patch: the side of the patches, which are cut at native resolution around points of bone.
        resize: the paper's protocol instead: the whole box around the bone, resized to ``patch``.
        crop: train on random squares of this side within the patches, which is cheaper on a CPU.
        pool: simulated slabs that are held at a time. One is replaced every ``pair_steps`` steps.
        subject_steps: a new subject is drawn this often.
        still_share: the share of slabs without motion, from which the network learns to leave those alone.
    """

    def __init__(
        self,
        subjects: Subjects,
        protocol: Protocol,
        *,
        engine: str = "fourier",
        batch_size: int = 4,
        patch: int = 192,
        resize: bool = False,
        crop: int | None = None,
        pool: int = 64,
        pair_steps: int = 3,
        subject_steps: int = 18,
        still_share: float = 0.05,
        seed: int = 0,
    ) -> None:
        self.subjects, self.protocol, self.engine, self.seed = subjects, protocol, engine, seed
        self.batch_size, self.patch, self.resize, self.still_share = batch_size, patch, resize, still_share
        self.crop, self.pool, self.pair_steps, self.subject_steps = crop, pool, pair_steps, subject_steps
        self._subject = lru_cache(maxsize=16)(self._draw_subject)
        self._pairs: dict[int, tuple[Tensor, np.ndarray]] = {}

    def _draw_subject(self, index: int) -> Subject:
        return self.subjects.draw(np.random.default_rng([self.seed, own_rank(), index, 1]))

    def _draw_pair(self, index: int) -> tuple[Tensor, np.ndarray]:
        """A pair of slabs no smaller than a patch, and the places of its bone."""
        rng = np.random.default_rng([self.seed, own_rank(), index, 2])
        subject = self._subject(max(0, index * self.pair_steps // self.subject_steps - int(rng.integers(4))))
        trajectory = Trajectory.still() if rng.random() < self.still_share else self.protocol.draw(rng)
        pair = simulate_pair(subject, trajectory, self.protocol, self.engine, self.patch if self.resize else None)
        short = [max(0, self.patch - size) for size in pair.shape[2:]]
        pair = functional.pad(pair, (0, short[1], 0, short[0]), mode="replicate")
        return pair, subject.framing.bone_map.nonzero().numpy() * BLOCK

    def _cut(self, rng: np.random.Generator, pair: Tensor, bone: np.ndarray) -> Tensor:
        corner = rng.choice(bone) - rng.integers(self.patch // 8, 7 * self.patch // 8, 2)
        top, left = np.clip(corner, 0, np.subtract(pair.shape[2:], self.patch)).tolist()
        patches = pair[:, int(rng.integers(pair.shape[1])), top : top + self.patch, left : left + self.patch]
        if self.crop:
            top, left = ((self.patch - self.crop) * rng.beta(2, 2, 2)).astype(int).tolist()
            patches = patches[:, top : top + self.crop, left : left + self.crop]
        return patches.mT if rng.random() < 0.15 else patches  # most files keep the scanner's orientation

    def __call__(self, rng: np.random.Generator, step: int) -> tuple[Tensor, Tensor]:
        newest = step // self.pair_steps
        held = range(max(0, newest - self.pool + 1), newest + 1)
        self._pairs = {index: self._pairs.get(index) or self._draw_pair(index) for index in held}
        patches = torch.stack([self._cut(rng, *self._pairs[i]) for i in rng.choice(held, self.batch_size).tolist()], 1)
        patches = patches.flip([axis for axis in (2, 3) if rng.random() < 0.5])[:, :, None]
        gain, offset = torch.randn(2, self.batch_size, 1, 1, 1, device=patches.device)
        moved, truth = patches * (0.1 * gain).exp() + 0.03 * offset
        return moved, truth


class Validation:
    """PSNR, SSIM and VIF before and after the network, on the middle slice of the same held-out cases every time."""

    def __init__(
        self, subjects: Subjects, protocol: Protocol, *, cases: int = 4, patch: int = 192, resize: bool = False
    ) -> None:
        self.subjects, self.protocol, self.cases, self.resize = subjects, protocol, cases, patch if resize else None

    @cached_property
    def pairs(self) -> list[Tensor]:
        """Each is (2, y, x): the box around the bone, with motion and without."""
        pairs = []
        for rng in map(np.random.default_rng, range(self.cases)):
            subject = self.subjects.draw(rng)
            pair = simulate_pair(subject, self.protocol.draw(rng), self.protocol, resize=self.resize)
            middle = pair[:, pair.shape[1] // 2]
            pairs.append(middle if self.resize else middle[subject.framing.box(MARGIN)])
        return pairs

    def __call__(self, network: nn.Module) -> dict[str, float]:
        cases = []
        for moved, truth in self.pairs:
            before = {f"{name}_before": value for name, value in image_quality(moved, truth, 1.0).items()}
            cases.append(image_quality(network(moved[None, None])[0, 0], truth, 1.0) | before)
        return {name: float(np.mean([case[name] for case in cases])) for name in cases[0]}
