"""The numbers that steer the volumetric method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """One resolution of the estimate.

    Attributes:
        pixel_mm: the pixel size within the slices.
        steps: Gauss-Newton steps.
        rank: the most curves that a patch may mix.
        side: a patch's width in pixels. It is one slice thick.
    """

    pixel_mm: float
    steps: int
    rank: int
    side: int
    distrust: float = 2.0
    brightness: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    stages: tuple[Stage, ...] = (Stage(4.8, 2, 3, 8, 2, 0.1), Stage(2.4, 3, 4, 8), Stage(1.2, 5, 4, 12))
    blur: float = 0.42
    surroundings: float = 1.5
    across: float = 0.6
    redundancy: float = 4.5
    chance: float = 1.15
    finest: float = 0.03
    pass_power: float = 1.0
    knot_mm: float = 17.0
    modes: int = 1
    start_mm: float = 2.0
    start_length_mm: float = 45.0
    fine_mm: float = 0.7
    fine_length_mm: float = 14.0
    solver_steps: int = 25
    probe_steps: int = 12
    pseudo: float = 1.0
    shrink: float = 0.05
    inherit: float = 1.0
    stiffness: float = 0.1
    aliasing: float = 0.55
