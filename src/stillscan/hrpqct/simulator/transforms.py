"""The simulator as MONAI transforms, for channel-first scans (c, x, y, z) and slices (c, x, y)."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.data.utils import affine_to_spacing
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_tensor

from stillscan.errors import InputError
from stillscan.hrpqct.phantom import VOXEL_MM
from stillscan.hrpqct.simulator.protocols import Protocol, protocol_named
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.hrpqct.trajectory import Trajectory


class RandBoneMotion(RandomizableTransform):
    """Rescan a motion-free image while the limb follows a random path. The result is float32 in the input's unit.

    The path that was drawn last is ``trajectory``. Seed the transform with ``set_random_state``.

    Args:
        protocol: ``scanner``, ``paper``, or a :class:`~stillscan.hrpqct.simulator.protocols.Protocol`.
        engine: ``fourier`` or ``astra``.
        spacing_mm: the voxel's size along x, y and z. By default a MetaTensor's own, and otherwise 60.7 µm.
        settings: fields of the named protocol, such as ``motion="step"`` or ``shift_mm=0.5``.
    """

    backend = [TransformBackends.TORCH]  # noqa: RUF012

    def __init__(
        self,
        protocol: str | Protocol = "scanner",
        *,
        engine: str = "fourier",
        prob: float = 1.0,
        spacing_mm: float | Sequence[float] | None = None,
        **settings: Any,
    ) -> None:
        RandomizableTransform.__init__(self, prob)
        self.protocol, self.engine, self.spacing_mm = protocol_named(protocol, **settings), engine, spacing_mm
        self.trajectory = Trajectory.still()

    def randomize(self, data: Any = None) -> None:
        super().randomize(None)
        rng = np.random.default_rng(self.R.randint(2**31))
        self.trajectory = self.protocol.draw(rng) if self._do_transform else Trajectory.still()

    def _spacing_zyx(self, image: NdarrayOrTensor) -> list[float]:
        spacing: Any = self.spacing_mm
        if spacing is None:
            has_own = isinstance(image, MetaTensor) and not torch.equal(image.affine, torch.eye(len(image.affine)))
            spacing = affine_to_spacing(image.affine, len(image.affine) - 1) if has_own else VOXEL_MM  # type: ignore[union-attr]
        return np.resize(np.asarray(spacing, float), 3)[::-1].tolist()

    def __call__(self, image: NdarrayOrTensor, randomize: bool = True) -> NdarrayOrTensor:
        if image.ndim not in (3, 4):
            raise InputError(f"a channel-first slice or scan is needed, not an array of shape {tuple(image.shape)}")
        if randomize:
            self.randomize()
        values = convert_to_tensor(image, torch.float32)
        if self._do_transform:
            stacks = values.reshape(*values.shape[:3], -1).permute(0, 3, 2, 1)
            spacing_mm = self._spacing_zyx(image)
            moved = [rescan(stack, spacing_mm, self.trajectory, self.protocol, engine=self.engine) for stack in stacks]
            values = torch.stack(moved).permute(0, 3, 2, 1).reshape(values.shape)
        return convert_to_dst_type(values, image, torch.float32)[0]


class RandBoneMotiond(RandomizableTransform, MapTransform):
    """:class:`RandBoneMotion` with one path for all keys, which is stored under ``trajectory_key`` if that is given."""

    backend = RandBoneMotion.backend

    def __init__(
        self,
        keys: KeysCollection,
        protocol: str | Protocol = "scanner",
        *,
        trajectory_key: str | None = None,
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self)
        self.motion, self.trajectory_key = RandBoneMotion(protocol, **settings), trajectory_key

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> RandBoneMotiond:
        super().set_random_state(seed, state)
        self.motion.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        moved = dict(data)
        self.motion.randomize()
        for key in self.key_iterator(moved):
            moved[key] = self.motion(moved[key], randomize=False)
        if self.trajectory_key:
            moved[self.trajectory_key] = self.motion.trajectory.to_dict()
        return moved
