"""Motion-free slabs to train on: the built-in phantoms, or a user's scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.utils import ensure_tuple
from torch import Tensor

from stillscan.devices import usable_device
from stillscan.errors import InputError
from stillscan.hrpqct.eswgan.restore import MARGIN
from stillscan.hrpqct.framing import Framing
from stillscan.hrpqct.phantom import ANATOMY, HELD_OUT_SEEDS, TRAINING_SEEDS, VOXEL_MM, draw_phantom
from stillscan.hrpqct.simulator.fourier_engine import spectrum_for
from stillscan.io.reading import read_bone
from stillscan.training.manifest import Entry


@dataclass(frozen=True)
class Subject:
    """A (z, y, x) slab in the networks' grey scale, and where its bone is."""

    grey: Tensor
    spacing_mm: tuple[float, float, float]
    framing: Framing


def _with_streaky_noise(hu: Tensor, rng: np.random.Generator) -> Tensor:
    """Add up to 200 HU of noise along one direction, as a wide limb casts it, so that it is not taken for motion."""
    spectrum = spectrum_for(hu.shape[1:], hu.device)
    along = torch.exp(rng.uniform(0.5, 3) * torch.cos(2 * spectrum.heading + rng.uniform(0, 2 * np.pi)))
    gain = along * spectrum.radius.sqrt() * torch.exp(-((spectrum.radius / rng.uniform(0.2, 0.35)) ** 2))
    generator = torch.Generator(hu.device).manual_seed(int(rng.integers(2**31)))
    noise = spectrum.image(spectrum.of(torch.randn(hu.shape, generator=generator, device=hu.device)) * gain)
    return hu + noise * (max(0.0, rng.uniform(-80, 200)) / noise.std())


class Subjects:
    """Draws a slab from one of the scans in ``data``, or a new phantom if there are none.

    Args:
        sites: the phantoms' sites; by default all of them.
        size: the side of a phantom in pixels. One size for all lets them share a projector.
        held_out: draw phantoms that training never sees.
    """

    def __init__(
        self,
        data: Sequence[Entry] = (),
        *,
        sites: Sequence[str] | None = None,
        slices: int = 16,
        size: int = 640,
        held_out: bool = False,
        device: str | torch.device = "auto",
    ) -> None:
        self.data, self.slices, self.size = data, slices, size
        named = ensure_tuple(sites or ())  # a user's own names have no phantom to validate on
        self.sites = [site for site in named if site in ANATOMY or not held_out] or list(ANATOMY)
        self.held_out, self.device = held_out, usable_device(device)

    def draw(self, rng: np.random.Generator) -> Subject:
        values, spacing_mm = self._read(rng) if self.data else self._phantom(rng)
        framing = Framing.of(values)
        return Subject(framing.grey(values), spacing_mm, framing)

    def _phantom(self, rng: np.random.Generator) -> tuple[Tensor, tuple[float, float, float]]:
        phantom = draw_phantom(
            str(rng.choice(self.sites)),
            seed=int(rng.integers(*(HELD_OUT_SEEDS if self.held_out else TRAINING_SEEDS))),
            slices=self.slices,
            voxel_mm=VOXEL_MM * max(1.0, rng.uniform(0.4, 1.35)),  # up to the first XtremeCT's 82 µm
            size=(self.size, self.size),
            device=self.device,
        )
        return phantom.hu if self.held_out else _with_streaky_noise(phantom.hu, rng), phantom.spacing_mm

    def _read(self, rng: np.random.Generator) -> tuple[Tensor, tuple[float, float, float]]:
        entry = self.data[int(rng.integers(len(self.data)))]
        scan = read_bone(entry.image, entry.units)
        first = rng.integers(max(1, len(scan.voxels) - self.slices + 1))
        slab = torch.from_numpy(scan.voxels[first : first + self.slices].astype(np.float32)).to(self.device)
        framing = Framing.of(slab)
        if framing.span <= 0 or not framing.bone_map.any():
            raise InputError(f"{entry.image}: found no bone in slices {first} to {first + len(slab) - 1}")
        return slab[framing.box(MARGIN)], scan.spacing_mm
