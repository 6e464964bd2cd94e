"""The volumetric method: align all frames as a group, in 3D, from coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stillscan.ctp.deformation.estimate import Estimate
from stillscan.ctp.deformation.fields import Field
from stillscan.ctp.grid import Grid
from stillscan.ctp.volumetric.equations import NormalEquations, normal_equations
from stillscan.ctp.volumetric.folds import without_folds
from stillscan.ctp.volumetric.motion import GroupMotion
from stillscan.ctp.volumetric.patches import Patches
from stillscan.ctp.volumetric.pyramid import Volumes
from stillscan.ctp.volumetric.refinement.fitting import heart_envelope, refine
from stillscan.ctp.volumetric.search import search_shifts
from stillscan.ctp.volumetric.settings import Settings, Stage

DEFAULTS = Settings()
NODE_MM, REFINED_NODE_MM = 4.0, 3.0

STILL_MM = 0.4
"""A series in which nothing moves this far from its mean place is left as it is: contrast alone can feign that much."""

FLAGGED_MISFIT = 0.3


@dataclass(frozen=True, eq=False)
class GroupEstimate(Estimate):
    """An estimate whose field does not fold.

    Attributes:
        misfit: (t,), the share of the heart's patches with clear structure in which a frame does not match the others.
        refined: whether sliding or uneven beats were found and fitted.
    """

    misfit: Tensor
    refined: bool


@torch.no_grad()
def estimate_motion(
    series_hu: Tensor,
    grid: Grid,
    times_s: Sequence[float] | None = None,
    *,
    network: object = None,
    reference: int = 0,
    focus: Tensor | None = None,
    padding: Tensor | None = None,
    settings: Settings = DEFAULTS,
) -> GroupEstimate:
    """An ``Estimator`` that needs neither ``times_s`` nor a ``network``.

    The reference plays no part in the match. Away from the focus, the field fades.
    """
    finest = Volumes.of(series_hu, grid, settings.stages[-1], focus=focus, padding=padding)
    pyramid = [finest.reduced(stage).edges(stage) for stage in settings.stages[:-1]]
    start = search_shifts(pyramid[0], settings.stages[0].side // 2, grid.coarsened(settings.knot_mm / 2))
    motion = GroupMotion(start, settings)
    for stage, edges in zip(settings.stages, pyramid, strict=False):
        patches = Patches(edges, stage.side)
        _fit(motion, patches, stage, grid.coarsened(max(NODE_MM, 2 * patches.grid.spacing_mm[2])), settings)

    last, nodes, heart = settings.stages[-1], grid.coarsened(NODE_MM), heart_envelope(finest)
    fine, first = Patches(finest.edges(last), last.side), replace(settings.stages[0], brightness=1.0)
    undimmed = Patches(finest.reduced(first).edges(first), first.side)
    del finest
    layered = refine(motion.field(nodes), [undimmed, patches, fine], heart, settings)
    if layered is not None:
        nodes, last = grid.coarsened(REFINED_NODE_MM), replace(last, steps=settings.refinement.closing_steps)
        settings = replace(settings, redundancy=settings.refinement.closing_redundancy)
        smooth, held = layered.parts(nodes)
        motion = GroupMotion(smooth, settings, held)
    misfit = _fit(motion, fine, last, nodes, settings).misfit(heart.on(fine.centres).flatten() > 0.5)

    if layered is None and motion.field(fine.centres).shift_mm.abs().max() < STILL_MM:
        field, scaled = Field.zeros(len(series_hu), nodes, series_hu.device), torch.zeros_like(misfit, dtype=torch.bool)
    else:
        field, scaled = without_folds(motion.field(nodes).relative_to(reference))
    flagged = ((misfit > FLAGGED_MISFIT) | scaled).nonzero()[:, 0].tolist()
    return GroupEstimate(field, flagged, misfit, refined=layered is not None)


def _fit(motion: GroupMotion, patches: Patches, stage: Stage, nodes: Grid, settings: Settings) -> NormalEquations:
    """Take a stage's steps with the field sampled at ``nodes``, and return the last one's equations."""
    motion.prior.widen()
    for _ in range(stage.steps):
        equations = normal_equations(patches, motion.field(nodes), stage.rank, settings)
        motion.update(equations, patches.centres)
    return equations
