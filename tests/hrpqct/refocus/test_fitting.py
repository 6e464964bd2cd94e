"""The solver and its regularisers, on normal equations that are made from a known path."""

import numpy as np
import pytest

from stillscan.hrpqct.geometry import Geometry
from stillscan.hrpqct.refocus.bodies import Body
from stillscan.hrpqct.refocus.fitting import Fit
from stillscan.hrpqct.refocus.limb_motion import LimbMotion
from stillscan.hrpqct.refocus.normal_equations import NormalEquations
from stillscan.hrpqct.refocus.regularisers import adaptive, total_variation
from stillscan.hrpqct.refocus.settings import Settings
from stillscan.hrpqct.refocus.start_angle import with_likeliest_start

TIMES = np.linspace(0, 1, 121)
NOISE_MM = 0.02


def disc(x_mm, radius_mm):
    y, x = np.mgrid[-40:41, -80:81] * 0.25
    return Body(np.ones(x.shape), 1.0 * (np.hypot(x - x_mm, y) < radius_mm), 0.25)


def motion_of(*values):
    return LimbMotion(np.stack(values, 1), Geometry(cone_rad=0.0), [disc(-6, 8), disc(10, 4)][: len(values)])


def measured(path, rng):
    """Each time shows the shift across the rays, that along z and the angles, with noise of NOISE_MM."""
    seen = np.tile(np.diag([0, 0, 1, 0.1, 0.1, 0.1, 0, 0]), (len(TIMES), 1, 1))
    seen[:, 0, :2] = np.stack([-np.sin(np.pi * TIMES), np.cos(np.pi * TIMES)], 1)
    values = np.einsum("tij,tj->ti", seen[..., :6], path.poses) + rng.normal(0, NOISE_MM, (len(TIMES), 8))
    hessian = seen.mT @ seen / NOISE_MM**2
    return NormalEquations(hessian, np.einsum("tji,tj->ti", seen, values) / NOISE_MM**2, hessian)


def fitted(truth):
    rng, fit = np.random.default_rng(0), Fit(Settings(), lambda iteration: None)
    equations, motion = [measured(path, rng) for path in truth.paths()], truth.with_values(0 * truth.values)
    for _ in range(8):
        motion = (step := fit.solve(motion, equations)).taken()
    return motion, step


def test_a_step_is_recovered_within_its_error_bars():
    truth = motion_of(np.outer(TIMES > 0.4, [0.5, 0.2, 0.3, 1.0, 0.4, 0])).centred()
    found, step = fitted(truth)
    assert np.std(found.paths()[0].across_mm - truth.paths()[0].across_mm) < NOISE_MM / 2
    error_mm, bar_mm = np.std(found.values[:, 0, 2] - truth.values[:, 0, 2]), step.errors(50)[:, :, 0, 2].std(1).mean()
    assert error_mm < 2 * bar_mm < NOISE_MM


def test_a_bone_that_did_not_move_apart_follows_its_neighbour():
    step, roll = np.outer(TIMES > 0.4, [0.5, 0.2, 0, 1.0, 0, 0]), np.outer(TIMES > 0.7, [0, 0.3, 0, 2.0, 0, 0])
    assert not fitted(motion_of(step, 0 * roll).centred())[0].apart(Settings.apart_mm)
    found = fitted(motion_of(step, roll).centred())[0]
    assert found.apart(Settings.separate_mm)
    assert found.values[-15:, 1, 3].mean() - found.values[:60, 1, 3].mean() == pytest.approx(2.0, abs=0.2)


def test_a_second_bone_swings_with_the_rotation_of_the_first():
    turned = np.outer([0, 1], [0, 0, 0, 1.0, 0, 0])
    assert motion_of(turned, 0 * turned).paths()[1].shift_mm[1, 1] == pytest.approx(16 * np.sin(np.radians(1)))


@pytest.mark.parametrize("size", [0, 0.1, 1000])
def test_a_regulariser_is_positive_in_every_direction(size):
    velocities = size * np.random.default_rng(0).normal(size=(50, 12))
    for forms in (total_variation(velocities, 10.0), adaptive(velocities, Settings.finish)):
        assert np.linalg.eigvalsh(forms).min() > 0


def along_z(curve):
    return with_likeliest_start(motion_of(np.outer(curve, np.eye(6)[2]))).paths()[0]


def test_the_scan_began_where_a_drift_breaks():
    assert along_z(TIMES).seam_deg == 0
    turned = along_z((TIMES + 0.5) % 1)
    assert turned.seam_deg == 90
    assert np.allclose(turned.poses[5:-5, 2], TIMES[5:-5] - 0.5, atol=0.05)


def test_a_twitch_that_ends_halfway_is_no_start():
    assert along_z(0.6 * (abs(TIMES - 0.38) < 0.12)).seam_deg == 0


def test_paths_give_back_the_motion_that_they_came_from():
    motion = motion_of(*np.random.default_rng(0).normal(size=(2, 9, 6)))
    assert np.allclose(LimbMotion.of(motion.paths(), motion.bodies).values, motion.values)
