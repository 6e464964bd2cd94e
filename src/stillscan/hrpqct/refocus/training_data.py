"""The prior's training data: limbs at many scales, with the motion that a fit starts from and passes through."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stillscan.hrpqct.apodisation import apodised_projector, crop_margin
from stillscan.hrpqct.geometry import Geometry
from stillscan.hrpqct.motion import project_sheared
from stillscan.hrpqct.phantom import ANATOMY, TRAINING_SEEDS, draw_phantom
from stillscan.hrpqct.rays import RayMotion
from stillscan.hrpqct.refocus.prior import RANGE, UNIT, box_mean, near_bone
from stillscan.hrpqct.refocus.shrink import shrink
from stillscan.hrpqct.simulator.limb import build_limb
from stillscan.hrpqct.trajectory import KINDS, Trajectory, draw_trajectory
from stillscan.training import ranks

SLICES, SPARE = 18, 5
"""Slices of a subject, and those at each end that only feed motion along z."""

PATCHES = 4
"""Patches of one scan in a batch, whose error the loss pools."""

SITE_SHARES = (0.3, 0.2, 0.06, 0.07, 0.37)

EXTRA_SHARES = {"wire": 0.1, "screw": 0.12, "cast": 0.12, "rods": 0.03, "rings": 0.5, "plates": 0.08}

METAL_HU = 3500


@dataclass(frozen=True)
class Scale:
    """Pixel sizes, and in pixels the side of a scan and of a patch, the span of the motion and the bone's surround."""

    pixel_mm: tuple[float, float]
    canvas: int
    patch: int
    motion: tuple[float, float]
    reach: int


SCALES = (Scale((0.09, 0.17), 176, 128, (0.35, 7.0), 4), Scale((0.19, 0.45), 112, 80, (0.5, 13.0), 2))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_subject(rng: np.random.Generator, scale: Scale, device: torch.device) -> Tensor:
    """A standardised limb on a coarse grid, as (3, z, y, x): one body, another that may move apart, and the noise.

    It is stretched, thresholded, faded and blurred beyond what the phantom itself varies.
    """
    pixel_mm = _log_uniform(rng, *scale.pixel_mm)
    voxel_mm = float(np.clip(pixel_mm / 2, 0.055, 0.14))
    factors = pixel_mm / voxel_mm * np.exp(rng.uniform([-0.2, -0.15, -0.15], [0.65, 0.2, 0.2]))
    phantom = draw_phantom(
        str(rng.choice(list(ANATOMY), p=SITE_SHARES)),
        seed=int(rng.integers(*TRAINING_SEEDS)),
        slices=math.ceil(SLICES * factors[0]),
        voxel_mm=voxel_mm,
        margin_mm=max(6.0, 0.62 * scale.canvas * pixel_mm - 4.5),
        device=device,
    )
    extras = [name for name, share in EXTRA_SHARES.items() if rng.random() < share]
    limb = build_limb(phantom, rng, extras)
    bodies = torch.stack(limb.bodies)
    if rng.random() < 0.3:  # trabeculae of one density, thicker or thinner
        solid = bodies.clamp(max=60) + torch.sigmoid((bodies - rng.uniform(600, 1100)) / 70) * rng.uniform(1600, 2400)
        bodies = torch.where(bodies < METAL_HU, solid, bodies)
    parts = (bodies.sum(0), limb.still) if {"cast", "rods"} & set(extras) else tuple(bodies)
    layers = torch.stack([shrink(part, factors.tolist())[:SLICES] for part in (*parts, limb.noise_hu)])
    hu, noise = layers[:2], layers[2] * _log_uniform(rng, 0.5, 2.0)
    knots = torch.as_tensor(rng.normal(size=(1, 2, 2, 9, 9)), dtype=torch.float32, device=device)
    fading, patches = functional.interpolate(knots, noise.shape, mode="trilinear")[0]
    hu = torch.where(hu > 0, hu * torch.exp(rng.uniform(0, 0.3) * fading - rng.uniform(0, 0.3)), hu)
    if rng.random() < 0.2:  # skin close to the bone
        reach = round(rng.uniform(1.5, 4) / pixel_mm)
        inside = box_mean((box_mean((box_mean(hu.sum(0), 1) > 500).float(), reach) > 0).float(), reach) + 0.1 * patches
        hu[0] = torch.lerp(hu[0], hu.new_tensor(-1000.0), ((0.5 - inside) * 2 * reach + 0.5).clamp(0, 1))
    softened = functional.avg_pool3d(hu, 3, 1, 1, count_include_pad=False)
    hu = torch.lerp(hu, softened, max(0.0, rng.uniform(-0.3, 0.7)) * min(1.0, (0.12 / pixel_mm) ** 2))
    values = hu.sum(0)[::3].flatten()
    bone = torch.cat([values[(values > 300) & (values < METAL_HU)], values.new_tensor([1000.0])])
    return torch.cat([hu, noise[None]]) / (UNIT * bone.quantile(0.9).clamp_min(900))


