"""The stages in which the motion of one region is estimated."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import nn

from stillscan.hrpqct.geometry import SOURCE_MM, Geometry
from stillscan.hrpqct.refocus.bodies import Body, find_bodies
from stillscan.hrpqct.refocus.examiner import Examiner
from stillscan.hrpqct.refocus.fitting import Estimate, Fit
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.limb_motion import LimbMotion
from stillscan.hrpqct.refocus.sampling import Sample
from stillscan.hrpqct.refocus.separation import separate
from stillscan.hrpqct.refocus.settings import Search, Settings
from stillscan.hrpqct.refocus.start_angle import with_likeliest_start
from stillscan.hrpqct.trajectory import Trajectory

OUTLINE_SLICES = 6
"""The slices in which the bodies are outlined."""


class Estimator:
    """``progress`` is called with the number of each iteration."""

    def __init__(self, prior: nn.Module, settings: Settings, fine: Level, progress: Callable[[int], object]) -> None:
        self.prior, self.settings, self.fit = prior, settings, Fit(settings, progress)
        self.fine, self.coarse = fine, fine.coarser(settings.coarse_mm)
        self.whole = Sample(len(fine.volume) * fine.spacing_mm[0])

    def examiner(self, level: Level, motion: LimbMotion, *, separated: bool = False) -> Examiner:
        """With ``separated``, bodies that move apart are each examined without the others and their streaks."""
        examiner = Examiner(self.prior, self.settings, level, motion.bodies)
        if not separated or not motion.apart(self.settings.separate_mm):
            return examiner
        separation = separate(level, motion.paths(), [window.support for window in examiner.windows])
        return Examiner(self.prior, self.settings, level, motion.bodies, separation.own_levels(level))

    def _outline(self, level: Level, path: Trajectory) -> list[Body]:
        middles = self.whole.slices(level, float(abs(path.shift_mm[:, 2]).max()), OUTLINE_SLICES, 0)
        return find_bodies(level.slabs(middles, level.rays(path))[:, 1], level.spacing_mm[1])

    def _outlined_again(self, motion: LimbMotion) -> LimbMotion:
        """Large motion smears bones into each other. Each new body takes the path of the nearest old one."""
        paths = motion.paths()

        def nearest(body: Body) -> Trajectory:
            return min(paths, key=lambda path: math.dist(path.centre_mm, body.centre_mm))

        bodies = self._outline(self.coarse, paths[0])
        return LimbMotion.of([nearest(body) for body in bodies], bodies).centred()

    def _start(self) -> LimbMotion:
        bodies = self._outline(self.coarse, Trajectory.still())
        reach_mm = max(math.hypot(*body.centre_mm) + 2 * body.radius_mm for body in bodies)
        geometry = Geometry(overscan_deg=round(math.degrees(reach_mm / SOURCE_MM), 1), cone_rad=0.0)
        return LimbMotion(np.zeros((2, len(bodies), 6)), geometry, bodies)

    def survey(self, fixed: tuple[int, ...] = ()) -> Estimate:
        """A rough motion from one half of the data, without the ``fixed`` parameters of a pose."""
        settings, half, motion = self.settings, replace(self.whole, fold=0), self._start()
        coarse, fine = (replace(stage, fixed=(*stage.fixed, *fixed)) for stage in (settings.coarse, settings.fine))
        motion, _ = self.fit.search(self.examiner(self.coarse, motion), motion, half, coarse)
        if motion.size_mm() > settings.large_mm:
            motion = self._outlined_again(motion)
        return self.surveyed_further(with_likeliest_start(motion), fine)

    def surveyed_further(self, motion: LimbMotion, stage: Search) -> Estimate:
        motion, findings = self.fit.search(self.examiner(self.fine, motion), motion, replace(self.whole, fold=0), stage)
        equations = [finding.equations * (1 / self.settings.finish.noise) for finding in findings]
        return Estimate(motion, equations, self.fit.solve(motion, equations), findings)

    def refine(self, motion: LimbMotion) -> Estimate:
        """The closest fit, from all of the data."""
        motion, _ = self.fit.search(self.examiner(self.fine, motion), motion, self.whole, self.settings.approach)
        motion = with_likeliest_start(motion)
        return self.fit.finish(self.examiner(self.fine, motion, separated=True), motion, self.whole)
