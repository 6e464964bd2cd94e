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
from stillscan.ctp.volumetric.pyramid import Level, Volumes
from stillscan.ctp.volumetric.settings import Settings

NODE_MM = 4.0
DEFAULTS = Settings()


@dataclass(frozen=True, eq=False)
class Estimate:
    """The motion of a series.

    Attributes:
        field: from the reference frame to each frame.
        misfit: (t,), the share of the clear patches in which a frame does not match the others.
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
    """Find the motion of a series (t, z, y, x) on ``grid``, on the series' device."""
    everywhere = torch.ones(grid.shape, dtype=torch.bool, device=series_hu.device)
    measured = everywhere if padding is None else ~padding
    finest = Volumes(series_hu, measured, everywhere if focus is None else focus, grid)
    finest = finest.reduced(settings.stages[-1], settings)
    motion, nodes = GroupMotion(len(series_hu), grid, settings, series_hu.device), grid.coarsened(NODE_MM)
    for number, stage in enumerate(settings.stages):
        level = Level(finest if stage is settings.stages[-1] else finest.reduced(stage, settings), stage, settings)
        for step in range(stage.steps):
            evidence = gather_evidence(level, motion.field(nodes), stage.rank, settings)
            motion.update(
                evidence,
                level.centres,
                learn=sum(s.steps for s in settings.stages[:number]) + step >= settings.learn_from,
            )
    clear = evidence.agreement.nanmedian(1).values > 0.8
    misfit = (evidence.agreement[clear] < 0.4).sum(0) / (~evidence.agreement[clear].isnan()).sum(0).clamp(min=1)
    return Estimate(motion.field(nodes).relative_to(reference), misfit, (misfit > 0.3).nonzero()[:, 0].tolist())
