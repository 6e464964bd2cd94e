"""The numbers that steer the volumetric method. They were chosen on simulated studies."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One resolution of the estimate.

    Attributes:
        pixel_mm: the pixel size within the slices.
        steps: Gauss-Newton steps.
        rank: the most curves that a patch may mix.
        side: a patch's width in pixels. It is one slice thick.
        brightness: the share kept of values above those of unenhanced blood. It applies before the last stage.
    """

    pixel_mm: float
    steps: int
    rank: int
    side: int
    brightness: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The stages, and what all of them share.

    Attributes:
        stages: from coarse to fine.
        redundancy: how many pixels of a patch count as one measurement, since their errors are not independent.
        finest_pixels: the precision beyond which no patch is believed, however sharp its edges are.
        knot_mm: the spacing of the B-spline lattice.
        solver_steps: conjugate gradient steps in each Gauss-Newton step.
    """

    stages: tuple[Stage, ...] = (
        Stage(pixel_mm=4.8, steps=2, rank=3, side=8, brightness=0.1),
        Stage(pixel_mm=2.4, steps=3, rank=4, side=8),
        Stage(pixel_mm=1.2, steps=5, rank=4, side=12),
    )
    redundancy: float = 6.0
    finest_pixels: float = 0.03
    knot_mm: float = 17.0
    solver_steps: int = 26
