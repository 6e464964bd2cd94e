"""Projection and reconstruction with the ASTRA toolbox: whole stacks at once on CUDA, slice by slice on the CPU."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor
from torch.nn import functional

from stillscan.errors import InputError
from stillscan.hrpqct.apodisation import apodise, border_level
from stillscan.hrpqct.geometry import along_and_across
from stillscan.hrpqct.simulator.protocols import Protocol
from stillscan.hrpqct.trajectory import Trajectory

STRIP = 16
"""Detector cells that share one time, and so one pose, when the fan's timing is simulated."""


def _astra() -> Any:
    try:
        import astra
    except ImportError as error:
        raise InputError("the astra engine needs the package astra-toolbox, which is not installed") from error
    return astra


@dataclass(frozen=True)
class Rays:
    """An ASTRA projector between volumes (z, y, x) and sinograms (z, views, cells) on one device."""

    toolbox: Any
    handle: int
    volume_shape: tuple[int, ...]
    sinogram_shape: tuple[int, ...]

    def project(self, volume: Tensor) -> Tensor:
        return self._run(self.toolbox.direct_FP, volume, self.sinogram_shape)

    def back_project(self, sinograms: Tensor) -> Tensor:
        return self._run(self.toolbox.direct_BP, sinograms, self.volume_shape)

    def _run(self, operator: Any, given: Tensor, shape: tuple[int, ...]) -> Tensor:
        given, made = given.contiguous(), given.new_zeros(len(given), *shape[1:])
        if given.is_cuda:
            torch.cuda.synchronize(given.device)  # ASTRA works on a stream of its own
            operator(self.handle, given, out=made)
        else:
            for source, target in zip(given, made, strict=True):
                operator(self.handle, source, out=target)
        return made


@contextmanager
def _rays(volume: Tensor, heading_rad: np.ndarray, offset_px: np.ndarray, cells: int) -> Iterator[Rays]:
    """Views along each heading, whose detector's middle lies ``offset_px`` to the side of the image's centre."""
    astra = _astra()
    slices, rows, columns = volume.shape
    along = np.stack([np.cos(heading_rad), np.sin(heading_rad), 0 * heading_rad], 1)
    across = np.cross([0, 0, 1], along)
    vectors = np.stack([along, across * offset_px[:, None], across, np.cross(along, across)], 1)
    if volume.is_cuda:
        astra.set_gpu_index(volume.device.index)
        geometry = astra.create_proj_geom("parallel3d_vec", slices, cells, vectors.reshape(-1, 12))
        handle = astra.create_projector("cuda3d", geometry, astra.create_vol_geom(rows, columns, slices))
    else:  # in two dimensions, ASTRA's y runs against the rows
        geometry = astra.create_proj_geom("parallel_vec", cells, (vectors[:, :3, :2] * [1, -1]).reshape(-1, 6))
        handle = astra.create_projector("linear", geometry, astra.create_vol_geom(rows, columns))
    toolbox = astra.projector3d if volume.is_cuda else astra.projector
    try:
        yield Rays(toolbox, handle, volume.shape, (slices, len(vectors), cells))
    finally:
        toolbox.delete(handle)


def fbp(rays: Rays, sinograms: Tensor) -> Tensor:
    _, views, cells = sinograms.shape
    distance = cells - (torch.arange(2 * cells, device=sinograms.device) - cells).abs()
    ram_lak = (torch.sinc(distance) - torch.sinc(distance / 2) ** 2 / 2) / 2
    ramp = torch.fft.rfft(ram_lak).real * (math.pi / views)
    return rays.back_project(torch.fft.irfft(torch.fft.rfft(sinograms, 2 * cells) * ramp)[..., :cells])


def sirt(rays: Rays, sinograms: Tensor, iterations: int) -> Tensor:
    """What that many iterations of SIRT from zero give, in about 3√iterations steps.

    The result is the polynomial (1 − (1 − λ)^k) / λ of SIRT's operator, applied to the first iterate. Its Chebyshev
    interpolant of much lower degree stands in for it.
    """
    lengths = rays.project(sinograms.new_ones(rays.volume_shape))
    ray_weights = torch.where(lengths > 1e-3, 1 / lengths, 0)
    pixel_weights = 1 / rays.back_project(torch.ones_like(sinograms))

    def spread(values: Tensor) -> Tensor:
        return rays.back_project(values * ray_weights).mul_(pixel_weights)

    degree = min(iterations - 1, math.ceil(3 * math.sqrt(iterations)))
    series = Chebyshev.interpolate(lambda value: (1 - (1 - value) ** iterations) / value, degree, [0, 1]).coef
    term = before = spread(sinograms)
    total = term * series[0]
    for order, coefficient in enumerate(series[1:]):
        mapped = 2 * spread(rays.project(term)) - term
        before, term = term, 2 * mapped - before if order else mapped
        total += coefficient * term
    return total


