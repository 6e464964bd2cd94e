"""Paint organs, one over another, as bent ellipsoids and tubes with soft edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from stillscan.ctp.simulation.noise import smooth_noise, upload

BEND_MM = 5.0
Box = tuple[slice, ...]


@dataclass(frozen=True)
class Shape:
    """The share of each voxel, within a box of the canvas, that a shape covers."""

    box: Box
    cover: Tensor


class Canvas:
    """The maps of a subject while they are painted. Places are (z, y, x) in mm from the middle of the heart."""

    def __init__(
        self,
        shape: Sequence[int],
        spacing_mm: Sequence[float],
        centre_mm: ArrayLike,
        rng: np.random.Generator,
        device: torch.device | str,
    ) -> None:
        self.shape, self.spacing_mm, self.rng, self.device = tuple(shape), np.array(spacing_mm), rng, device
        self.corner_mm = np.asarray(centre_mm) - (np.array(shape) - 1) / 2 * self.spacing_mm
        axes = [
            torch.arange(size, device=device) * step + start
            for size, step, start in zip(shape, spacing_mm, self.corner_mm.tolist(), strict=True)
        ]
        bends = [(0.7 * self.noise(35.0) + 0.3 * self.noise(12.0)) * BEND_MM / 2 for _ in range(3)]
        self.bend_mm = torch.stack(bends, -1).clamp_(-BEND_MM, BEND_MM)
        self.place_mm = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) + self.bend_mm
        self.edge_mm = float(max(rng.uniform(1.2, 2.6), 1.5 * spacing_mm[2]))
        self.maps = torch.zeros(5, *shape, device=device)
        self.hu, self.blood, self.flow, self.myocardium, self.aorta = self.maps
        self.hu.fill_(-1000.0)
        self.station = torch.zeros(self.shape, device=device)

    def noise(self, scale_mm: float) -> Tensor:
        return smooth_noise(self.shape, self.spacing_mm.tolist(), scale_mm, self.rng, self.device)

    def ellipsoid(self, centre_mm: ArrayLike, radii_mm: ArrayLike, axes: NDArray[np.float64] | None = None) -> Shape:
        """The rows of ``axes`` are the directions of the radii."""
        centre, radii = np.asarray(centre_mm), np.asarray(radii_mm)
        axes = np.eye(3) if axes is None else axes
        reach = np.linalg.norm(axes * radii[:, None], axis=0)
        box = self._box(centre - reach, centre + reach)
        unit = (self.place_mm[box] - self._tensor(centre)) @ self._tensor(axes.T / radii)
        radius = unit.norm(dim=-1)
        slope = (unit @ self._tensor(axes / radii[:, None] * self._sharpness())).norm(dim=-1)
        return Shape(box, (0.5 + (1 - radius) * radius.clamp_min(1e-3) / slope.clamp_min(1e-6)).clamp_(0, 1))

    def tube(self, path_mm: Sequence[ArrayLike], radius_mm: float) -> Shape:
        """Straight pieces with round ends."""
        path = np.array(path_mm, dtype=float)
        box = self._box(path.min(0) - radius_mm, path.max(0) + radius_mm)
        place = self.place_mm[box]
        cover, sharpness = place.new_zeros(place.shape[:-1]), self._tensor(self._sharpness())
        for start, end in pairwise(path):
            run, offset = end - start, place - self._tensor(start)
            along = (offset @ self._tensor(run / (run @ run))).clamp_(0, 1)
            offset -= along[..., None] * self._tensor(run)
            distance = offset.norm(dim=-1).clamp_min_(1e-3)
            width = (offset * sharpness).norm(dim=-1).clamp_min_(1e-3) / distance
            cover = torch.maximum(cover, 0.5 + (radius_mm - distance) / width)
        return Shape(box, cover.clamp_(0, 1))

    def tissue(self, shape: Shape, hu: float | Tensor, *, flow: float | Tensor = 0.0, myocardium: float = 0.0) -> None:
        self._paint(shape, (hu, 0.0, flow, myocardium, 0.0))

    def pool(self, shape: Shape, hu: float | Tensor, station: float, *, share: float = 1.0, aorta: float = 0.0) -> None:
        """Blood at one station, or tissue of which ``share`` is such blood."""
        self._paint(shape, (hu, share, 0.0, 0.0, aorta))
        own = shape.cover * share / self.blood[shape.box].clamp_min(1e-6)
        self.station[shape.box].lerp_(self.station.new_full((), station), own.clamp_(0, 1))

    def locate(self, places_mm: NDArray[np.float64]) -> NDArray[np.float64]:
        """Where (n, 3) places lie after bending, in mm from the centre of the grid."""
        found, bend_mm = places_mm, self.bend_mm.cpu().numpy()
        for _ in range(4):
            voxels = np.clip(np.rint((found - self.corner_mm) / self.spacing_mm), 0, np.array(self.shape) - 1)
            found = places_mm - bend_mm[tuple(voxels.T.astype(int))]
        return found - self.corner_mm - (np.array(self.shape) - 1) / 2 * self.spacing_mm

    def _paint(self, shape: Shape, values: Sequence[float | Tensor]) -> None:
        for target, value in zip(self.maps, values, strict=True):
            end = value[shape.box] if isinstance(value, Tensor) else target.new_full((), value)
            target[shape.box].lerp_(end, shape.cover)

    def _sharpness(self) -> NDArray[np.float64]:
        """Width of an edge across each axis."""
        return np.maximum(self.edge_mm, 1.2 * self.spacing_mm)

    def _box(self, low_mm: NDArray[np.float64], high_mm: NDArray[np.float64]) -> Box:
        margin = BEND_MM + self._sharpness()
        low = np.floor((low_mm - margin - self.corner_mm) / self.spacing_mm).clip(0).astype(int)
        high = np.ceil((high_mm + margin - self.corner_mm) / self.spacing_mm).clip(0).astype(int)
        return tuple(slice(start, stop) for start, stop in zip(low, high, strict=True))

    def _tensor(self, values: ArrayLike) -> Tensor:
        return upload(values, self.device)
