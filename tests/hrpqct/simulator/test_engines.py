import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from stillscan.errors import InputError
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.simulator.protocols import PaperProtocol, ScannerProtocol
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.hrpqct.trajectory import Trajectory

astra = pytest.importorskip("astra")

SIZE, PIXEL_MM = 96, 0.2
SPACING = (PIXEL_MM,) * 3


@pytest.fixture(scope="module")
def limb():
    """A bone in a disc of soft tissue, in air, as attenuation."""
    hu = draw_phantom("diaphyseal_radius", seed=3, slices=6, voxel_mm=PIXEL_MM, size=(SIZE, SIZE)).hu
    radius = np.hypot(*(np.indices((SIZE, SIZE)) - (SIZE - 1) / 2))
    return torch.from_numpy(ndimage.gaussian_filter((hu.numpy() + 1000) * (radius < 43), (0.7, 0.6, 0.6)))


def psnr(image, reference):
    return 20 * math.log10(reference.max() / (image - reference).square().mean().sqrt())


def as_the_paper_does(image, first, angle_deg, protocol):
    """Project the image and a turned copy, replace views, and call ASTRA's own algorithm."""
    angles = np.pi / 2 - 2 * np.pi * np.arange(protocol.views) / protocol.views
    geometry = astra.create_proj_geom("parallel", 1.0, 144, angles)
    scanner = astra.OpTomo(astra.create_projector("linear", geometry, astra.create_vol_geom(SIZE, SIZE)))
    sinogram, moved = scanner.FP(image.numpy()), slice(first, first + protocol.views // 9)
    sinogram[moved] = scanner.FP(ndimage.rotate(image.numpy(), -angle_deg, reshape=False))[moved]
    return torch.from_numpy(scanner.reconstruct(protocol.reconstruction.upper(), sinogram, protocol.iterations))


@pytest.mark.parametrize(
    ("reconstruction", "first", "angle_deg"), [("sirt", 30, -9), ("sirt", 80, 1.5), ("fbp", 150, -5)]
)
def test_both_engines_agree_with_astras_own_algorithms(limb, reconstruction, first, angle_deg):
    protocol = PaperProtocol(
        views=180 if reconstruction == "sirt" else 360, iterations=47, matrix=SIZE, reconstruction=reconstruction
    )
    wanted = as_the_paper_does(limb[2], first, angle_deg, protocol)
    path = protocol.held(first, (0, 0), angle_deg)
    bone = ndimage.binary_fill_holes(limb[2] > 1830)
    assert psnr(rescan(limb[2:3], SPACING, path, protocol)[0][bone], wanted[bone]) > 42
    assert psnr(rescan(limb[2:3], SPACING, path, protocol, engine="astra")[0], wanted) > 50
    assert psnr(limb[2], wanted) < 38


@pytest.mark.parametrize("motion", ["step", "drift", "twitch", "tremor", "lift"])
def test_the_engines_agree_on_the_scanners_paths(limb, motion):
    protocol = ScannerProtocol(motion=motion, views=240, reconstruction="fbp", shift_mm=0.6, angle_deg=3.0)
    path = protocol.draw(np.random.default_rng(1))
    fourier, reference = (
        rescan(limb, SPACING, path, protocol, engine=e, wanted=range(2, 4)) for e in ("fourier", "astra")
    )
    assert psnr(fourier, reference) > max(42, psnr(limb[2:4], reference) + 10)


@pytest.mark.parametrize("engine", ["fourier", "astra"])
def test_a_constant_pose_shifts_the_image(limb, engine):
    path = Trajectory(np.tile([2 * PIXEL_MM, -PIXEL_MM, 0, 0], (2, 1)))
    moved = rescan(limb[:1], SPACING, path, PaperProtocol(views=360, reconstruction="ideal"), engine=engine)
    assert psnr(moved, limb[:1].roll((-1, 2), (1, 2))) > 35


def test_no_motion_on_the_scanner_changes_nothing(limb):
    assert torch.equal(rescan(limb, SPACING, Trajectory.still(), ScannerProtocol()), limb)


def test_the_unit_does_not_matter(limb):
    protocol = PaperProtocol(pixel_mm=0.3, off_axis_mm=10)
    path = protocol.draw(np.random.default_rng(0))
    in_other_unit = rescan(0.4 * limb - 400, SPACING, path, protocol)
    assert torch.allclose(in_other_unit, 0.4 * rescan(limb, SPACING, path, protocol) - 400, atol=0.05)


def test_what_an_engine_cannot_scan_is_refused(limb):
    with pytest.raises(InputError, match="square"):
        rescan(limb, (0.2, 0.2, 0.3), Trajectory.still(), ScannerProtocol())
    with pytest.raises(InputError, match="within the slice"):
        rescan(limb, SPACING, Trajectory(np.ones((2, 4))), PaperProtocol())
