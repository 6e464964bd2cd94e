"""Blood flow from tissue curves (t, n) and an arterial input. Values that are not valid have no weight."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from stillscan.ctp.kinetics.artery import ArterialInput

CAPILLARY_S = 2.5
CAPILLARY_RANGE_S = np.linspace(1.5, 3.5, 11)
EXTRACTION = 0.58
DELAY_S, DELAY_SPREAD_S = 1.0, 1.0
WASHOUT_PER_S, WASHOUT_SPREAD_PER_S = 0.05, 0.02
DELAYS_S = np.arange(-2.0, 5.1, 0.5)
WASHOUTS_PER_S = np.linspace(0.0, 0.11, 12)
STEP_S = 0.1
SLOPE_REACH_S = 2.0


class FlowModel:
    """The adiabatic Johnson-Wilson model with three free parameters for each curve: flow, delay and washout rate.

    Its other two cannot be told from flow in one noisy curve. The share of iodine that leaves the capillaries is held
    at ``EXTRACTION``. The time in the capillaries is one value for the study: halfway between ``CAPILLARY_S`` and the
    time that best fits the median curve of the wall, ``wall_hu``, where that is known.

    Every pair of delay and washout on a grid is tried. Flow and the baseline then follow by linear least squares, so
    no fit can end in a local minimum. In a weak curve, noise would choose the pair and raise the flow; so pairs far
    from the wall's own are penalised in proportion to the curve's noise.
    """

    def __init__(self, artery: ArterialInput, times_s: Tensor, wall_hu: Tensor) -> None:
        times, enhancement = times_s.double().cpu().numpy(), artery.enhancement_hu.double().cpu().numpy()
        shown = np.isfinite(enhancement)
        age_s = np.arange(STEP_S / 2, times[-1] - times[0] - DELAYS_S[0], STEP_S)

        def shapes(capillary_s: float, delays_s: np.ndarray, washouts_per_s: np.ndarray) -> Tensor:
            """The curves (t, pairs) of unit flow."""
            blood = _smooth_curve(times[shown], enhancement[shown], times[:, None, None] - delays_s[:, None] - age_s)
            late = EXTRACTION * np.exp(-np.outer(age_s - capillary_s, washouts_per_s))
            residues = np.where(age_s[:, None] < capillary_s, 1.0, late)
            return torch.from_numpy((blood @ residues).reshape(len(times), -1) * STEP_S / 60).to(times_s.device)

        self.capillary_s, delay_s, washout_per_s = CAPILLARY_S, DELAY_S, WASHOUT_PER_S
        if wall_hu.isfinite().any():
            finer = [np.linspace(grid[0], grid[-1], 4 * len(grid)) for grid in (DELAYS_S, WASHOUTS_PER_S)]
            wall = wall_hu.double().nan_to_num()[:, None], wall_hu.isfinite()[:, None]
            errors = torch.stack([_fit(shapes(time_s, *finer), *wall)[1].min() for time_s in CAPILLARY_RANGE_S])
            self.capillary_s = (CAPILLARY_S + float(CAPILLARY_RANGE_S[int(errors.argmin())])) / 2
            best = divmod(int(_fit(shapes(self.capillary_s, *finer), *wall)[1].argmin()), len(finer[1]))
            delay_s, washout_per_s = finer[0][best[0]], finer[1][best[1]]
        self.shapes = shapes(self.capillary_s, DELAYS_S, WASHOUTS_PER_S).float()
        oddness = np.add.outer(
            ((DELAYS_S - delay_s) / DELAY_SPREAD_S) ** 2, ((WASHOUTS_PER_S - washout_per_s) / WASHOUT_SPREAD_PER_S) ** 2
        )
        self.oddness = torch.from_numpy(oddness.ravel()).to(self.shapes)

    def __call__(self, curves_hu: Tensor, valid: Tensor) -> Tensor:
        """Flow (n,) in ml/ml/min."""
        flows, errors = _fit(self.shapes, curves_hu, valid)
        variance = errors.amin(1).clamp_min(0) / (valid.sum(0) - 4).clamp_min(1)
        return flows.gather(1, errors.addr_(variance, self.oddness).argmin(1, keepdim=True))[:, 0]


def _fit(shapes: Tensor, curves_hu: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """For each curve and shape (n, pairs): the best factor, which is 0 or more, and the sum of squares that is left."""
    weight = valid.to(curves_hu)
    count = weight.sum(0).clamp_min(1)
    centred = (curves_hu - (curves_hu * weight).sum(0) / count) * weight
    agreement = (centred.T @ shapes).clamp_min_(0)
    spread = (weight.T @ shapes.square()).sub_((weight.T @ shapes).square_().div_(count[:, None]))
    factors = agreement / spread.clamp_min_(1e-3)
    return factors, agreement.mul_(factors).neg_().add_(centred.square().sum(0)[:, None])


def _smooth_curve(times_s: np.ndarray, values: np.ndarray, at_s: np.ndarray) -> np.ndarray:
    """The shape-preserving cubic through the samples: zero before the first, and level after the last."""
    from scipy.interpolate import PchipInterpolator

    return np.where(at_s < times_s[0], 0.0, PchipInterpolator(times_s, values)(at_s.clip(times_s[0], times_s[-1])))


def upslope_flow(curves_hu: Tensor, valid: Tensor, artery: ArterialInput, times_s: Tensor) -> Tensor:
    """The steepest rise around the arterial peak, over that peak: flow (n,) in ml/ml/min, which it underestimates.

    Slopes are those of straight lines through the frames within 2 s of each frame, its two neighbours at least.
    """
    index = torch.arange(len(times_s), device=times_s.device)
    centres = index[(times_s - times_s[artery.peak_frame]).abs() <= 3 * SLOPE_REACH_S]
    offset = times_s - times_s[centres, None]
    window = ((offset.abs() <= SLOPE_REACH_S) | ((index - centres[:, None]).abs() <= 1)).to(curves_hu)
    weight, values = valid.to(curves_hu), curves_hu * valid
    count, first, second = (window * offset**power @ weight for power in (0, 1, 2))
    slopes = (count * (window * offset @ values) - first * (window @ values)) / (count * second - first.square())
    steepest = slopes.masked_fill(count < 3, -torch.inf).amax(0)
    return torch.where(steepest.isfinite(), 60 * steepest.clamp_min(0) / artery.peak_hu, torch.nan)
