"""The statistics of both evaluations. Every value given to these functions stands for one subject, never a slice.

A figure that the data cannot give (too few subjects, no spread) is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


@dataclass(frozen=True)
class Agreement:
    """How measured values follow the true ones: Pearson's r, and Bland and Altman's bias with its 95% limits."""

    subjects: int
    pearson_r: float
    bias: float
    lower_limit: float
    upper_limit: float
    mean_absolute_error: float


@dataclass(frozen=True)
class Contrast:
    """One pair of groups after Tukey-Kramer: the mean of ``first`` less that of ``second``, and its adjusted p."""

    first: str
    second: str
    difference: float
    p: float


@dataclass(frozen=True)
class Anova:
    f: float
    p: float
    contrasts: tuple[Contrast, ...]


def pearson(first: ArrayLike, second: ArrayLike) -> float:
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.size < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return math.nan
    return float(np.corrcoef(first, second)[0, 1])


def agreement(measured: ArrayLike, truth: ArrayLike) -> Agreement:
    """Compares paired values. A pair with a missing value is left out."""
    pairs = np.array([measured, truth], float)
    measured, truth = pairs[:, np.isfinite(pairs).all(0)]
    errors = measured - truth
    if not errors.size:
        return Agreement(0, *[math.nan] * 5)
    bias = float(errors.mean())
    reach = 1.96 * float(errors.std(ddof=1)) if errors.size > 1 else math.nan
    return Agreement(errors.size, pearson(measured, truth), bias, bias - reach, bias + reach, float(abs(errors).mean()))


def anova(groups: Mapping[str, ArrayLike]) -> Anova:
    """One-way ANOVA, then Tukey-Kramer's test of each pair. Groups may differ in size."""
    names, samples = list(groups), [np.asarray(values, float) for values in groups.values()]
    testable = len(samples) > 1 and all(s.size > 1 for s in samples) and any(np.ptp(s) > 0 for s in samples)
    f, p = stats.f_oneway(*samples) if testable else (math.nan, math.nan)
    adjusted = stats.tukey_hsd(*samples).pvalue if testable else np.full((len(names),) * 2, math.nan)
    contrasts = tuple(
        Contrast(names[i], names[j], float(samples[i].mean() - samples[j].mean()), float(adjusted[i, j]))
        for i, j in combinations(range(len(names)), 2)
    )
    return Anova(float(f), float(p), contrasts)
