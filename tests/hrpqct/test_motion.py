from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from stillscan.hrpqct import motion
from stillscan.hrpqct.motion import RayMotion, apply_motion
from stillscan.hrpqct.projection import Projector
from stillscan.hrpqct.trajectory import KINDS, Trajectory, draw_trajectory

SPACING = (0.25, 0.2, 0.2)


@pytest.fixture(scope="module")
def volume():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(18, 70, 81)), 1.5)
    y, x = np.ogrid[-34.5:35, -40:41]
    return torch.from_numpy(texture / texture.std() * np.exp(-(((y**2 + x**2) / 22**2) ** 3))).float()


def test_no_motion_changes_nothing(volume):
    assert torch.allclose(apply_motion(volume, Trajectory.still(), SPACING), volume, atol=1e-4)


def test_a_constant_pose_moves_the_volume_as_scipy_does(volume):
    moved = apply_motion(volume, Trajectory(np.array([[0.5, -0.3, 0.35, 6.0]] * 2)), SPACING)
    turned = ndimage.rotate(volume.numpy(), -6.0, (1, 2), reshape=False, order=5)
    expected = ndimage.shift(turned, (1.4, -1.5, 2.5), order=5)
    assert abs(moved.numpy() - expected)[5:-5].max() < 0.02 * volume.max()


@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
@pytest.mark.parametrize("seam_deg", [0, 90])
def test_undoing_motion_gives_the_volume_back(volume, kind, seam_deg):
    path = replace(draw_trajectory(np.random.default_rng(3), kind, shift_mm=0.8, angle_deg=2), seam_deg=seam_deg)
    moved = apply_motion(volume, path, SPACING)
    undone = apply_motion(moved, path, SPACING, undo=True)
    assert (undone - volume)[6:-6].std() < 0.25 * (moved - volume)[6:-6].std()


def test_a_transposed_scan_has_its_seam_turned_and_its_time_reversed(volume):
    path = draw_trajectory(np.random.default_rng(1), "mixed", shift_mm=0.8, angle_deg=2)
    path = replace(path, fan_per_mm=0.02)
    mirrored = Trajectory(path.poses[::-1][:, [1, 0, 2, 3]] * [1, 1, 1, -1], -0.02, 90)
    moved = apply_motion(volume, path, SPACING)
    assert (apply_motion(volume.mT, mirrored, SPACING).mT - moved).std() < 0.1 * (moved - volume).std()


def test_rays_off_the_centre_are_measured_at_other_moments():
    projector = Projector((100, 100), 180, torch.device("cpu"))
    rays = RayMotion(projector, Trajectory(np.zeros((2, 4)), fan_per_mm=1 / 200), (1.0, 0.5))
    cell = torch.tensor([(projector.cells - 1) / 2 + 40])
    assert rays.clock(cell)[90].item() == pytest.approx(0.5 - np.arcsin(20 / 200) / np.pi, abs=1e-4)


def test_chunks_do_not_show(volume, monkeypatch):
    path = draw_trajectory(np.random.default_rng(2), "lift")
    whole = apply_motion(volume, path, SPACING, undo=True)
    monkeypatch.setattr(motion, "CHUNK_BYTES", 1)
    assert torch.allclose(apply_motion(volume, path, SPACING, undo=True), whole, atol=1e-4)
    assert torch.allclose(apply_motion(volume, path, SPACING, undo=True, wanted=range(7, 12)), whole[7:12], atol=1e-4)
