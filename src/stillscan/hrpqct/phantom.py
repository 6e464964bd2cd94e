"""A procedural HR-pQCT scan in Hounsfield units: the built-in training set."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stillscan.errors import InputError

TRAINING_SEEDS, HELD_OUT_SEEDS = (10**6, 2**31), (10**5, 10**6)
"""Smaller seeds, which people type, are in neither range."""

VOXEL_MM = 0.0607


@dataclass(frozen=True)
class Site:
    """Typical dimensions of a site. Each phantom varies them."""

    radii_mm: tuple[float, float]
    corners: int
    cortex_mm: tuple[float, float]
    taper: float
    neighbour_radius_mm: float
    neighbour_gap_mm: tuple[float, float]
    trabecular_depth_mm: float = math.inf
    pore_rarity: tuple[float, float] = (1.7, 3.2)
    ends: bool = False


ANATOMY = {
    "distal_radius": Site((14.0, 9.0), 4, (0.35, 1.1), 0.018, 7.0, (1.0, 3.0)),
    "distal_tibia": Site((18.5, 16.0), 3, (0.6, 1.8), 0.010, 7.5, (1.5, 4.0)),
    "diaphyseal_radius": Site((7.2, 5.6), 3, (2.4, 3.6), 0.002, 5.5, (8.0, 12.0), 0.6, (2.4, 3.4)),
    "diaphyseal_tibia": Site((13.0, 10.0), 3, (4.0, 6.2), 0.002, 6.0, (8.0, 14.0), 1.6, (2.2, 3.2)),
    "joint": Site((8.5, 7.0), 4, (0.15, 0.55), 0.02, 4.0, (1.0, 6.0), pore_rarity=(0.8, 2.6), ends=True),
}
SITES = ("distal_radius", "distal_tibia", "diaphyseal_radius", "diaphyseal_tibia")
"""The four standard sites. ``joint``, where two bones end within the stack, can be drawn too."""


@dataclass(frozen=True)
class Phantom:
    """A scan (z, y, x), the noise within it, the true compartments of its main bone, and where the second bone is."""

    hu: Tensor
    noise_hu: Tensor
    voxel_mm: float
    periosteal: Tensor
    cortical: Tensor
    neighbour: Tensor

    @property
    def trabecular(self) -> Tensor:
        return self.periosteal & ~self.cortical

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        return (self.voxel_mm,) * 3


class _Canvas:
    """A grid in mm, centred on the main bone, and random fields over it."""

    def __init__(self, shape: tuple[int, int, int], voxel_mm: float, seed: int, device: torch.device | str) -> None:
        self.shape, self.voxel_mm, self.device = shape, voxel_mm, torch.device(device)
        self.rng = np.random.default_rng([seed, 1])
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.axes = [(torch.arange(n, device=self.device) - (n - 1) / 2) * voxel_mm for n in shape]
        self.z, self.y, self.x = self.axes[0][:, None, None], self.axes[1][:, None], self.axes[2]

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def field(self, width_mm: float, length_mm: float | None = None) -> Tensor:
        """A smooth Gaussian field of unit variance, correlated over ``width_mm`` in plane and ``length_mm`` along z."""
        bases = []
        for axis, scale in zip(self.axes, (length_mm or width_mm, width_mm, width_mm), strict=True):
            count = math.ceil(len(axis) * self.voxel_mm / scale) + 4
            knots = torch.arange(count, device=self.device) - (count - 1) / 2
            bases.append(functional.normalize(torch.exp(-((axis[:, None] / scale - knots) ** 2) / 1.5), dim=1))
        coarse = self.noise(*(basis.shape[1] for basis in bases))
        return bases[1] @ torch.tensordot(bases[0], coarse, 1) @ bases[2].T

    def solid(self, inside_mm: Tensor) -> Tensor:
        """The share of each voxel that lies within a surface, given the distance to it."""
        return (inside_mm / self.voxel_mm + 0.5).clamp_(0, 1)


def _depth(
    canvas: _Canvas, site: Site, radii: tuple[float, float], centre: tuple[float, float], angle: float
) -> Tensor:
    """Distance in mm beneath the surface of one bone, a rounded polygon that tapers and leans."""
    x = canvas.x - centre[0] - canvas.uniform(-0.12, 0.12) * canvas.z
    y = canvas.y - centre[1] - canvas.uniform(-0.12, 0.12) * canvas.z
    u, v = (
        (x * math.cos(angle) + y * math.sin(angle)) / radii[0],
        (y * math.cos(angle) - x * math.sin(angle)) / radii[1],
    )
    bearing = torch.linspace(-math.pi, math.pi, 4096, device=canvas.device)
    outline = torch.ones_like(bearing)
    for order in range(3, 13):
        size = canvas.uniform(0.03, 0.09) if order == site.corners else canvas.uniform(0, 0.45) / order**2
        outline += size * torch.cos(order * bearing + canvas.uniform(0, 2 * math.pi))
    polar = torch.atan2(v, u)
    place = (polar + math.pi) * (4094.99 / (2 * math.pi))
    edge = torch.lerp(outline[place.int()], outline[place.int() + 1], place.frac())
    scale = (1 + site.taper * canvas.uniform(-1.3, 1.3) * canvas.z).clamp_min(0.3)
    return (scale - torch.hypot(u, v) / edge) / torch.hypot(polar.cos() / radii[0], polar.sin() / radii[1])


def _joint(
    canvas: _Canvas, site: Site, head: Tensor, radii: tuple[float, float], angle: float
) -> tuple[Tensor, Tensor]:
    """Depths of a bone that ends in a dome, and of the one that faces it across a joint space."""
    dome = (canvas.x**2 + canvas.y**2) / canvas.uniform(12, 30) + 0.4 * canvas.field(3.0, 50.0)
    height = (canvas.z * float(canvas.rng.choice([-1, 1])) + dome - canvas.uniform(0, 4)) * 0.8
    socket = _depth(canvas, site, radii, (canvas.uniform(-2, 2), canvas.uniform(-2, 2)), angle + 0.4)
    return -torch.logaddexp(-head, height), -torch.logaddexp(-socket, canvas.uniform(0.3, 1.2) - height)


def _trabeculae(canvas: _Canvas, site: Site, beneath_mm: Tensor) -> Tensor:
    """Bone fraction of a foam: perforated plates where two cells meet, and rods where three do.

    A voxel's cell is whichever of several random fields is highest there. The fields are stretched along z, sheared,
    and gathered into sheets that follow the cortex.
    """
    where = (beneath_mm > -0.2) & (beneath_mm < 3 * site.trabecular_depth_mm)
    beneath = beneath_mm[where]
    width = canvas.uniform(0.29, 0.48) * (0.9 if site.ends else 1)
    stretch, swirl, angle = canvas.uniform(1.0, 1.35), canvas.uniform(0.3, 1.5), canvas.uniform(0, math.pi)
    lean = canvas.uniform(-0.25, 0.25) * canvas.z
    u = (canvas.x * math.cos(angle) + canvas.y * math.sin(angle)) * stretch + swirl * canvas.field(4.0) + lean
    v = (canvas.y * math.cos(angle) - canvas.x * math.sin(angle)) / stretch + swirl * canvas.field(4.0)
    w = (canvas.z / canvas.uniform(1.2, 2.6)).expand(canvas.shape)
    place = torch.stack([u[where], v[where], w[where]], -1) / width
    if not len(place):
        return torch.zeros_like(beneath_mm)
    sizes = [2 * math.ceil(3 * extent + 8) for extent in place.abs().amax(0).tolist()]
    frequency = (
        torch.fft.fftfreq(sizes[2])[:, None, None],
        torch.fft.fftfreq(sizes[1])[:, None],
        torch.fft.rfftfreq(sizes[0]),
    )
    along_z, along_y, along_x = (((6 * math.pi * f) ** 2).to(canvas.device) for f in frequency)
    squared = along_z + along_y + along_x
    band = squared**0.75 * torch.exp(-squared / 2)
    fields = torch.fft.irfftn(torch.fft.rfftn(canvas.noise(6, *sizes[::-1]), dim=(1, 2, 3)) * band, dim=(1, 2, 3))
    grid = place * 6 / place.new_tensor(sizes)
    fields = functional.grid_sample(fields[None] / fields.std(), grid[None, None, None], align_corners=False)[
        0, :, 0, 0
    ]
    phases = torch.arange(5, device=canvas.device)[:, None] * (0.8 * math.pi)
    sheets = canvas.uniform(0, 1.5) * torch.exp(-beneath / canvas.uniform(2, 9))
    first, second, third = (fields[:5] + sheets * torch.cos(beneath / (1.1 * width) + phases)).T.topk(3).values.T
    vigour = 1 + canvas.uniform(0.03, 0.15) * canvas.field(2.5)[where] + 0.14 * canvas.field(0.5)[where]
    vigour = vigour * (1 - canvas.uniform(0, 0.55) * (1 - torch.exp(-beneath / 5))) + 0.4 * torch.exp(-beneath / 0.5)
    vigour = vigour * torch.exp(-((beneath / site.trabecular_depth_mm) ** 2))
    half_mm, slope = canvas.uniform(0.04, 0.07) * vigour, (0.7 + 0.5 * (first - third)) * 1.5 / width
    kept = (fields[5] + canvas.uniform(0.4, 1.8) + 1.5 * (vigour - 1)) * 0.5 * width
    plates = torch.minimum(half_mm - (first - second) / slope, kept)
    rods = torch.minimum(1.6 * half_mm - (first - third) / slope, kept + 0.25 * vigour)
    return torch.zeros_like(beneath_mm).masked_scatter_(
        where, canvas.solid(torch.maximum(plates, rods) - 0.03 * (vigour < 0.2))
    )


def _soft_tissue(canvas: _Canvas, depth_mm: Tensor) -> Tensor:
    """Fat, muscle and tendons in HU, and air beyond the skin."""
    muscle = canvas.solid(canvas.field(2.5, 12.0) + canvas.uniform(-0.5, 1.0))
    tendon = canvas.solid(canvas.field(1.5, 20.0) - 1.6)
    tissue = canvas.uniform(-110, -40) + canvas.uniform(60, 150) * muscle + 60 * tendon + 15 * canvas.field(0.6, 2.0)
    skin = canvas.solid(depth_mm + canvas.uniform(3.5, 14) * torch.exp(0.3 * canvas.field(9.0, 20.0)))
    return (tissue + 1000) * skin - 1000


def _scanned(canvas: _Canvas, hu: Tensor) -> tuple[Tensor, Tensor]:
    """The image with the scanner's blur, and noise that is ramp-filtered and streaky in varying directions."""
    blur_mm = canvas.uniform(0.052, 0.072)
    fy = torch.fft.fftfreq(hu.shape[1], canvas.voxel_mm, device=canvas.device)[:, None]
    fx = torch.fft.rfftfreq(hu.shape[2], canvas.voxel_mm, device=canvas.device)
    radius, bearing = torch.hypot(fy, fx), torch.atan2(fy, fx)

    def blurred(volume: Tensor, sigma_mm: float, gain: Tensor | float = 1.0) -> Tensor:
        along_z = torch.softmax(-(((canvas.axes[0][:, None] - canvas.axes[0]) / sigma_mm) ** 2) / 2, 1)
        spectrum = torch.fft.rfft2(torch.tensordot(along_z, volume, 1))
        return torch.fft.irfft2(spectrum * (gain * torch.exp(-2 * (math.pi * sigma_mm * radius) ** 2)), hu.shape[1:])

    def grain() -> Tensor:
        broad, narrow = (torch.cos(2 * bearing + canvas.uniform(0, 2 * math.pi)) for _ in range(2))
        line_of_bones = canvas.uniform(0, 1.1) * torch.exp(2 ** canvas.uniform(1, 5) * (narrow - 1))
        streaks = torch.exp(canvas.uniform(0, 0.8) * broad + line_of_bones)
        noise = blurred(canvas.noise(*hu.shape), 0.85 * blur_mm, radius ** canvas.uniform(0.25, 0.55) * streaks)
        return noise / noise.std()

    mix = 0.5 * canvas.field(8.0, 50.0)
    deviation = canvas.uniform(120, 230) * min(1, 1.2 * VOXEL_MM / canvas.voxel_mm)
    return blurred(hu, blur_mm), (grain() * mix.cos() + grain() * mix.sin()) * deviation


