"""What a stack holds, on drawn shapes whose parts are known."""

import numpy as np
import pytest
import torch

from stillscan.hrpqct.refocus.bodies import find_bodies
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.region import Region
from stillscan.hrpqct.refocus.sharpness import sharpening, significance

PIXEL_MM = 0.125
Y, X = np.mgrid[-160:160, -200:200] * PIXEL_MM
LARGE, SMALL, SKIN = np.hypot(X + 5, Y), np.hypot(X - 8, Y), np.hypot(X / 1.25, Y)


def limb(wire=False, cast=False, nail=False, noise_hu=120):
    rng = np.random.default_rng(0)
    hu = np.where(SKIN < 14, 30.0, -1000.0)
    for distance, radius in ((LARGE, 7), (SMALL, 3.5)):
        marrow = 700 * (np.sin(5 * X) * np.sin(4 * Y) > 0.3)
        hu = np.where(distance < radius - 1, marrow, np.where(distance < radius, 2000, hu))
    hu = hu + 13_000 * wire * (LARGE < 0.7) + 13_000 * nail * (LARGE < 2.5) + 2500 * cast * (abs(SKIN - 17) < 1)
    stack = torch.from_numpy(hu + rng.normal(0, noise_hu, (4, *hu.shape))).float()
    return Region.of(stack, (PIXEL_MM,) * 3)


@pytest.mark.parametrize("extras", [{}, {"wire": True}, {"cast": True}, {"nail": True}, {"noise_hu": 30}], ids=str)
def test_levels_and_bones_are_those_of_the_limb(extras):
    region = limb(**extras)
    assert (region.levels.tissue, region.levels.contrast) == (pytest.approx(30, abs=30), pytest.approx(2000, rel=0.1))
    bodies = find_bodies(Level.of(region, 0.25, torch.device("cpu")).volume, 0.25)
    assert [np.sqrt(body.area_mm2 / np.pi) for body in bodies] == pytest.approx([7, 3.5], abs=0.5)
    assert bodies[1].centre_mm[0] - bodies[0].centre_mm[0] == pytest.approx(13, abs=0.2)
    assert all(body.whole for body in bodies)


def test_dense_trabecular_bone_in_a_limb_in_air_is_no_implant():
    marrow = 900 * (np.sin(7 * X) * np.sin(6 * Y) > -0.2)
    hu = np.select([LARGE < 5, LARGE < 6, SKIN < 14], [marrow, 2400, 30], -1000)
    stack = torch.from_numpy(hu + np.random.default_rng(0).normal(0, 40, (4, *hu.shape))).float()
    assert Region.of(stack, (PIXEL_MM,) * 3).levels.tissue == pytest.approx(30, abs=30)


def test_a_thick_light_cast_is_not_the_soft_tissue():
    hu = np.select([LARGE < 4, LARGE < 6, LARGE < 8.5, abs(LARGE - 13) < 2.5], [-50, 2400, 30, 900], -1000)
    stack = torch.from_numpy(hu + np.random.default_rng(0).normal(0, 120, (4, *hu.shape))).float()
    assert Region.of(stack, (PIXEL_MM,) * 3).levels.tissue == pytest.approx(-10, abs=60)


def test_a_cast_stays_still_and_the_limb_does_not():
    region = limb(cast=True)
    assert region.still[torch.from_numpy(abs(SKIN - 17) < 1)[region.box]].all()
    assert not region.still[torch.from_numpy(SKIN < 13)[region.box]].any()


@pytest.mark.parametrize(("pin", "pin_hu"), [(LARGE, 11_000), (LARGE, 1500), (np.hypot(X, Y - 10), 11_000)])
def test_a_pin_in_the_canal_or_beside_the_bone_moves_with_the_limb(pin, pin_hu):
    hu = np.select([pin < 1.2, LARGE < 4, LARGE < 7, SKIN < 14], [pin_hu, -50, 2400, 30], -1000)
    stack = torch.from_numpy(hu + np.random.default_rng(0).normal(0, 120, (4, *hu.shape))).float()
    assert not Region.of(stack, (PIXEL_MM,) * 3).still.any()


def test_a_streak_at_the_edge_does_not_make_a_bone_cut():
    images = torch.from_numpy(3.0 * ((LARGE < 7) | (np.hypot(X, Y - 20) < 1.5)))[None].float()
    assert [body.whole for body in find_bodies(images, PIXEL_MM)] == [True]
    assert [body.whole for body in find_bodies(images[..., 120:], PIXEL_MM)] == [False]


def test_streaks_lower_the_sharpness_and_fresh_noise_does_not():
    first, second = torch.randn(2, 4, 120, 120, generator=torch.Generator().manual_seed(0)) * 0.1
    streaks, everywhere = 0.1 * torch.sin(torch.arange(120.0)), torch.ones(120, 120)
    assert significance(sharpening(first, first + streaks, everywhere, 0.12)) > 10
    assert abs(significance(sharpening(first, second, everywhere, 0.12))) < 3
