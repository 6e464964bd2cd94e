"""Refocus with the shipped prior, through the bundle's inferer, on small coarse phantoms."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.errors import InputError
from stillscan.hrpqct.motion import apply_motion
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.refocus import method
from stillscan.hrpqct.trajectory import Trajectory, draw_trajectory
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan

SPACING = (0.16,) * 3


def corrector(**settings):
    parser = parse_config(HRPQCT, device="cpu", **settings)
    inferer, network = build(parser, "inferer"), build(parser, "network")

    def run(voxels, spacing_mm=SPACING, **header):
        corrected = inferer(Scan.from_array(voxels, spacing_mm, **header).to_tensor(), network)
        return Scan.from_tensor(corrected).voxels, corrected.meta["findings"]

    return run


@pytest.fixture(scope="module")
def correct():
    return corrector()


@pytest.fixture(autouse=True, scope="module")
def one_slice_a_round():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COARSE", "FINE", "FINAL"):
            patch.setattr(method, name, replace(getattr(method, name), pixels=1))
        yield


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
    assert np.std(np.interp(truth.clock, found.clock, found.across_mm) - truth.across_mm) < 0.06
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


def test_a_crop_through_bone_is_corrected(still, stepped, correct):
    moved = stepped[0][:, :, 45:].copy()
    assert gain_db(correct(moved)[0], moved, still[:, :, 45:]) > 3


def test_each_stack_has_its_own_motion(still, stepped, correct):
    corrected, findings = correct(np.concatenate([stepped[0], still[:7]]), stack_slices=12)
    assert [stack["motion_detected"] for stack in findings["stacks"]] == [True, False]
    assert np.array_equal(corrected, np.concatenate([stepped[1], still[:7]]))


def test_check_gives_the_same_score_and_changes_nothing(stepped):
    moved, _, findings = stepped
    unchanged, checked = corrector(check=True)(moved)
    assert np.array_equal(unchanged, moved)
    assert (checked["motion_score"], checked["motion_detected"]) == (findings["motion_score"], True)


def test_a_wrong_fit_is_refused_and_the_scan_kept(stepped, correct, monkeypatch):
    monkeypatch.setattr(method.Refocus, "_refine", lambda *_: path("drift", 5).scaled(2))
    kept, findings = correct(stepped[0])
    assert np.array_equal(kept, stepped[0])
    assert findings["motion_detected"]
    assert "not trustworthy" in findings["status"]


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
