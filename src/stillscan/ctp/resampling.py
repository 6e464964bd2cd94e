"""The one resampling of the original data: cubic B-spline interpolation, equal to ITK's ``sitkBSpline``.

Linear interpolation blurs a frame more the nearer its shift is to half a voxel, which would put the motion back into
the curves. An interpolating cubic spline keeps frames almost equally sharp.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Device, Grid, separable

MARGIN = 2
"""Mirrored coefficients kept on each side, which the taps of a point in an outer voxel reach."""

BATCH_VOXELS = {"cpu": 2**17, "cuda": 2**24}
"""Voxels interpolated at once: what stays in a CPU's cache, and what keeps a GPU busy."""


def resample(
    series: Tensor, grid: Grid, field: Field, *, fill: float, padding: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Warp a series (t, z, y, x) on ``grid``, a frame at a time, on the field's device.

    Args:
        fill: the value of voxels for which nothing was scanned.
        padding: (z, y, x), true where the series holds no measurement. Those values never reach the result.

    Returns:
        The warped series and the mask of its voxels that come from a measurement, on the series' device. The dtype is
        kept: integers are rounded and held in range. A frame whose field is zero keeps its measured values exactly.
    """
    device = field.shift_mm.device
    prefilters = [_prefilter(n, device) for n in grid.shape]
    padding = padding.to(device) if padding is not None and padding.any() else None
    donors = None if padding is None else nearest_measured(padding)
    moves = field.shift_mm.flatten(1).any(1).tolist()
    warped, valid = torch.empty_like(series), torch.empty_like(series, dtype=torch.bool)
    for t, frame in enumerate(series):
        if not moves[t]:
            valid[t] = True if padding is None else ~padding
            warped[t] = frame.masked_fill(~valid[t], fill)
            continue
        values = frame.to(device).float()
        coefficients = separable(values if donors is None else values.take(donors), prefilters)
        values, measured = _interpolate(coefficients, grid, field[t], padding)
        if not series.is_floating_point():
            limits = torch.iinfo(series.dtype)
            values = values.round_().clamp_(limits.min, limits.max)
        warped[t], valid[t] = values.masked_fill_(~measured, fill).to(series.dtype), measured
    return warped, valid


def nearest_measured(padding: Tensor) -> Tensor:
    """For each voxel, the flat index of the nearest voxel without padding in its row, or else its column or stack."""
    donors = torch.arange(padding.numel(), device=padding.device).view(padding.shape)
    for axis in (2, 1, 0):
        n = padding.shape[axis]
        place = torch.arange(n, device=padding.device, dtype=torch.int32).view(-1, *[1] * (2 - axis))
        before = torch.where(padding, -2 * n, place).cummax(axis).values
        after = torch.where(padding, 3 * n, place).flip(axis).cummin(axis).values.flip(axis)
        nearest = torch.where(place - before <= after - place, before, after).clamp(0, n - 1).long()
        donors, padding = donors.gather(axis, nearest), padding.gather(axis, nearest)
    return donors


def _prefilter(n: int, device: Device) -> Tensor:
    """The matrix from n samples to the coefficients of their interpolating spline, with mirrored margins."""
    period = max(2 * n - 2, 1)
    place = torch.arange(-MARGIN, n + MARGIN) % period
    mirror = torch.eye(n, dtype=torch.float64)[torch.minimum(place, period - place)]
    sampling = (mirror[1:-3] + 4 * mirror[2:-2] + mirror[3:-1]) / 6
    matrix = mirror @ torch.linalg.inv(sampling)
    return matrix.masked_fill(matrix.abs() < 1e-9, 0).to(device, torch.float32)  # denormal numbers are slow


def _weights(fraction: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The weights of the four taps around a point that lies ``fraction`` past the second."""
    rest, square = 1 - fraction, fraction * fraction
    first, last = rest * rest * rest / 6, square * fraction / 6
    second = torch.add(2 / 3 - square, last, alpha=3)
    return first, second, 1 - first - second - last, last


def _lookups(at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Two places whose linear interpolations add up to the four taps around ``at``, and the second's share."""
    cell = at.floor()
    _, second, third, last = _weights(at - cell)
    share = third + last
    return torch.addcdiv(cell - 1, second, 1 - share), torch.addcdiv(cell + 1, last, share), share


def _interpolate(coefficients: Tensor, grid: Grid, field: Field, padding: Tensor | None) -> tuple[Tensor, Tensor]:
    """One frame's spline at the field's targets, and whether each target lies in a measured voxel.

    The 64 taps are four bilinear lookups in each of four slices (Sigg and Hadwiger, GPU Gems 2, chapter 20). The slices
    are laid end to end as one tall image, because torch vectorises its 2D sampler and not its 3D one.
    """
    device = coefficients.device
    depth, height, width = grid.shape
    _, rows, columns = coefficients.shape
    along_z, along_y, along_x = field.grid.interpolation_to(grid, device)
    steps = torch.stack([field.shift_mm[0, axis] / grid.spacing_mm[axis] for axis in range(3)])
    steps = (along_z @ steps.flatten(-2)).unflatten(-1, steps.shape[-2:])
    z_index, y_index, x_index = (torch.arange(n, device=device, dtype=torch.float32) for n in grid.shape)
    values = torch.empty(grid.shape, device=device)
    measured = torch.empty(grid.shape, device=device, dtype=torch.bool)
    tall = coefficients.contiguous().as_strided((4, 4, (depth + 1) * rows, columns), (0, rows * columns, columns, 1))
    batch = max(1, BATCH_VOXELS.get(device.type, 2**20) // (height * width))
    for start in range(0, depth, batch):
        part = slice(start, start + batch)
        z, y, x = along_y @ steps[:, part] @ along_x.T
        wanted = z.add_(z_index[part, None, None]), y.add_(y_index[:, None]), x.add_(x_index)
        z, y, x = (at.clamp(-0.5, n - 0.5001) for at, n in zip(wanted, grid.shape, strict=True))
        measured[part] = (z == wanted[0]) & (y == wanted[1]) & (x == wanted[2])
        if padding is not None:
            k, j, i = ((at + 0.5).long() for at in (z, y, x))
            measured[part] &= ~padding.take((k * height + j) * width + i)
        cell = z.floor()
        *ys, y_share = _lookups(y)
        *xs, x_share = _lookups(x)
        top = (cell + (MARGIN - 1)) * rows + (MARGIN + 0.5 - tall.shape[2] / 2)
        ys = [(at + top) * (2 / tall.shape[2]) for at in ys]
        xs = [(at + (MARGIN + 0.5 - columns / 2)) * (2 / columns) for at in xs]
        places = torch.empty(4, *z.shape, device=device, dtype=torch.complex64)
        for n, place in enumerate(places):
            torch.complex(xs[n % 2], ys[n // 2], out=place)  # the quickest way to interleave x and y
        taps = functional.grid_sample(tall, torch.view_as_real(places.flatten(1, 2)), align_corners=False)
        taps = taps.unflatten(2, z.shape[:2])
        slices = taps[0].lerp_(taps[1], x_share).lerp_(taps[2].lerp_(taps[3], x_share), y_share)
        total = values[part].zero_()
        for one, weight in zip(slices, _weights(z - cell), strict=True):
            total.addcmul_(one, weight)
    return values, measured