def _measure(
    images: Tensor,
    spacing_mm: tuple[float, float],
    trajectory: Trajectory,
    headings: np.ndarray,
    cells: int,
    arc: float,
) -> tuple[Tensor, Tensor]:
    """The sinograms of the limb as it moves within the slice, and each ray's (views, cells) axial shift in slices."""
    width = STRIP if trajectory.geometry.fan_per_mm else cells
    middle_px = np.arange(0, cells, width) + (width - cells) / 2
    heading = headings[:, None]
    overscan = math.radians(trajectory.geometry.overscan_deg)
    turned = heading - headings[0] - trajectory.geometry.fan_per_mm * spacing_mm[1] * middle_px + overscan
    x_mm, y_mm, z_mm, angle_deg, *_ = np.moveaxis(trajectory.about((0, 0, 0)).at(turned / (arc + 2 * overscan)), -1, 0)
    offset_px = middle_px - along_and_across((x_mm, y_mm), heading)[1] / spacing_mm[1]
    with _rays(images, (heading - np.radians(angle_deg)).ravel(), offset_px.ravel(), width) as rays:
        sinograms = rays.project(images).view(len(images), len(headings), cells)
    return sinograms, images.new_tensor(z_mm / spacing_mm[0]).repeat_interleave(width, 1)


def _shifted_axially(sinograms: Tensor, axial_shift: Tensor) -> Tensor:
    """Each ray taken from ``axial_shift`` slices earlier, by cubic interpolation. The end slices repeat outwards."""
    slices, _, cells = sinograms.shape
    source = (torch.arange(slices, device=axial_shift.device)[:, None] - axial_shift[:, None] + 0.5) / slices
    cell = (torch.arange(cells, device=axial_shift.device) + 0.5) / cells
    grid = 2 * torch.stack([cell.expand_as(source), source], -1) - 1
    by_view = functional.grid_sample(sinograms.transpose(0, 1)[:, None], grid, "bicubic", "border", False)
    return by_view[:, 0].transpose(0, 1)


def rescan(
    volume: Tensor, spacing_mm: tuple[float, float], trajectory: Trajectory, protocol: Protocol, wanted: range
) -> Tensor:
    """The wanted slices of a (z, y, x) volume as the protocol scans them. ``spacing_mm`` is (slice, pixel).

    It works on the device that the volume lies on, or on the CPU if this build of ASTRA has no CUDA.
    """
    if trajectory.tilt_deg.any() or trajectory.geometry.cone_rad is not None:
        raise InputError("the astra engine has no tilt and no cone: use the fourier engine")
    device = volume.device if volume.is_cuda and _astra().use_cuda() else torch.device("cpu")
    level = border_level(volume)
    images = apodise(volume.to(device), level).permute(2, 0, 1)
    if iterative := protocol.reconstruction == "sirt":
        side = max(protocol.matrix, *volume.shape[1:])
        top, left = (math.ceil((side - size) / 2) for size in images.shape[1:])
        images = functional.pad(images, (left, left, top, top))
    cells = STRIP * math.ceil(math.hypot(*images.shape[1:]) / STRIP)
    arc = math.radians(protocol.arc_deg)
    headings = math.radians(trajectory.seam_deg) + arc * np.arange(protocol.views) / protocol.views
    sinograms, axial_shift = _measure(images, spacing_mm, trajectory, headings, cells, arc)
    if trajectory.poses[:, 2].any():
        sinograms = _shifted_axially(sinograms, axial_shift)
    kept = slice(wanted.start, wanted.stop)
    with _rays(images[kept], headings, np.zeros(protocol.views), cells) as rays:
        images = sirt(rays, sinograms[kept], protocol.iterations) if iterative else fbp(rays, sinograms[kept])
    top, left = ((size - padded) // 2 for size, padded in zip(volume.shape[1:], images.shape[1:], strict=True))
    return functional.pad(images, (left, left, top, top)).to(volume.device) + level
