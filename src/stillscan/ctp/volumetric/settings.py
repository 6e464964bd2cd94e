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


@dataclass(frozen=True, kw_only=True)
class Settings:
    stages: tuple[Stage, ...] = (Stage(4.8, 4, 2, 8), Stage(2.4, 3, 3, 10), Stage(1.2, 4, 4, 12))
    slice_mm: float = 4.0
    blur: float = 0.3
    background: float = 2.0
    across: float = 0.6
    redundancy: float = 4.0
    noise_edge: float = 1.3
    distrust: float = 2.0
    rough: float = 0.0
    top: float = 1.0
    floor_mm: float = 0.03
    knot_mm: float = 16.0
    modes: int = 2
    start_mm: float = 3.0
    start_length_mm: float = 30.0
    solver_steps: int = 15
    across_mm: float = 0.0
    learn_from: int = 2
    slab: float = 0.3
    gain: float = 1.0
    pseudo: float = 1.0
    pass_power: float = 1.0
    shrink: float = 0.05
