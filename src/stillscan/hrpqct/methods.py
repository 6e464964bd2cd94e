"""What a method of the bone bundle is, and the two that redraw a stack and leave the verdict to refocus."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor, nn

from stillscan.hrpqct.refocus.method import Refocus
from stillscan.hrpqct.verdict import CHANGED, Advice, Status, Verdict
from stillscan.io.scan import as_stored

Spacing = tuple[float, float, float]
Progress = Callable[[float], object]

STAGE = 1 / 3
"""The share of the work that is done when the first verdict stands, and again when the stack is redrawn."""


class Method(Protocol):
    def __call__(self, stack: Tensor, out: Tensor, spacing_mm: Spacing, *, progress: Progress) -> Verdict:
        """Correct ``out``, a copy of the stack (z, y, x). ``progress`` gets each share of the work that is done."""


def _stored_and_judged(refocus: Refocus, redrawn: Tensor, out: Tensor, spacing_mm: Spacing, before: Verdict) -> Verdict:
    for plane, values in zip(out, redrawn, strict=True):
        plane.copy_(as_stored(values, out.dtype))
    after = refocus(out, None, spacing_mm)
    left_db = max(after.error_db or 0.0, before.remaining_error_db or 0.0)
    partly = left_db > refocus.settings.decision.rescan_db
    status, advice = (Status.PARTLY, Advice.RESCAN) if partly else (Status.CORRECTED, Advice.CORRECT)
    return replace(before, status=status, advice=advice, score_after=after.score, remaining_error_db=left_db)


@dataclass(frozen=True)
class Eswgan:
    """The paper's generator, on its own or ``after_refocus``. For ``resize`` and ``blur``, see ``eswgan.restore``."""

    refocus: Refocus
    generator: nn.Module
    resize: int | None
    blur: bool
    after_refocus: bool

    def __call__(self, stack: Tensor, out: Tensor, spacing_mm: Spacing, *, progress: Progress) -> Verdict:
        from stillscan.hrpqct.eswgan.restore import restore

        refocused = out if self.after_refocus else None
        verdict = self.refocus(stack, refocused, spacing_mm, progress=lambda share: progress(STAGE * share))
        if not (self.resize or self.blur or verdict.status in (Status.DETECTED, *CHANGED)):
            return verdict
        redrawn = restore(
            out,
            self.generator,
            resize=self.resize,
            blur_spacing_mm=spacing_mm if self.blur else None,
            progress=lambda slices: progress(STAGE * slices / len(stack)),
        )
        return _stored_and_judged(self.refocus, redrawn, out, spacing_mm, verdict)


@dataclass(frozen=True)
class Unmix:
    """The solve for scans that the paper's 360° simulation made."""

    refocus: Refocus

    def __call__(self, stack: Tensor, out: Tensor, spacing_mm: Spacing, *, progress: Progress) -> Verdict:
        from stillscan.hrpqct.unmix.method import unmix

        verdict = self.refocus(stack, None, spacing_mm, progress=lambda share: progress(STAGE * share))
        unmixed = unmix(stack.to(self.refocus.device), spacing_mm)
        progress(STAGE)
        verdict = replace(verdict, trajectory=unmixed.trajectory, bones=())
        return _stored_and_judged(self.refocus, unmixed.volume, out, spacing_mm, verdict)
