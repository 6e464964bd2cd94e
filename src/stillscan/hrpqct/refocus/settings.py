"""The tuned numbers of the fit and of its verdict."""

from __future__ import annotations

from dataclasses import dataclass

TILT, AXIAL = (4, 5), (2, 4, 5)
"""Parameters of a pose."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """Gauss-Newton iterations with momentum and total variation, each on a few fresh slices.

    Attributes:
        poses: in each path.
        pixels: how much the prior looks at in an iteration, in whole slices and at least one.
        iterations: the fewest and the most.
        settled: it ends when three iterations move the path by less than this many pixels plus this share of its size.
        fixed: parameters of a pose that are not fitted.
        weight: of the total variation, against normal equations whose mean JᵀJ across the rays is 1.
        knee: the speed, in pixels a scan, below which the total variation is quadratic.
        damping, smoothing: resistance to a step and to its slope. Neither moves where the search ends.
    """

    poses: int
    pixels: int
    iterations: tuple[int, int]
    settled: tuple[float, float] = (0.12, 0.06)
    fixed: tuple[int, ...] = ()
    weight: float = 3e-4
    knee: float = 10.0
    momentum: float = 0.6
    damping: float = 0.004
    smoothing: float = 1.5e-5


@dataclass(frozen=True, kw_only=True)
class Finish:
    """Iterations whose normal equations add up, under a regulariser that adapts to the path.

    Attributes:
        poses, pixels, momentum: as in ``Search``.
        memory: the weight that earlier equations keep with each iteration.
        averaged: the last of the ``iterations``, which all keep their weight.
        noise: the variance of the gradient over the Hessian.
        reweightings: of the regulariser in each iteration.
        local, nearby, overall, isotropic: the parts of a velocity's covariance: that of the path at the same time,
            around that time, in the whole path's directions, and in any direction.
        floor_mm: the speed a scan that is always allowed.
    """

    poses: int = 241
    pixels: int = 100_000
    iterations: int = 9
    momentum: float = 0.4
    memory: float = 0.3
    averaged: int = 4
    noise: float = 0.8
    reweightings: int = 3
    local: float = 0.5
    nearby: float = 0.5
    overall: float = 0.3
    isotropic: float = 0.02
    floor_mm: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Decision:
    """When motion counts as real, and a repair as full.

    Attributes:
        pixels: how much is looked at to test a path.
        significance, thin_significance: the standard errors by which a path must sharpen the data that did not fit
            it. In a thin slab those lie close to the others, and the test is stricter.
        quick_mm, tolerated: a path whose quick part is this large would clearly blur a still scan, so in a thin
            slab it counts as real from this significance on.
        doubtful: from this significance on, a path that falls short of it is fitted further and tested again.
            If it stays doubtful and would cost more than ``rescan_db``, a rescan is advised.
            A bone that rests beside a moving one needs this much to be moved at all.
        harmed: a bone whose own significance is below this is left as it was.
        artefact: the RMS of the prior's output from which a scan without a verified path is no still scan either.
        unsettled_mm: a path of this size is fitted further whatever its test says: slow motion is found last.
        steady_mm: the size of path below which that output is taken for noise. A larger one that fails its test is
            sought again within the slices, since oblique plates can feign motion along the axis.
        unsteady_mm: a scan whose path failed its test is no still scan either if that path is this large. In a thin
            slab only its quick part counts.
        clean: the RMS of the prior's output up to which it shows nothing that is left.
        lost, uncertain, unexplained, restless: factors that bring the parts of the remaining error to the true one.
        recovered: the share of the noise's variance from which lost streaks are worth a pass of separation.
        rescan_db: the remaining error above which a rescan is advised.
    """

    pixels: int = 200_000
    significance: float = 3.5
    thin_significance: float = 6.0
    quick_mm: float = 0.05
    tolerated: float = 2.0
    doubtful: float = 1.0
    harmed: float = -2.0
    artefact: float = 0.6
    unsettled_mm: float = 0.02
    steady_mm: float = 0.04
    unsteady_mm: float = 0.1
    clean: float = 0.3
    lost: float = 1.0
    uncertain: float = 1.4
    unexplained: float = 0.05
    restless: float = 0.012
    recovered: float = 0.06
    rescan_db: float = 1.5


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Refocus as it ships.

    Attributes:
        coarse_mm, fine_mm: the pixel sizes of the two levels.
        coarse, fine: the search on half of the data, which is enough for a verdict.
        approach: the search on all data that comes before the ``finish``.
        large_mm: the RMS motion from which the bones are outlined again once it is undone.
        gain, axial_gain: the share of an artefact that the prior shows, within the slice and along z.
        scale_mm: what each parameter of a pose counts as in the regularisers, in mm for each mm or degree.
        apart_scale_mm: the same for a bone's motion against the first. A radius rolls around its ulna, so the two
            often differ in rotation and seldom otherwise.
        apart_mm, separate_mm: the RMS of that motion from which it is undone, and from which each bone's streaks are
            taken out of the others for the fit.
        cone_rad: the spread of the rays' slope in the middle of a slab, before the fit.
    """

    coarse_mm: float = 0.24
    fine_mm: float = 0.12
    coarse: Search = Search(poses=91, pixels=20_000, iterations=(4, 30), fixed=TILT)
    fine: Search = Search(poses=181, pixels=30_000, iterations=(3, 3))
    approach: Search = Search(poses=181, pixels=45_000, iterations=(3, 14))
    finish: Finish = Finish()
    decision: Decision = Decision()
    large_mm: float = 0.25
    gain: float = 0.8
    axial_gain: float = 0.35
    scale_mm: tuple[float, ...] = (1.0, 1.0, 1.2, 0.35, 0.7, 0.7)
    apart_scale_mm: tuple[float, ...] = (2.0, 2.0, 3.0, 0.25, 2.0, 2.0)
    apart_mm: float = 0.01
    separate_mm: float = 0.04
    cone_rad: float = 0.012
