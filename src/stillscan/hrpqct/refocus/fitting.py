"""Fits a limb's motion: undo it, see what artefact is left, move the paths to match, repeat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillscan.hrpqct.geometry import SOURCE_MM
from stillscan.hrpqct.refocus.examiner import Examiner, Finding
from stillscan.hrpqct.refocus.limb_motion import LimbMotion
from stillscan.hrpqct.refocus.normal_equations import NormalEquations
from stillscan.hrpqct.refocus.regularisers import adaptive, total_variation
from stillscan.hrpqct.refocus.sampling import Sample
from stillscan.hrpqct.refocus.settings import Search, Settings
from stillscan.hrpqct.refocus.solver import Step

FIXED = 1e6
"""The damping that keeps a parameter where it is."""


def axial_mm(motion: LimbMotion) -> float:
    """The furthest that the bodies move along z."""
    return max(float(abs(path.shift_mm[:, 2]).max()) for path in motion.paths())


def _ahead(motion: LimbMotion, before: LimbMotion, momentum: float) -> LimbMotion:
    return motion.with_values(motion.values + momentum * (motion.values - before.values))


def _relaxed(relaxation: float, step: NDArray[np.float64], last: NDArray[np.float64], metric: NormalEquations) -> float:
    """The share of a step to take. It falls while steps undo the ones before, and recovers while they do not."""
    along, against = (metric.equivalent_mm2(step[:, 0] + sign * last[:, 0]) for sign in (1, -1))
    return max(0.7 * relaxation, 0.3) if against > 2.5 * along else min(1.1 * relaxation, 1.0)


@dataclass(frozen=True)
class Estimate:
    """A motion, the equations that it solves, scaled to their precision, and the last findings."""

    motion: LimbMotion
    equations: list[NormalEquations]
    step: Step
    findings: list[Finding]


@dataclass
class Fit:
    """One stack's iterations. Each looks at other slices, and calls ``progress`` with its number."""

    settings: Settings
    progress: Callable[[int], object]
    iteration: int = 0

    def _scale_mm(self, motion: LimbMotion) -> NDArray[np.float64]:
        return np.array(self.settings.scale_mm + self.settings.apart_scale_mm * (len(motion.bodies) - 1))

    def _velocities(self, motion: LimbMotion) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The scaled velocities, and the factors (n, n) that turn a form in them into one in the values' changes."""
        scale = self._scale_mm(motion) * (len(motion.values) - 1)
        return np.diff(motion.values, axis=0).reshape(-1, len(scale)) * scale, np.outer(scale, scale)

    def examine(self, examiner: Examiner, motion: LimbMotion, sample: Sample, pixels: int) -> tuple[list[Finding], int]:
        """The findings in slices of about so many pixels, and the number of those slices."""
        middles = sample.slices(examiner.level, axial_mm(motion), round(pixels / examiner.pixels), self.iteration)
        apart_mm = self.settings.apart_mm * examiner.level.spacing_mm[1] / self.settings.fine_mm
        findings = examiner(motion.paths(apart_mm), middles, self.iteration, sample.mask(examiner.level))
        self.iteration += 1
        self.progress(self.iteration)
        return findings, len(middles)

    def search(
        self, examiner: Examiner, start: LimbMotion, sample: Sample, stage: Search
    ) -> tuple[LimbMotion, list[Finding]]:
        """The motion after a stage's iterations, and the findings of the last."""
        motion, pixel_mm = start.resampled(stage.poses), examiner.level.spacing_mm[1]
        history, last, relaxation = [motion] * 3, np.zeros_like(motion.values), 1.0
        reach_mm = np.concatenate([[1, 1, 1, *np.radians([body.radius_mm] * 3)] for body in motion.bodies])
        frozen = FIXED * np.tile(np.isin(range(6), stage.fixed), len(motion.bodies))
        areas = np.repeat([body.area_mm2 for body in motion.bodies], 6)
        for done in range(1, stage.iterations[1] + 1):
            ahead = _ahead(motion, history[-2], stage.momentum)
            findings = self.examine(examiner, ahead, sample, stage.pixels)[0]
            equations = [finding.equations for finding in findings]
            unit = stage.poses / (sum(own.across for own in equations) or 1.0)
            velocities, scale = self._velocities(ahead)
            step = Step(
                ahead,
                [own * unit for own in equations],
                stage.weight * scale * total_variation(velocities / pixel_mm, stage.knee),
                damping=stage.damping * reach_mm**2 * areas / areas[0] + frozen,
                smoothing=stage.smoothing * scale.diagonal(),
                geometry_weights=(1e-4 * stage.poses * (pixel_mm * SOURCE_MM) ** 2, FIXED * stage.poses),
            )
            taken = step.taken()
            change = taken.values - ahead.values
            relaxation = _relaxed(relaxation, change, last, equations[0])
            motion, last = taken.with_values(ahead.values + relaxation * change).centred(), change
            moved_mm = motion.with_values(motion.values - history[-3].values).size_mm()
            history.append(motion)
            if (
                done >= stage.iterations[0]
                and moved_mm < stage.settled[0] * pixel_mm + stage.settled[1] * motion.size_mm()
            ):
                break
        return motion, findings

    def solve(self, motion: LimbMotion, equations: list[NormalEquations]) -> Step:
        """The step to the most probable motion, given equations that are scaled to their precision."""
        none = np.zeros(motion.values[0].size)
        for _ in range(self.settings.finish.reweightings):
            velocities, scale = self._velocities(motion)
            ties = scale * adaptive(velocities, self.settings.finish)
            weights = SOURCE_MM**2, self.settings.cone_rad**-2
            step = Step(motion, equations, ties, damping=none + 1e-3, smoothing=none, geometry_weights=weights)
            motion = step.taken()
        return step

    def finish(self, examiner: Examiner, start: LimbMotion, sample: Sample) -> Estimate:
        stage = self.settings.finish
        motion = before = start.resampled(stage.poses)
        total: list[NormalEquations] = []
        slices = 0.0
        for left in reversed(range(stage.iterations)):
            ahead = _ahead(motion, before, stage.momentum if left >= stage.averaged else 0.0)
            findings, count = self.examine(examiner, ahead, sample, stage.pixels)
            fresh = [finding.equations for finding in findings]
            memory = 1.0 if left < stage.averaged - 1 else stage.memory
            total = [old * memory + new for old, new in zip(total, fresh, strict=True)] if total else fresh
            slices = slices * memory + count
            distinct = min(len(sample.available(examiner.level, axial_mm(motion))), count * stage.averaged)
            equations = [own * (distinct / slices / stage.noise) for own in total]
            step = self.solve(ahead, equations)
            before, motion = motion, step.taken()
        return Estimate(motion, equations, step, findings)
