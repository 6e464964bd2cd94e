"""Refocus one stack: look for motion, test it on data that did not fit it, refine it, undo it, say what is left."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stillscan.errors import InputError
from stillscan.hrpqct.refocus.assessment import BoneAssessment, assess, joint_significance
from stillscan.hrpqct.refocus.correction import correct
from stillscan.hrpqct.refocus.estimator import Estimator
from stillscan.hrpqct.refocus.fitting import Estimate
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.region import Region
from stillscan.hrpqct.refocus.sampling import Sample
from stillscan.hrpqct.refocus.settings import AXIAL, Settings
from stillscan.hrpqct.verdict import Advice, Status, Verdict
from stillscan.io.paging import release_pages

FIT_SHARE = 0.6
"""Of the work, for the progress bar. Each iteration does a twelfth of what is left of it."""


class Refocus:
    """Finds and undoes the motion of a stack (z, y, x) in any linear unit, on the prior's device.

    Args:
        threshold_mm: the motion score up to which a stack is left as it is, even if the motion is real.
    """

    def __init__(self, prior: nn.Module, *, threshold_mm: float = 0.0, settings: Settings | None = None) -> None:
        if not isinstance(threshold_mm, int | float) or not 0 <= threshold_mm < math.inf:
            raise InputError(f"threshold_mm must be a number of 0 or more, not {threshold_mm!r}")
        self.prior, self.threshold_mm, self.settings = prior.eval(), threshold_mm, settings or Settings()
        self.device = next(prior.parameters()).device

    @torch.no_grad()
    def __call__(
        self,
        stack: Tensor,
        out: Tensor | None,
        spacing_mm: tuple[float, float, float],
        *,
        progress: Callable[[float], object] = lambda share: None,
    ) -> Verdict:
        """Correct ``out``, which starts as a copy of the stack and ends as one unless the status says otherwise.

        Args:
            out: None to only judge the stack.
            progress: is called with each share of the work that is finished.
        """
        region, check = Region.of(stack, spacing_mm, out), out is None
        if region is None:
            return Verdict(Status.NO_BONE)
        level, decision = Level.of(region, self.settings.fine_mm, self.device), self.settings.decision
        release_pages()

        def advance(iteration: int) -> None:
            progress((1 if check else FIT_SHARE) / 12 * (11 / 12) ** iteration)

        estimator = Estimator(self.prior, self.settings, level, advance)
        held_out = replace(estimator.whole, fold=1)
        estimate, bones = self._survey(estimator, held_out)
        verdict = self._first_verdict(region, bones, thin=held_out.thin)
        if check:
            return verdict
        if verdict.status is not Status.DETECTED:
            region.restore()
            return verdict

        estimate = estimator.refine(estimate.motion)
        bones = assess(estimator.examiner(level, estimate.motion), estimate, estimator.whole)
        if joint_significance(bones) < decision.significance:
            region.restore()
            if max(bone.budget.before_db for bone in bones) < decision.rescan_db:  # too slight to matter
                return self._still(verdict)
            return self._unchanged(replace(verdict, status=Status.UNTRUSTED, advice=Advice.RESCAN))
        motion, apart_mm = estimate.motion.centred(), self.settings.apart_mm
        needed = (decision.doubtful if rests else decision.harmed for rests in motion.resting(apart_mm))
        harmed = [bone.significance < least for bone, least in zip(bones, needed, strict=True)]
        paths = [
            path.scaled(0) if left else path for path, left in zip(motion.final_paths(apart_mm), harmed, strict=True)
        ]
        bones = [bone.left_alone() if left else bone for bone, left in zip(bones, harmed, strict=True)]
        lost = max(bone.budget.lost / bone.budget.noise for bone in bones if bone.whole or bone is bones[0])
        passes = (
            2
            if lost > 3 * decision.recovered
            else int(lost > decision.recovered or motion.apart(self.settings.separate_mm))
        )
        level.forget_sinograms()
        correct(region, level, motion.bodies, paths, passes, lambda share: progress((1 - FIT_SHARE) * share))
        final = self._verdict(region, bones, Status.CORRECTED)
        status = Status.PARTLY if final.advice is Advice.RESCAN else Status.CORRECTED
        return replace(final, status=status, score=verdict.score, significance=verdict.significance)

    def _survey(self, estimator: Estimator, held_out: Sample) -> tuple[Estimate, list[BoneAssessment]]:
        """A rough path and its test. One that fails gets a second chance."""
        decision = self.settings.decision

        def tested(estimate: Estimate) -> tuple[Estimate, list[BoneAssessment]]:
            return estimate, assess(estimator.examiner(estimator.fine, estimate.motion), estimate, held_out)

        estimate, bones = tested(estimator.survey())
        if held_out.thin or joint_significance(bones) >= decision.significance:
            return estimate, bones
        unsettled = bones[0].size_mm > decision.unsettled_mm or bones[0].artefact > decision.artefact
        if unsettled or joint_significance(bones) > decision.doubtful:
            estimate, bones = tested(estimator.surveyed_further(estimate.motion, self.settings.approach))
        if joint_significance(bones) < decision.doubtful and bones[0].size_mm > decision.steady_mm:
            within_slices = tested(estimator.survey(AXIAL))
            if joint_significance(within_slices[1]) > decision.significance:
                return within_slices
        return estimate, bones

    def _first_verdict(self, region: Region, bones: list[BoneAssessment], *, thin: bool) -> Verdict:
        """From a rough path, tried on data that did not fit it."""
        decision, significance = self.settings.decision, joint_significance(bones)
        in_thin_slab = decision.tolerated if bones[0].quick_mm > decision.quick_mm else decision.thin_significance
        real = significance > (in_thin_slab if thin else decision.significance)
        expected = [replace(bone, budget=replace(bone.budget, uncertain=0.0, unexplained=0.0)) for bone in bones]
        verdict = self._verdict(region, expected if real else bones, Status.DETECTED)
        streaked = bones[0].artefact > decision.artefact and bones[0].size_mm > decision.steady_mm
        calm = not streaked and (bones[0].quick_mm if thin else bones[0].size_mm) < decision.unsteady_mm
        suspect = not thin and significance > decision.doubtful and bones[0].budget.before_db > decision.rescan_db
        if not real and calm and not suspect:
            return self._still(verdict)
        if (verdict.score or 0) <= self.threshold_mm:
            return self._unchanged(replace(verdict, status=Status.STILL, advice=Advice.KEEP))
        if not real and calm:  # a closer fit would be tested on its own data, and could harm a still scan
            return self._unchanged(replace(verdict, status=Status.UNTRUSTED, advice=Advice.RESCAN))
        return verdict if real else self._unchanged(replace(verdict, advice=Advice.RESCAN))

    def _still(self, verdict: Verdict) -> Verdict:
        return self._unchanged(replace(verdict, status=Status.STILL, advice=Advice.KEEP, score=0.0, error_db=0.0))

    @staticmethod
    def _unchanged(verdict: Verdict) -> Verdict:
        return replace(verdict, score_after=verdict.score, remaining_error_db=verdict.error_db)

    def _verdict(self, region: Region, bones: list[BoneAssessment], status: Status) -> Verdict:
        """The worst bone speaks for the stack. Of those that the image's edge cuts, only the largest is heard."""
        heard = [bones[0], *(bone for bone in bones[1:] if bone.whole)]
        remaining_db = max(bone.budget.after_db for bone in heard)
        return Verdict(
            status,
            Advice.RESCAN if remaining_db > self.settings.decision.rescan_db else Advice.CORRECT,
            score=round(max(bone.score_mm for bone in heard), 4),
            score_after=round(max(bone.remaining_mm for bone in heard), 4),
            error_db=round(max(bone.budget.before_db for bone in heard), 2),
            remaining_error_db=round(remaining_db, 2),
            significance=round(joint_significance(bones), 1),
            trajectory=bones[0].path.about((0, 0, 0)),
            centre=region.centre,
            bones=[_described(bone) for bone in bones],
        )


def _described(bone: BoneAssessment) -> dict[str, Any]:
    draws = [replace(bone.path, poses=poses).to_dict() for poses in bone.errors]
    curves = ("across_mm", "z_mm", "rotation_deg", "tilt_x_deg", "tilt_y_deg")
    return {
        "area_mm2": round(bone.area_mm2, 1),
        "whole": bone.whole,
        "error_db": round(bone.budget.before_db, 2),
        "remaining_error_db": round(bone.budget.after_db, 2),
        "trajectory": bone.path.to_dict(),
        "standard_error": {name: np.std([draw[name] for draw in draws], axis=0).round(5).tolist() for name in curves},
    }
