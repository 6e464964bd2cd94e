"""The volumetric method: align all frames as a group, in 3D, from coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stillscan.ctp.fields import Field
from stillscan.ctp.grid import Grid
from stillscan.ctp.volumetric.evidence import gather_evidence
from stillscan.ctp.volumetric.motion import GroupMotion
from stillscan.ctp.volumetric.patches import Patches
from stillscan.ctp.volumetric.pyramid import Volumes
from stillscan.ctp.volumetric.search import search_shifts
from stillscan.ctp.volumetric.settings import Settings

DEFAULTS = Settings()
NODE_MM = 4.0

STILL_MM = 0.4
"""A series in which nothing moves this far from its mean place is left as it is: contrast alone can feign that much."""

SMALLEST_JACOBIAN = 0.2
FLAGGED_MISFIT = 0.3


@dataclass(frozen=True, eq=False)
class Estimate:
    """The motion of a series.

    Attributes:
        field: from the reference frame to each frame. It does not fold.
        misfit: (t,), the share of the patches with clear structure in which a frame does not match the others.
        flagged: the frames that could not be aligned.
    """

    field: Field
    misfit: Tensor
    flagged: list[int]


@torch.no_grad()
def estimate_motion(
    series_hu: Tensor,
    grid: Grid,
    times_s: Sequence[float] | None = None,
    *,
    reference: int = 0,
    focus: Tensor | None = None,
    padding: Tensor | None = None,
    settings: Settings = DEFAULTS,
) -> Estimate:
    """Find the motion of a series (t, z, y, x) on ``grid``, on the series' device.

    Args:
        times_s: not needed, since the method assumes nothing about the order or spacing of the frames.
        reference: the frame whose pose the result starts from. It plays no part in the match.
        focus: (z, y, x), true where the match counts. Away from it the field fades.
        padding: (z, y, x), true where nothing was measured.
    """
    finest = Volumes.of(series_hu, grid, settings.stages[-1], focus=focus, padding=padding)
    pyramid = [finest.reduced(stage).edges(stage) for stage in settings.stages[:-1]]
    start = search_shifts(pyramid[0], settings.stages[0].side // 2)
    motion = GroupMotion(start.on(grid.coarsened(settings.knot_mm / 2)), settings)
    for stage, edges in zip(settings.stages, [*pyramid, finest.edges(settings.stages[-1])], strict=True):
        patches, nodes = Patches(edges, stage.side), grid.coarsened(max(NODE_MM, 2 * edges.grid.spacing_mm[2]))
        motion.prior.widen()
        for _ in range(stage.steps):
            evidence = gather_evidence(patches, motion.field(nodes), stage.rank, settings)
            motion.update(evidence, patches.centres)

    nodes = grid.coarsened(NODE_MM)
    misfit = evidence.misfit()
    if motion.field(patches.centres).shift_mm.abs().max() < STILL_MM:
        field, eased = Field.zeros(len(series_hu), nodes, series_hu.device), torch.zeros_like(misfit, dtype=torch.bool)
    else:
        field, eased = without_folds(motion.field(nodes).relative_to(reference))
    return Estimate(field, misfit, ((misfit > FLAGGED_MISFIT) | eased).nonzero()[:, 0].tolist())


def without_folds(field: Field) -> tuple[Field, Tensor]:
    """Scale down each frame's field until no volume shrinks implausibly, and say which frames needed that."""
    eased = field.jacobian().flatten(1).amin(1) < SMALLEST_JACOBIAN
    pending = eased
    while pending.any():
        field = Field(field.shift_mm * torch.where(pending, 0.8, 1.0).view(-1, 1, 1, 1, 1), field.grid)
        pending = field.jacobian().flatten(1).amin(1) < SMALLEST_JACOBIAN
    return field, eased
