"""How a scan is taken and reconstructed, and what motion is drawn for it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stillscan.errors import InputError
from stillscan.hrpqct.trajectory import KINDS, Trajectory, draw_trajectory

RECONSTRUCTIONS = ("ideal", "fbp", "sirt")

Span = float | tuple[float, float]
"""A value, or the range that it is drawn from."""


def require(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")


def _ends(name: str, span: Span, low: float, high: float) -> tuple[float, float]:
    first, last = np.broadcast_to(np.asarray(span, float), 2).tolist()
    if not low <= first <= last <= high:
        raise InputError(f"{name} must lie between {low:g} and {high:g}, not {span}")
    return first, last


@dataclass(frozen=True, kw_only=True)
class Protocol(ABC):
    """Parallel views, evenly spread over ``arc_deg``.

    Attributes:
        motion: one of the protocol's ``motions``. With ``none``, only the reconstruction's blur is left.
        reconstruction: ``sirt`` or ``fbp``, with their blur, or ``ideal``, which changes only what the motion changes.
            ASTRA has no ideal reconstruction, and uses FBP for it.
        matrix: the side of SIRT's grid in pixels, or the image's if that is larger. A larger grid converges slower.
        pixel_mm: a finer image is resampled to this pixel for the scan, and back afterwards.
    """

    arc_deg: ClassVar[int]
    motions: ClassVar[tuple[str, ...]]
    motion: str
    views: int
    reconstruction: str
    iterations: int = 500
    matrix: int = 1024
    pixel_mm: float | None = None

    def __post_init__(self) -> None:
        require("motion", self.motion, self.motions)
        require("reconstruction", self.reconstruction, RECONSTRUCTIONS)
        _ends("views", self.views, 16, 20_000)
        _ends("iterations", self.iterations, 1, 100_000)
        _ends("matrix", self.matrix, 1, 8192)

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Trajectory:
        """A random path of this protocol's kind."""


@dataclass(frozen=True, kw_only=True)
class ScannerProtocol(Protocol):
    """An XtremeCT II: 900 views over 180°, each ray timed by its place in the fan, and any rigid path.

    Attributes:
        shift_mm, angle_deg, tilt_deg: the motion's size. Small and large shifts and rotations are alike by ratio.
    """

    arc_deg: ClassVar[int] = 180
    motions: ClassVar[tuple[str, ...]] = ("any", *KINDS, "mixed", "none")
    motion: str = "any"
    views: int = 900
    reconstruction: str = "ideal"
    shift_mm: Span = (0.2, 1.2)
    angle_deg: Span = (0.5, 4.0)
    tilt_deg: Span = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spans()
        _ends("tilt_deg", self.tilt_deg, 0, 5)

    def _spans(self) -> tuple[tuple[float, float], ...]:
        return _ends("shift_mm", self.shift_mm, 0, 10), _ends("angle_deg", self.angle_deg, 0, 20)

    def draw(self, rng: np.random.Generator) -> Trajectory:
        if self.motion == "none":
            return Trajectory.still()
        kind = str(rng.choice([*KINDS, "mixed"])) if self.motion == "any" else self.motion
        shift_mm, angle_deg = (
            low * (high / low) ** rng.random() if low else high * rng.random() for low, high in self._spans()
        )
        tilt_deg = rng.uniform(*_ends("tilt_deg", self.tilt_deg, 0, 5)) if np.any(self.tilt_deg) else 0.0
        return draw_trajectory(rng, kind, shift_mm=shift_mm, angle_deg=angle_deg, tilt_deg=tilt_deg)


@dataclass(frozen=True, kw_only=True)
class PaperProtocol(Protocol):
    """Sadik et al.: of 1800 views over 360°, 200 in a row see the limb turned; then 500 iterations of SIRT.

    The paper's grid is the scanner's 140 mm field at 1024 pixels.

    Attributes:
        off_axis_mm: the axis of the rotation lies up to this far from the image's centre, as it does in a cropped scan.
    """

    arc_deg: ClassVar[int] = 360
    motions: ClassVar[tuple[str, ...]] = ("any", "none")
    motion: str = "any"
    views: int = 1800
    reconstruction: str = "sirt"
    pixel_mm: float | None = 140 / 1024
    moved_share: float = 200 / 1800
    angle_deg: Span = (math.degrees(-math.pi / 20), math.degrees(math.pi / 120))
    off_axis_mm: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _ends("moved_share", self.moved_share, 0, 0.5)
        _ends("angle_deg", self.angle_deg, -20, 20)

    def draw(self, rng: np.random.Generator) -> Trajectory:
        if self.motion == "none":
            return Trajectory.still()
        first = int(rng.integers(self.views - round(self.moved_share * self.views) + 1))
        angle_deg = rng.uniform(*np.broadcast_to(self.angle_deg, 2))
        axis_mm = self.off_axis_mm * math.sqrt(rng.random()) * np.exp(2j * math.pi * rng.random())
        shift_mm = axis_mm * (1 - np.exp(1j * math.radians(angle_deg)))
        return self.held(first, (shift_mm.real, shift_mm.imag), angle_deg)

    def held(self, first_view: int, shift_mm: tuple[float, float], angle_deg: float) -> Trajectory:
        """The path that holds one pose, an (x, y) shift and a rotation, from ``first_view`` on."""
        poses = np.zeros((self.views + 1, 4))
        poses[first_view : first_view + round(self.moved_share * self.views)] = (*shift_mm, 0.0, angle_deg)
        return Trajectory(poses)


PROTOCOLS: dict[str, type[ScannerProtocol | PaperProtocol]] = {"scanner": ScannerProtocol, "paper": PaperProtocol}


def protocol_named(protocol: str | Protocol, **settings: Any) -> Protocol:
    """``scanner`` or ``paper`` with the settings that are not None. A protocol is returned as it is."""
    if isinstance(protocol, Protocol):
        return protocol
    require("protocol", protocol, tuple(PROTOCOLS))
    given = {name: value for name, value in settings.items() if value is not None}
    if unknown := given.keys() - PROTOCOLS[protocol].__dataclass_fields__.keys():
        raise InputError(f"the {protocol} protocol has no setting {min(unknown)}")
    return PROTOCOLS[protocol](**given)
