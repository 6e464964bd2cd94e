"""Figures and marked pictures that the perfusion reports share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from torch import Tensor

WINDOW_HU = (-250.0, 550.0)
_MARKS = ((230, 50, 50), (40, 190, 255))
_STYLES = {"Before": {"color": "#d9822b"}, "After": {"color": "#1f6fb2"}, "Reference": {"color": "black", "lw": 2.5}}


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Plots side by side, with fixed margins: fitting them would take longer than drawing."""
    width = 5.0 * count
    figure = Figure(figsize=(width, 3.4))
    figure.subplots_adjust(left=0.75 / width, right=1 - 0.1 / width, bottom=0.15, top=0.9, wspace=0.22)
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for plot in axes:
        plot.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_curves(plot: Axes, along: ArrayLike | Tensor, curves: Mapping[str, ArrayLike | Tensor]) -> None:
    for label, values in curves.items():
        across, up = (each.cpu() if isinstance(each, Tensor) else each for each in (along, values))
        plot.plot(np.asarray(across), np.asarray(up), marker=".", label=label, **_STYLES.get(label, {}))  # type: ignore[arg-type]
    if len(curves) > 1:
        plot.legend(frameon=False, fontsize="small")


def curve_plots(
    along: ArrayLike | Tensor, regions: Mapping[str, Mapping[str, ArrayLike | Tensor]], label: str = "Time (s)"
) -> Figure:
    """One plot for each region, with its named curves in HU."""
    figure, axes = panels(len(regions))
    for plot, (title, curves) in zip(axes, regions.items(), strict=True):
        draw_curves(plot, along, curves)
        plot.set(title=title, xlabel=label, ylabel="HU")
    return figure


def marked(image_hu: Tensor, *masks: Tensor) -> np.ndarray:
    """A slice (y, x) in grey, with the first mask in red and the second in blue."""
    grey = ((image_hu.float() - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0])).clamp(0, 1).mul(255).byte()
    picture = grey[..., None].repeat(1, 1, 3).cpu().numpy()
    for mask, colour in zip(masks, _MARKS, strict=False):
        picture[mask.cpu().numpy()] = colour
    return picture
