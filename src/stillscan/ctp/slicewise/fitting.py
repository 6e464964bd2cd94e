"""Fit the network to one series, with the paper's loss and stopping rule."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from stillscan.ctp.grid import Grid
from stillscan.ctp.slicewise.losses import SliceBatch, SlicewiseLoss
from stillscan.ctp.slicewise.network import MultiScaleNetwork
from stillscan.ctp.slicewise.stopping import StoppingRule


@dataclass(frozen=True, kw_only=True)
class CaseFitting:
    """A real series has no undeformed twin, so the reference of the loss is the warped series' own low-rank part.

    Interpolation smooths noise most at half a pixel, so the loss would reward such shifts where nothing moved. The
    frames are therefore compared at places that are scattered evenly over each pixel.

    Attributes:
        tiles: how many square pieces of slices are fitted: those that change most over time.
        size: their side in pixels.
        rounds: the most passes over them. The stopping rule looks at each pass's mean loss.
        rank: how many curves, besides a constant, describe the enhancement. Short series get fewer.
    """

    loss: SlicewiseLoss
    stopping: StoppingRule
    tiles: int = 12
    size: int = 48
    rounds: int = 20
    rank: int = 4
    learning_rate: float = 3e-5

    def __call__(self, network: MultiScaleNetwork, series_hu: Tensor, grid: Grid, fixed: int) -> MultiScaleNetwork:
        """A fitted copy of the network."""
        smooth = functional.avg_pool2d(series_hu, 3, 1, 1, count_include_pad=False)
        reference = partial(torch.tensordot, self._projector(smooth), dims=1)
        size = min(self.size, *grid.shape[1:])
        change = functional.avg_pool2d(smooth.std(0).clamp_max(60.0), size, ceil_mode=True)
        busiest = change.flatten().topk(min(self.tiles, change.numel())).indices
        batches, generator = [], torch.Generator().manual_seed(0)
        pixel_mm = torch.tensor([0.0, *grid.spacing_mm[1:]]).view(3, 1, 1, 1)
        for z, row, column in torch.stack(torch.unravel_index(busiest, change.shape), 1).tolist():
            top, left = min(row * size, grid.shape[1] - size), min(column * size, grid.shape[2] - size)
            seen, moving = (each[:, z, None, top : top + size, left : left + size] for each in (series_hu, smooth))
            tile = Grid.of(seen, grid.spacing_mm)
            dither_mm = (torch.rand(3, *tile.shape, generator=generator) - 0.5) * pixel_mm
            batches.append(SliceBatch(seen, moving, reference, tile, fixed, dither_mm.to(seen.device)))

        network = copy.deepcopy(network).requires_grad_()
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        losses: list[float] = []
        for _ in trange(self.rounds, desc="fitting", unit="round", leave=False, disable=None):
            losses.append(fmean(self._step(network, optimizer, batch) for batch in batches))
            if self.stopping.reached(losses):
                break
        return network

    def _projector(self, series_hu: Tensor) -> Tensor:
        """The matrix (t, t) that keeps a curve's mean and its share of the series' strongest enhancement curves."""
        frames = len(series_hu)
        soft = series_hu.flatten(1)[:, series_hu.amin(0).flatten() > -50]  # where motion changes least
        soft = soft - soft.mean(0)
        curves = torch.linalg.eigh(soft @ soft.T).eigenvectors[:, frames - min(self.rank, frames // 3) :]
        return curves @ curves.T + 1 / frames

    @torch.enable_grad()
    def _step(self, network: MultiScaleNetwork, optimizer: torch.optim.Optimizer, batch: SliceBatch) -> float:
        loss = self.loss(network, batch)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()
