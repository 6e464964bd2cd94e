"""What the prior learns from: phantoms at many scales, with the motion that a fit starts from and passes through."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.motion import RayMotion, isolate, isolated_projector, release
from stillscan.hrpqct.phantom import ANATOMY, draw_phantom
from stillscan.hrpqct.refocus.shrink import shrink
from stillscan.hrpqct.trajectory import KINDS, Trajectory, draw_trajectory
from stillscan.training import ranks

SLICES, SPARE = 18, 5
"""Slices of a subject, and those at each end that only feed motion along z."""

SITE_SHARES = (0.27, 0.2, 0.08, 0.1, 0.35)


@dataclass(frozen=True)
class Scale:
    pixel_mm: tuple[float, float]
    canvas: int
    patch: int
    largest_px: float


SCALES = (Scale((0.09, 0.19), 176, 128, 10.0), Scale((0.19, 0.6), 96, 80, 8.0))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_subject(rng: np.random.Generator, scale: Scale, device: torch.device) -> Tensor:
    """A phantom on a coarse grid, stretched, faded and blurred beyond what the phantom itself varies."""
    pixel_mm = _log_uniform(rng, *scale.pixel_mm)
    voxel_mm = float(np.clip(pixel_mm / 2, 0.055, 0.16))
    factors = pixel_mm / voxel_mm * np.exp(rng.uniform([-0.2, -0.12, -0.12], [0.35, 0.12, 0.12]))
    hu = draw_phantom(
        str(rng.choice(list(ANATOMY), p=SITE_SHARES)),
        seed=int(rng.integers(10**6, 2**31)),
        slices=math.ceil(SLICES * factors[0]),
        voxel_mm=voxel_mm,
        margin_mm=max(4.0, 0.57 * scale.canvas * pixel_mm - 4.5),
        device=device,
    ).hu
    hu = shrink(hu, factors.tolist())[:SLICES]
    knots = torch.as_tensor(rng.normal(size=(1, 2, 2, 9, 9)), dtype=torch.float32, device=device)
    fading, patches = functional.interpolate(knots, hu.shape, mode="trilinear")[0]
    hu = torch.where(hu > 0, hu * torch.exp(rng.uniform(0, 0.45) * fading - rng.uniform(0, 0.4)), hu)
    if rng.random() < 0.35:  # a loose contour, with air or a flat fill beyond it
        width = 2 * round(rng.uniform(1, 4) / pixel_mm) + 1
        near = functional.max_pool2d((functional.avg_pool2d(hu, 3, 1, 1) > 500).float(), width, 1, width // 2)
        near = functional.avg_pool2d(near, width, 1, width // 2, count_include_pad=False) + 0.1 * patches
        kept = ((near - 0.5) * width + 0.5).clamp(0, 1)
        hu = hu * kept + (1 - kept) * float(rng.choice([-1000, -1000, 0]))
    softened = functional.avg_pool3d(hu[None], 3, 1, 1, count_include_pad=False)[0]
    hu = torch.lerp(hu, softened, max(0.0, rng.uniform(-0.4, 0.6)) * min(1.0, (0.12 / pixel_mm) ** 2))
    grain = torch.randn(
        hu.shape, device=device, generator=torch.Generator(device).manual_seed(int(rng.integers(2**31)))
    )
    return hu + (grain - 0.6 * functional.avg_pool2d(grain, 3, 1, 1)) * max(0.0, rng.uniform(-8, 12)) / pixel_mm


def draw_error(rng: np.random.Generator, scale: Scale) -> Trajectory:
    """A trajectory with shifts in pixels: a patient's, or what is left of one part of the way through a fit."""
    size = _log_uniform(rng, 0.6, scale.largest_px)
    angle_deg = min(6.0, math.degrees(size / (0.4 * scale.canvas)) * rng.uniform(0, 1.5))
    path = draw_trajectory(rng, str(rng.choice([*KINDS, "mixed", "mixed"])), shift_mm=size, angle_deg=angle_deg)
    poses, choice = path.poses, rng.uniform()
    if choice < 0.4:  # the slow part, which shows least and so is found last
        order = np.arange(1, 17)[:, None]
        waves = np.cos(2 * np.pi * (order * path.clock / 2 + rng.uniform(size=(4, 16, 1))))
        slow = (waves * rng.normal(size=(4, 16, 1)) / (1 + (order / rng.uniform(2, 8)) ** 3)).sum(1).T
        spans = np.array([size, size, size * rng.uniform(0, 0.8), angle_deg]) * rng.uniform(0.2, 1, 4)
        poses = slow / np.ptp(slow, axis=0) * spans + poses * rng.uniform(0, 0.3)
    elif choice < 0.5:  # a step that was found at the wrong moment
        poses = 2 * (poses - path.at(path.clock + rng.uniform(-0.02, 0.02)))
    seam_deg = float(rng.choice([0, 90, rng.uniform(0, 180)]))
    moved = replace(
        path, poses=poses, seam_deg=seam_deg, fan_per_mm=path.fan_per_mm * scale.pixel_mm[0] * 1.4
    ).centred()
    return moved.scaled(min(1.0, (SPARE - 1.5) / max(abs(moved.poses[:, 2]).max(), 1e-6)))


