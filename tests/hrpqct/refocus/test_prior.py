import numpy as np
import pytest
import torch

from stillscan.bundle import HRPQCT, installed_root
from stillscan.hrpqct.refocus.loss import motion_like
from stillscan.hrpqct.refocus.prior import ArtefactPrior
from stillscan.hrpqct.refocus.shrink import shrink
from stillscan.hrpqct.refocus.training_data import Scale, draw_subject, rescan
from stillscan.training.muon import Muon
from stillscan.weights import load_weights


def test_a_shift_looks_like_motion_and_noise_does_not():
    generator = torch.Generator().manual_seed(0)
    slices = torch.nn.functional.avg_pool2d(torch.randn(1, 3, 68, 68, generator=generator), 5, 1)
    shifted, noise = (slices[:, 1].roll(1, 2) - slices[:, 1].roll(-1, 2)), torch.randn(1, 64, 64, generator=generator)
    assert motion_like(shifted[None], slices[None]) > 0.5 * shifted.square().mean()
    assert motion_like(noise[None], slices[None]) < 0.05


def test_a_step_is_nearly_orthogonal_and_goes_downhill():
    weight = torch.nn.Parameter(torch.zeros(6, 4, 3, 3))
    weight.grad = torch.randn(6, 4, 3, 3, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7).view(
        6, 1, 1, 1
    )
    optimizer = Muon([weight], lr=1.0, weight_decay=0.0)
    optimizer.found_inf = torch.tensor(0.0)
    optimizer.step()
    assert torch.linalg.svdvals(weight.detach().flatten(1) / 1.2).tolist() == pytest.approx([1] * 6, abs=0.35)
    assert (weight * weight.grad).sum() < 0


def test_the_shipped_prior_predicts_the_artefacts_of_fresh_scans():
    prior = load_weights(ArtefactPrior(), installed_root(HRPQCT) / "models/refocus.pt")
    rng, scale = np.random.default_rng(0), Scale((0.3, 0.3), 48, 48, (4.0, 8.0), 2)
    subjects = [draw_subject(rng, scale, torch.device("cpu"))]
    slabs, artefacts = (
        torch.cat(part).float() for part in zip(*(rescan(rng, subjects, scale, 1) for _ in range(8)), strict=True)
    )
    with torch.no_grad():
        artefact, moved = artefacts[:, 0, 3], (slabs + artefacts[:, 0])[:, 2:5]
        assert (prior(moved) - artefact).square().mean() < 0.9 * artefact.square().mean()


def test_shrinking_keeps_slow_waves_in_place_and_drops_those_that_would_alias():
    x = torch.arange(120) - 59.5
    slow, quick = (
        shrink(torch.sin(2 * torch.pi * x / period).expand(2, 6, -1), (1, 1, 4))[0, 3, 5:-5] for period in (40, 5)
    )
    assert torch.allclose(slow, torch.sin(2 * torch.pi * (torch.arange(30) - 14.5) / 10)[5:-5], atol=0.01)
    assert quick.abs().max() < 0.01