def draw_phantom(
    site: str = "distal_radius",
    *,
    seed: int = 0,
    slices: int = 16,
    voxel_mm: float = VOXEL_MM,
    size: tuple[int, int] | None = None,
    margin_mm: float = 2.5,
    device: torch.device | str = "cpu",
) -> Phantom:
    """Draw a motion-free scan: porous cortex, plates and rods, a second bone, soft tissue, blur and noise.

    Args:
        site: one of ``SITES``, or ``joint``.
        seed: the subject. The same seed, size and kind of device give the same scan.
        size: rows and columns. By default the main bone and ``margin_mm`` around it, which may cut the second bone.
    """
    if site not in ANATOMY:
        raise InputError(f"unknown site {site!r}: choose from {', '.join(ANATOMY)}")
    anatomy, rng = ANATOMY[site], np.random.default_rng([seed, 0])
    build, angle = rng.uniform(0.85, 1.1), rng.uniform(0, 2 * math.pi)
    radii = (anatomy.radii_mm[0] * build, anatomy.radii_mm[1] * build * rng.uniform(0.92, 1.08))
    extents = [
        math.hypot(radii[0] * f(angle), radii[1] * g(angle)) for f, g in ((math.sin, math.cos), (math.cos, math.sin))
    ]
    rows, columns = size or [2 * round((1.15 * extent + margin_mm) / voxel_mm) for extent in extents]
    rim = 4  # the blur wraps around the canvas
    canvas = _Canvas((slices, rows + 2 * rim, columns + 2 * rim), voxel_mm, seed, device)

    main = _depth(canvas, anatomy, radii, (0, 0), angle)
    if anatomy.ends:
        main, other = _joint(canvas, anatomy, main, radii, angle)
    else:
        radius = anatomy.neighbour_radius_mm * build
        away = 1.1 * (radii[0] + radius) + canvas.uniform(*anatomy.neighbour_gap_mm)
        other = _depth(
            canvas, anatomy, (radius, 0.85 * radius), (away * math.cos(angle), away * math.sin(angle)), angle
        )
        other = torch.minimum(other, -main - 0.6)
    roughness = canvas.uniform(0.01, 0.05) * canvas.field(0.35, 0.8) + canvas.uniform(0.03, 0.15) * canvas.field(
        1.5, 3.0
    )
    roughness *= 1 if math.isinf(anatomy.trabecular_depth_mm) else 0.3
    depth = torch.maximum(main, other) + roughness

    usual_mm = canvas.uniform(*anatomy.cortex_mm)
    cortex_mm = usual_mm * torch.exp(min(0.3, 0.35 / usual_mm) * canvas.field(4.0, 8.0)) * (1 - 0.3 * (other > main))
    cortex_mm += min(0.15 * usual_mm, 0.12) * canvas.field(0.3, 0.9)
    inwards = (depth / cortex_mm).clamp(0, 1)
    pores = canvas.solid(
        (canvas.field(canvas.uniform(0.07, 0.13), 0.7) - canvas.uniform(*anatomy.pore_rarity) + 1.3 * inwards**2) * 0.1
    )
    cortex = canvas.solid(cortex_mm - depth)
    bone = canvas.solid(depth) * torch.lerp(_trabeculae(canvas, anatomy, depth - cortex_mm), 1 - pores, cortex)
    marrow = torch.lerp(
        _soft_tissue(canvas, depth), canvas.uniform(-90, 30) + 20 * canvas.field(1.0), canvas.solid(depth)
    )
    mineral = canvas.uniform(2050, 2600) * (1 + 0.03 * canvas.field(0.5, 2.0)) * (0.9 + 0.1 * cortex)
    inner = np.s_[:, rim:-rim, rim:-rim]
    periosteal = ((depth > 0) & (main > other))[inner]
    image, noise = (part[inner] for part in _scanned(canvas, torch.lerp(marrow, mineral, bone)))
    cortical, neighbour = periosteal & (cortex[inner] > 0.5), (depth > 0)[inner] & ~periosteal
    return Phantom((image + noise).contiguous(), noise, voxel_mm, periosteal, cortical, neighbour)
