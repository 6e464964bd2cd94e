"""The bones that may each move on their own, and their place on each level's grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from stillscan.hrpqct.refocus.anatomy import SMALLEST_BODY_MM2, bone_share, distance_mm, label_bodies
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.prior import UNIT

CONTEXT_MM = 1.8
"""How far around a bone the prior looks."""

SUPPORT_MM = 0.9
"""How far around a bone the image counts as that bone."""

SPECK = 0.02
"""What is smaller than this share of the largest bone is left out."""


@dataclass(frozen=True)
class Window:
    """A body on one level's grid.

    Attributes:
        box: rows and columns that the prior looks at.
        centre_mm: x, y and z of the box's centre, from the region's.
        territory: (y, x) of the level: 1 where this is the nearest body. All bodies' add up to 1.
        support: likewise, but only close to the bone.
        bone: likewise, the share of slices in which a pixel lies in the bone.
    """

    box: tuple[slice, slice]
    centre_mm: tuple[float, float, float]
    territory: Tensor
    support: Tensor
    bone: Tensor

    def crop(self, images: Tensor) -> Tensor:
        return images[(..., *self.box)]


@dataclass(frozen=True)
class Body:
    """Maps (y, x) over the region, with cells of ``cell_mm``: see ``Window``."""

    territory: NDArray[np.float64]
    bone: NDArray[np.float64]
    cell_mm: float

    @cached_property
    def area_mm2(self) -> float:
        return float(self.bone.sum()) * self.cell_mm**2

    @cached_property
    def centre_mm(self) -> tuple[float, float, float]:
        y, x = (ndimage.center_of_mass(self.bone) - (np.array(self.bone.shape) - 1) / 2) * self.cell_mm
        return float(x), float(y), 0.0

    @cached_property
    def radius_mm(self) -> float:
        """The RMS distance of the bone from its centre along one direction."""
        return (
            float(np.sqrt(np.trace(np.cov(np.indices(self.bone.shape).reshape(2, -1), aweights=self.bone.ravel())) / 2))
            * self.cell_mm
        )

    @property
    def whole(self) -> bool:
        """Whether the bone stays clear of the image's edge."""
        return not (self.bone[[0, -1]].any() or self.bone[:, [0, -1]].any())

    def on_grid(self, values: NDArray[np.float64], shape: tuple[int, ...], pixel_mm: float) -> NDArray[np.float64]:
        """One of the maps on another grid (y, x) with the same centre."""
        scale = pixel_mm / self.cell_mm
        offset = (np.array(values.shape) - 1 - scale * (np.array(shape) - 1)) / 2
        return ndimage.affine_transform(values, [scale, scale], offset, shape, order=1, mode="nearest")

    def window(self, level: Level) -> Window:
        shape, pixel_mm = tuple(level.volume.shape[1:]), level.spacing_mm[1]
        maps = self.territory, distance_mm(self.bone > 0, self.cell_mm), self.bone
        territory, apart_mm, bone = (self.on_grid(values, shape, pixel_mm) for values in maps)
        rows, columns = ndimage.find_objects((apart_mm < CONTEXT_MM).astype(np.int8))[0]
        y, x = ((s.start + s.stop - size) / 2 * pixel_mm for s, size in zip((rows, columns), shape, strict=True))
        support = territory * np.clip(2 - 2 * apart_mm / SUPPORT_MM, 0, 1)
        return Window((rows, columns), (x, y, 0.0), *(level.volume.new_tensor(m) for m in (territory, support, bone)))


def find_bodies(slices: Tensor, cell_mm: float) -> list[Body]:
    """The bodies in some slices (n, y, x) of a coarse level, the largest first."""
    share = bone_share(UNIT * slices.cpu().numpy(), cell_mm)
    parts, count = ndimage.label(share > 0)
    if not count:
        return [Body(np.ones_like(share), np.ones_like(share), cell_mm)]
    sizes = np.bincount(parts.ravel(), share.ravel())
    at_edge = np.isin(np.arange(count + 1), np.r_[parts[[0, -1]].ravel(), parts[:, [0, -1]].ravel()])
    smallest = np.where(at_edge, min(SMALLEST_BODY_MM2 / cell_mm**2, sizes.max() / 2), SPECK * sizes.max())
    share = share * (sizes > smallest)[parts]  # specks are no bones, nor are the streaks that gather at the edge
    labels = label_bodies(share, cell_mm)
    owns = (labels == number for number in range(labels.max() + 1))
    return [Body(ndimage.gaussian_filter(own.astype(float), 0.15 / cell_mm), share * own, cell_mm) for own in owns]