def _crop(rng: np.random.Generator, subject: Tensor, canvas: int) -> Tensor:
    """A turned and mirrored square of the subject, more often near its middle."""
    top, left = (round((size - canvas) * rng.beta(2, 2)) for size in subject.shape[1:])
    square = subject[:, top : top + canvas, left : left + canvas].flip(
        [axis for axis in range(3) if rng.random() < 0.5]
    )
    return square.mT if rng.random() < 0.5 else square


def rescan(rng: np.random.Generator, subjects: list[Tensor], scale: Scale, count: int) -> tuple[Tensor, Tensor]:
    """Standardised slabs (count, slices, y, x) that share one trajectory, and their artefacts."""
    still = torch.stack([_crop(rng, subjects[i], scale.canvas) for i in rng.integers(len(subjects), size=count)])
    level, spread = still.flatten(1)[:, ::37].median(1).values, still.flatten(1).std(1).clamp_min(150)
    still = (still - level[:, None, None, None]) / spread[:, None, None, None]
    projector = isolated_projector(still[0])
    sinograms = projector.project(isolate(still.flatten(0, 1), 0.0))
    moved = RayMotion(projector, draw_error(rng, scale), (1.0, 1.0)).move(sinograms)
    artefact = release(projector.reconstruct(moved - sinograms)).unflatten(0, (count, SLICES))[:, SPARE:-SPARE]
    return (still[:, SPARE:-SPARE] + artefact).half(), artefact.half()


class PriorBatches:
    """Batches of (three slices, the middle one's artefact). Steps take the fine and the coarse scale in turn, 2 to 1.

    Subjects and scans are made in blocks that depend on the step alone, so a resumed run sees the same data.

    Args:
        subjects: phantoms of each scale that are held at a time, for ``subject_steps`` steps.
        motions: trajectories of each scale that are held at a time, for ``motion_steps`` steps.
    """

    def __init__(
        self,
        *,
        device: str | torch.device = "auto",
        batch_size: int = 8,
        subjects: int = 6,
        subject_steps: int = 500,
        motions: int = 8,
        motion_steps: int = 50,
        slabs_per_motion: int = 2,
        seed: int = 0,
    ) -> None:
        self.device, self.batch_size, self.seed = ranks.rank_device(device), batch_size, seed
        self.subjects, self.subject_steps = subjects, subject_steps
        self.motions, self.motion_steps, self.slabs_per_motion = motions, motion_steps, slabs_per_motion
        self._subject_block = self._motion_block = -1

    def _renew(self, step: int) -> None:
        if self._subject_block != step // self.subject_steps:
            self._subject_block, self._motion_block = step // self.subject_steps, -1
            rng = np.random.default_rng([self.seed, 0, self._subject_block])
            self._subjects = [[draw_subject(rng, s, self.device) for _ in range(self.subjects)] for s in SCALES]
        if self._motion_block != step // self.motion_steps:
            self._motion_block = step // self.motion_steps
            rng = np.random.default_rng([self.seed, 1, self._motion_block])
            self._scans = []
            for subjects, scale in zip(self._subjects, SCALES, strict=True):
                pairs = [rescan(rng, subjects, scale, self.slabs_per_motion) for _ in range(self.motions)]
                self._scans.append([torch.cat(part) for part in zip(*pairs, strict=True)])

    def __call__(self, rng: np.random.Generator, step: int) -> tuple[Tensor, Tensor]:
        self._renew(step)
        coarse = int(step % 3 == 2)
        scale, (scans, artefacts) = SCALES[coarse], self._scans[coarse]
        count, device = self.batch_size * (1 + coarse), self.device
        top, left = rng.integers(scale.canvas - scale.patch + 1, size=2)
        window = np.s_[..., top : top + scale.patch, left : left + scale.patch]
        slab = torch.randint(len(scans), (count, 1), device=device)
        middle = torch.randint(1, scans.shape[1] - 1, (count, 1), device=device)
        alone = torch.rand(count, 1, device=device) < 0.15  # a single slice stands in for its own neighbours
        slices = scans[window][slab, middle + torch.arange(-1, 2, device=device) * ~alone].float()
        gain, offset = torch.randn(2, count, 1, 1, 1, device=device) * 0.2
        slices, target = slices * gain.exp() + offset, (artefacts[window][slab, middle] * gain.exp())[:, 0]
        mirrored = [axis for axis in (-1, -2) if rng.random() < 0.5]
        return slices.flip(mirrored), target.flip(mirrored)