def draw_error(rng: np.random.Generator, scale: Scale) -> Trajectory:
    """A trajectory with shifts in pixels: a patient's, or what is left of one part of the way through a fit."""
    size = _log_uniform(rng, *scale.motion)
    angle_deg, tilt_deg = np.minimum(math.degrees(size / (0.4 * scale.canvas)) * rng.uniform(0, [1.5, 0.7]), [6, 1.5])
    tilt_deg *= rng.random() < 0.3
    kind = str(rng.choice([*KINDS, "mixed", "mixed"]))
    path = draw_trajectory(rng, kind, shift_mm=size, angle_deg=angle_deg, tilt_deg=tilt_deg)
    poses, choice = path.poses, rng.uniform()
    if choice < 0.45:  # the slow part, which shows least and so is found last
        order = np.arange(1, 17)[:, None]
        cosines = np.cos(2 * np.pi * (order * path.times / 2 + rng.uniform(size=(6, 16, 1))))
        slow = (cosines * rng.normal(size=(6, 16, 1)) / (1 + (order / rng.uniform(2, 8)) ** 3)).sum(1).T
        spans = np.array([size, size, size * rng.uniform(0.1, 1), angle_deg, tilt_deg, tilt_deg]) * rng.uniform(
            0.2, 1, 6
        )
        poses = slow / np.ptp(slow, axis=0) * spans + poses * rng.uniform(0, 0.3)
    elif choice < 0.53:  # a step that was found at the wrong time
        poses = 2 * (poses - path.at(path.times + rng.uniform(-0.02, 0.02)))
    elif choice < 0.6:  # a quick tremor
        poses = poses / 2 + np.sin(2 * np.pi * rng.uniform(12, 35) * path.times)[:, None] * poses[0] * rng.uniform(
            0.3, 1
        )
    start_deg = float(rng.choice([0, 90, rng.uniform(0, 180)]))
    moved = Trajectory(poses, Geometry(path.geometry.fan_per_mm * scale.pixel_mm[0] * 1.4, start_deg)).centred()
    axial = abs(moved.poses[:, 2]).max() + math.radians(abs(moved.tilt_deg).max()) * scale.canvas / 2
    within = min(1.0, (SPARE - 1.5) / max(axial, 1e-6))
    return replace(moved, poses=moved.poses * [1, 1, within, 1, within, within])


def _crop(rng: np.random.Generator, subject: Tensor, canvas: int) -> Tensor:
    """A transposed and mirrored square of the subject, more often near its middle."""
    top, left = (round((size - canvas) * rng.beta(2, 2)) for size in subject.shape[2:])
    square = subject[..., top : top + canvas, left : left + canvas].flip([a for a in (1, 2, 3) if rng.random() < 0.5])
    return square.mT if rng.random() < 0.5 else square


def _artefact(slabs: Tensor, path: Trajectory) -> Tensor:
    """What the path adds to the inner slices of slabs (count, SLICES, y, x), which are scanned as one volume."""
    volume = slabs.flatten(0, 1)
    rays, every = RayMotion(apodised_projector(volume), path, (1.0, 1.0), 0), range(len(volume))
    sinograms = [project_sheared(volume, 0.0, rays.projector, shear, every) for shear in (None, *rays.shears(False))]
    change = rays.resample(rays.merge(sinograms, undo=False), 0, every, undo=False) - sinograms[0]
    inner = change.unflatten(-1, (-1, SLICES))[..., SPARE:-SPARE].flatten(-2)
    return crop_margin(rays.projector.reconstruct(inner)).unflatten(0, (len(slabs), -1))


