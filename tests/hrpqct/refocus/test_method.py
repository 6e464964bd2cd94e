"""Refocus with the shipped prior, through the bundle's inferer, on small coarse phantoms."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.errors import InputError
from stillscan.hrpqct.motion import apply_motion
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.refocus import correction, region
from stillscan.hrpqct.refocus.estimator import Estimator
from stillscan.hrpqct.refocus.level import Level
from stillscan.hrpqct.refocus.settings import Settings
from stillscan.hrpqct.simulator.limb import build_limb
from stillscan.hrpqct.trajectory import Trajectory, draw_trajectory
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan

SPACING = (0.16,) * 3


QUICK = Settings(
    coarse=replace(Settings.coarse, pixels=1),
    fine=replace(Settings.fine, pixels=1),
    approach=replace(Settings.approach, pixels=1),
    finish=replace(Settings.finish, pixels=1, iterations=5, poses=121),
)
"""One slice an iteration."""


def corrector(fit=QUICK, **settings):
    parser = parse_config(HRPQCT, device="cpu", **settings)
    inferer, network = build(parser, "inferer"), build(parser, "network")
    inferer.refocus.settings = fit

    def run(voxels, spacing_mm=SPACING, **header):
        corrected = inferer(Scan.from_array(voxels, spacing_mm, **header).to_tensor(), network)
        return Scan.from_tensor(corrected).voxels, corrected.meta["findings"]

    return run


@pytest.fixture(scope="module")
def correct():
    return corrector()


@pytest.fixture(scope="module")
def still():
    return (
        draw_phantom("joint", seed=6, slices=12, voxel_mm=SPACING[0], size=(131, 140))
        .hu.numpy()
        .round()
        .astype(np.int16)
    )


def path(kind, seed=0):
    return draw_trajectory(np.random.default_rng(seed), kind, shift_mm=0.9, angle_deg=2)


def moving(voxels, trajectory):
    return apply_motion(torch.from_numpy(voxels), trajectory, SPACING).numpy().round().astype(np.int16)


def gain_db(after, before, still):
    return 20 * np.log10((before - still).std() / (after - still).std())


@pytest.fixture(scope="module")
def stepped(still, correct):
    moved = moving(still, path("step"))
    return moved, *correct(moved)


def test_a_step_is_found_and_undone(still, stepped):
    moved, corrected, findings = stepped
    assert (findings["status"], corrected.dtype) == ("corrected", np.int16)
    assert gain_db(corrected, moved, still) > 6
    assert findings["motion_score_after"] < findings["motion_score"] / 3
    found, truth = Trajectory.from_dict(findings["stacks"][0]["trajectory"]), path("step")
    assert np.std(np.interp(truth.times, found.times, found.across_mm) - truth.across_mm) < 0.06
    assert corrected.mean() == pytest.approx(still.mean(), abs=2)


def test_a_lift_is_undone(still, correct):
    moved = moving(still, path("lift"))
    assert gain_db(correct(moved)[0][4:-4], moved[4:-4], still[4:-4]) > 4


def test_a_still_scan_comes_back_bit_for_bit(still, correct):
    corrected, findings = correct(still)
    assert np.array_equal(corrected, still)
    assert not findings["motion_detected"]


def test_the_unit_makes_no_difference(stepped, correct):
    moved, in_hu, _ = stepped
    in_density, _ = correct((0.39 * moved - 5).astype(np.float32))
    assert abs((in_density + 5) / 0.39 - in_hu).mean() < 1


@pytest.mark.parametrize(
    "view", [lambda v: v[::-1, :, ::-1], lambda v: v.swapaxes(1, 2)], ids=["flipped", "transposed"]
)
def test_any_orientation_is_corrected(still, stepped, correct, view):
    moved = view(stepped[0]).copy()
    assert gain_db(correct(moved)[0], moved, view(still)) > 6


def test_a_single_slice_is_corrected(still, correct):
    moved = moving(still[5:6], path("step").scaled(1.3))
    assert gain_db(correct(moved)[0], moved, still[5:6]) > 3


def test_padding_stays_and_is_not_smeared_inward(still, stepped, correct):
    rows, columns = np.ogrid[-65:66, -70:70]
    outside = np.hypot(rows, columns) > 64
    moved = np.where(outside, np.int16(-3000), stepped[0])
    corrected, _ = correct(moved)
    assert (corrected[:, outside] == -3000).all()
    assert gain_db(corrected[:, ~outside], moved[:, ~outside], still[:, ~outside]) > 5


def test_a_large_region_is_undone_in_tiles(still, stepped, correct, monkeypatch):
    moved, whole, _ = stepped
    monkeypatch.setattr(correction, "LARGEST_SIDE", 0)
    monkeypatch.setattr(correction, "TILE_MARGIN_MM", 3.0)
    monkeypatch.setattr(region, "FADE", 6)
    bone = still > 800
    assert (
        gain_db(correct(moved)[0][bone], moved[bone], still[bone]) > gain_db(whole[bone], moved[bone], still[bone]) - 1
    )


def test_a_crop_through_bone_is_corrected(still, stepped, correct):
    moved = stepped[0][:, :, 45:].copy()
    assert gain_db(correct(moved)[0], moved, still[:, :, 45:]) > 3


def test_each_stack_has_its_own_motion(still, stepped):
    corrected, findings = corrector(align_stacks=False)(np.concatenate([stepped[0], still[:7]]), stack_slices=12)
    assert [stack["motion_detected"] for stack in findings["stacks"]] == [True, False]
    assert np.array_equal(corrected, np.concatenate([stepped[1], still[:7]]))


def test_check_gives_the_same_score_and_advice_and_changes_nothing(stepped):
    moved, _, findings = stepped
    unchanged, checked = corrector(check=True)(moved)
    assert np.array_equal(unchanged, moved)
    assert (checked["motion_score"], checked["advice"]) == (findings["motion_score"], "correct")


def test_motion_below_the_users_threshold_is_left_alone(stepped):
    kept, findings = corrector(threshold_mm=2.0)(stepped[0])
    assert np.array_equal(kept, stepped[0])
    assert findings["remaining_error_db"] > 5


def test_a_wrong_fit_is_refused_and_the_scan_kept(stepped, correct, monkeypatch):
    def backwards(self, motion):
        found = self.survey()
        return replace(found, motion=found.motion.with_values(-found.motion.values))

    monkeypatch.setattr(Estimator, "refine", backwards)
    kept, findings = correct(stepped[0])
    assert np.array_equal(kept, stepped[0])
    assert (findings["motion_detected"], findings["advice"]) == (True, "rescan")
    assert "not trustworthy" in findings["status"]


def test_what_no_rigid_path_explains_is_not_shown_as_repaired(still, correct):
    halves = [moving(still, path("step", seed)) / 2 for seed in (0, 3)]
    assert correct(sum(halves).astype(np.int16))[1]["advice"] == "rescan"


@pytest.fixture(scope="module")
def forearm():
    """Both bones, and 6 mm around them."""
    phantom = draw_phantom("diaphyseal_radius", seed=3, slices=6, voxel_mm=SPACING[0], size=(420, 140))
    parts = ("hu", "noise_hu", "periosteal", "cortical", "neighbour")
    return replace(phantom, **{name: getattr(phantom, name)[:, 130:] for name in parts})


def smoothed_gain_db(bone, *scans):
    """Undoing motion moves the noise too, which the standard evaluation's Gaussian takes out."""
    return gain_db(*(ndimage.gaussian_filter(scan, 0.8)[bone.numpy()] for scan in scans))


