"""Known random deformations: the paper's few pixels, uneven heartbeats, and breathing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Device, Grid
from stillscan.ctp.simulation.noise import smooth_noise
from stillscan.errors import InputError

MOTIONS = ("none", "paper", "heartbeat", "breathing")
PAPER_PIXELS = 3.0
HEARTBEAT_MM = 3.0
BREATHING_MM = 10.0
LARGEST_MM = 15.0
NODE_MM = 4.0


def check_motion(kind: str, largest_mm: float | None) -> None:
    if kind not in MOTIONS:
        raise InputError(f"unknown motion {kind!r}: choose from {', '.join(MOTIONS)}")
    if largest_mm is not None and not 0 <= largest_mm <= LARGEST_MM:
        raise InputError(f"the largest shift must be between 0 and {LARGEST_MM:g} mm, not {largest_mm}")


def draw_motion(
    kind: str,
    grid: Grid,
    times_s: Sequence[float],
    rng: np.random.Generator,
    *,
    largest_mm: float | None = None,
    heart_mm: Sequence[float] = (0.0, 0.0, 0.0),
    move_first: bool = False,
    device: Device = None,
) -> Field:
    """Draw the field that warps a still series into a moving one.

    Args:
        kind: ``paper`` is a new smooth in-plane field for each frame, of at most 3 pixels. ``heartbeat`` is the same
            in 3D, of at most 3 mm. ``breathing`` adds to that a drift and breaths, mostly through the slices, that
            move the heart more than the chest wall; the sum is at most 10 mm.
        largest_mm: the largest shift, in place of those.
        heart_mm: (z, y, x) of the heart, from the centre of ``grid``.
        move_first: deform frame 0 like any other, so that it is not the mean pose.
    """
    check_motion(kind, largest_mm)
    nodes, frames = grid.coarsened(NODE_MM), len(times_s)
    if kind == "none":
        return Field.zeros(frames, nodes, device)
    if largest_mm is None:
        largest_mm = {"paper": PAPER_PIXELS * grid.spacing_mm[2], "heartbeat": HEARTBEAT_MM}.get(kind, BREATHING_MM)
    scale_mm = rng.uniform(28.0, 60.0)
    shift = _smooth_vectors(frames, nodes, scale_mm, rng, device)
    if kind == "paper":
        shift[:, 0] = 0
    shift /= shift.norm(dim=1).flatten(1).amax(1).view(-1, 1, 1, 1, 1)
    if kind == "breathing":
        depth = torch.from_numpy(_breathing_depth(np.asarray(times_s, dtype=float), rng)).to(shift)
        beat_share = min(rng.uniform(0.5, 1.0) * HEARTBEAT_MM / max(largest_mm, 1e-6), 0.5)
        shift = beat_share * shift + depth.view(-1, 1, 1, 1, 1) * _breath(nodes, heart_mm, rng, device)
    if not move_first:
        shift[0] = 0
    return Field(shift * (largest_mm / shift.norm(dim=1).max().clamp_min(1e-6)), nodes)


def _smooth_vectors(count: int, nodes: Grid, scale_mm: float, rng: np.random.Generator, device: Device) -> Tensor:
    return smooth_noise(nodes.shape, nodes.spacing_mm, scale_mm, rng, device, (count, 3))


def _breathing_depth(times_s: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """From a slipping breath-hold to free breathing. It starts at 0 and reaches 1 or -1."""
    elapsed = times_s - times_s[0]
    phase = np.pi * np.cumsum(np.diff(elapsed, prepend=0) * rng.uniform(0.8, 1.2, len(elapsed))) / rng.uniform(3.5, 8)
    breaths = np.cos(phase + rng.uniform(0, np.pi)) ** rng.choice([2, 4])
    drift = (elapsed / max(elapsed[-1], 1e-6)) ** rng.uniform(0.7, 2.5) * rng.choice([-1, 1])
    free = rng.uniform(0.1, 0.9)
    depth = free * (breaths - breaths[0]) + (1 - free) * drift
    return depth / max(np.abs(depth).max(), 1e-6)


def _breath(nodes: Grid, heart_mm: Sequence[float], rng: np.random.Generator, device: Device) -> Tensor:
    """The shape (3, z, y, x) of one breath, about 1 at the heart."""
    points = nodes.points_mm(device)
    offset = points - points.mean((1, 2, 3), keepdim=True) - points.new_tensor(heart_mm).view(3, 1, 1, 1)
    reach = (offset[1] / rng.uniform(65.0, 100.0)).square() + (offset[2] / rng.uniform(85.0, 150.0)).square()
    weight = torch.exp(-(reach ** rng.uniform(1.0, 2.2))) * (1 - rng.uniform(0.0, 0.3) * torch.tanh(offset[0] / 60))
    heading = points.new_tensor([1.0, rng.uniform(-0.5, 0.5), rng.uniform(-0.3, 0.3)]).view(3, 1, 1, 1)
    return weight * (heading + 0.08 * _smooth_vectors(1, nodes, 60.0, rng, device)[0])
