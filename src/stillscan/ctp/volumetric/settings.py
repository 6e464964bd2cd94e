"""The numbers that steer the volumetric method. They were chosen on simulated studies."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The size and the correlation length of motion that is expected before any is seen."""

    size_mm: float
    length_mm: float


BROAD, FINE = Scale(size_mm=2.0, length_mm=45.0), Scale(size_mm=0.7, length_mm=14.0)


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
class RefinementStage:
    """The refinement at one stage's resolution, with the contrast undimmed.

    Attributes:
        steps: Gauss-Newton steps.
        cell: the width in pixels of the cells over which the normal equations are summed. It divides the patch's.
        ridge: the share of a frame's power that the regression takes for motion, and so does not try to predict.
        pooled: whether all patches share one regression. A patch's own can take one side of a wall for the other, when
            the wall has moved by its thickness.
    """

    steps: int
    cell: int
    ridge: float
    pooled: bool = False


@dataclass(frozen=True, kw_only=True)
class Refinement:
    """The fit of sliding and uneven beats. What ``Settings`` also has means the same here.

    Attributes:
        closing_steps: steps of the last smooth stage, which then fits the rest again. The regression is slow to undo an
            error that neighbouring frames share.
        closing_redundancy: the ``redundancy`` in those steps. What is left by then is mostly noise.
        trial_steps: after this many steps of the last stage but one, the refinement is kept or given up.
        least_sliding_gain, least_beat_gain: it is kept if large changes have lowered some frame's mean log misfit by
            this much, outside the heart or in it.
        layer_knot_mm, twist_knot_mm, contraction_knot_mm: the lattices of the sliding layer's shift, and of the general
            and the irrotational part of the contraction.
        surroundings, twist, contraction: what is expected of the breath outside the heart, and of those two parts.
        layer_weight: the weight of the layer's total variation.
        over_relaxation: lengthens the steps of the patterns in time, which the regression partly absorbs.
        roughness: the contraction is dropped if its pattern in time is as smooth as the first value, and trusted from
            the second on. Independent beats have a roughness of 1.
    """

    stages: tuple[RefinementStage, ...] = (
        RefinementStage(steps=2, cell=2, ridge=0.02, pooled=True),
        RefinementStage(steps=6, cell=2, ridge=0.05),
        RefinementStage(steps=3, cell=4, ridge=0.02),
    )
    closing_steps: int = 3
    closing_redundancy: float = 2.0
    trial_steps: int = 2
    least_sliding_gain: float = 0.04
    least_beat_gain: float = 0.02
    redundancy: float = 1.0
    finest_pixels: float = 0.07
    solver_steps: int = 12
    layer_knot_mm: float = 30.0
    twist_knot_mm: float = 9.0
    contraction_knot_mm: float = 7.0
    surroundings: Scale = Scale(size_mm=2.0, length_mm=10.0)
    twist: Scale = Scale(size_mm=0.5, length_mm=7.0)
    contraction: Scale = Scale(size_mm=1.0, length_mm=7.0)
    layer_weight: float = 1.0
    over_relaxation: float = 2.0
    roughness: tuple[float, float] = (0.2, 0.5)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The stages, and what all of them share.

    Attributes:
        stages: three, from coarse to fine.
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
    refinement: Refinement = Refinement()