@pytest.mark.parametrize("extra", ["wire", "screw", "cast"])
def test_metal_and_casts_neither_feign_motion_nor_hide_it(forearm, correct, extra):
    limb = build_limb(forearm, np.random.default_rng(1), [extra])
    still, moved = (limb.hu + limb.noise_hu).numpy(), limb.scan([path("step")]).numpy()
    assert np.array_equal(correct(still)[0], still)
    corrected = correct(moved)[0]
    assert smoothed_gain_db(limb.bones[0], corrected, moved, still) > 8
    cast = limb.still.numpy() > 1500
    assert np.array_equal(corrected[cast], moved[cast])


def test_the_shipped_settings_repair_a_rolling_bone_and_spare_its_neighbour(forearm):
    rng = np.random.default_rng(2)
    limb = build_limb(forearm, rng)
    still = (limb.hu + limb.noise_hu).numpy()
    moved = limb.scan([limb.pronated(Trajectory.still(), rng, 2.0).centred(), Trajectory.still()]).numpy()
    corrected, findings = corrector(Settings())(moved)
    assert len(findings["stacks"][0]["bones"]) == 2
    assert smoothed_gain_db(limb.bones[0], corrected, moved, still) > 6
    assert smoothed_gain_db(limb.bones[1], corrected, moved, still) > 0


@pytest.mark.parametrize("shape", [(4, 90, 90), (1, 5, 5)])
def test_noise_is_left_alone(correct, shape):
    noise = np.random.default_rng(0).normal(20, 200, shape).astype(np.int16)
    assert np.array_equal(correct(noise)[0], noise)


@pytest.mark.parametrize(("spacing_mm", "cause"), [((1, 1, 1), "voxel size"), ((0.06, 0.2, 0.06), "square pixels")])
def test_a_grid_that_is_no_scanners_is_refused(still, correct, spacing_mm, cause):
    with pytest.raises(InputError, match=cause):
        correct(still, spacing_mm)


def test_the_generator_changes_only_a_scan_with_motion(still, stepped):
    eswgan = corrector(method="eswgan")
    assert np.array_equal(eswgan(still[:2])[0], still[:2])
    assert gain_db(eswgan(stepped[0])[0], stepped[0], still) > 0


def test_real_slices_are_told_apart(sample_data):
    check = build(parse_config(HRPQCT, check=True, device="cpu"), "inferer")
    for folder, moved in (("slices", False), ("real_motion", True)):
        for file in (sample_data / "bone" / folder).iterdir():
            assert check(read_bone(file).to_tensor(), None).meta["findings"]["motion_detected"] is moved, file.name


@pytest.mark.parametrize("check", [False, True])
def test_a_finished_stack_is_freed_without_the_garbage_collector(still, check):
    run = corrector(check=check)
    gc.collect()
    gc.disable()
    try:
        run(moving(still, path("step")))
        assert not [held for held in gc.get_objects() if type(held) is Level]
    finally:
        gc.enable()