def rescan(rng: np.random.Generator, subjects: list[Tensor], scale: Scale, count: int) -> tuple[Tensor, Tensor]:
    """Still slabs with their noise (count, slices, y, x), and the artefacts (count, 2, …) of a path and its opposite.

    In such a pair, what the anatomy adds to the loss's gradient cancels.
    """
    layers = torch.stack([_crop(rng, subjects[i], scale.canvas) for i in rng.integers(len(subjects), size=count)], 1)
    choice, path = rng.random(), draw_error(rng, scale)
    moving = [(layers[0] + layers[1], path)] if choice < 0.6 else [(layers[0], path)]
    if choice > 0.85:
        moving.append((layers[1], replace(path, poses=draw_error(rng, scale).poses)))
    artefacts = [sum(_artefact(body, own.scaled(sign)) for body, own in moving) for sign in (1, -1)]
    return layers.sum(0)[:, SPARE:-SPARE].half(), torch.stack(artefacts, 1).half()  # type: ignore[arg-type]


class PriorBatches:
    """Batches of three slices, the middle one's artefact and a weight for its bone, each (scans, PATCHES, …).

    Steps take the fine and the coarse scale in turn, 3 to 1. Subjects and scans are made in blocks that depend on the
    step alone, so a resumed run sees the same data.

    Args:
        batch_size: patches at the fine scale, in whole pairs of scans. The coarse scale takes twice as many.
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
        self.device, self.pairs, self.seed = ranks.rank_device(device), math.ceil(batch_size / 2 / PATCHES), seed
        self.subjects, self.subject_steps = subjects, subject_steps
        self.motions, self.motion_steps, self.slabs_per_motion = motions, motion_steps, slabs_per_motion
        self._subject_block = self._motion_block = -1

    def _renew(self, step: int) -> None:
        if self._subject_block != step // self.subject_steps:
            self._subject_block, self._motion_block = step // self.subject_steps, -1
            rng = np.random.default_rng([self.seed, 0, self._subject_block])
            self._subjects = [
                [draw_subject(rng, scale, self.device) for _ in range(math.ceil(self.subjects / (1 + coarse)))]
                for coarse, scale in enumerate(SCALES)
            ]
        if self._motion_block != step // self.motion_steps:
            self._motion_block = step // self.motion_steps
            rng = np.random.default_rng([self.seed, 1, self._motion_block])
            self._scans = []
            for coarse, (subjects, scale) in enumerate(zip(self._subjects, SCALES, strict=True)):
                count = math.ceil(self.motions / (1 + coarse))
                pairs = [rescan(rng, subjects, scale, self.slabs_per_motion) for _ in range(count)]
                self._scans.append([torch.cat(part) for part in zip(*pairs, strict=True)])

    def __call__(self, rng: np.random.Generator, step: int) -> tuple[Tensor, Tensor, Tensor]:
        self._renew(step)
        coarse = int(step % 4 == 3)
        scale, (stills, artefacts) = SCALES[coarse], self._scans[coarse]
        count, device = self.pairs * (1 + coarse), self.device
        top, left = rng.integers(scale.canvas - scale.patch + 1, size=2)
        window = np.s_[..., top : top + scale.patch, left : left + scale.patch]
        slab = torch.randint(len(stills), (count, 1, 1, 1), device=device)
        middle = 1 + torch.rand(count, 1, stills.shape[1] - 2, 1, device=device).argsort(2)[:, :, :PATCHES]
        alone = torch.rand(count, 1, 1, 1, device=device) < 0.1  # a single slice stands in for its own neighbours
        three, sign = (
            middle + torch.arange(-1, 2, device=device) * ~alone,
            torch.arange(2, device=device)[:, None, None],
        )
        gain, offset = torch.randn(2, count, 1, 1, 1, 1, 1, device=device) * 0.2
        still = stills[window][slab, three].float() * gain.exp() + offset / 2
        moved = still + artefacts[window][slab, sign, three] * gain.exp()
        bone = still[:, 0, :, 1].flatten(0, 1)
        near = near_bone(bone, scale.reach).view_as(still[:, :, :, 1])
        if rng.random() < 0.15:  # a loose contour, beyond which the scan was filled
            kept = box_mean(near[:, 0, :1], 2 * scale.reach)[:, None, None] > 0.05
            still, moved = still * kept, moved * kept
        moved = moved.clamp_(*RANGE)
        parts = moved, moved[:, :, :, 1] - still[:, :, :, 1].clamp(*RANGE), near.expand(-1, 2, -1, -1, -1)
        mirrored = [axis for axis in (-1, -2) if rng.random() < 0.5]
        slices, target, near = (part.flatten(0, 1).flip(mirrored) for part in parts)
        return slices, target, near
