import csv
import json
import shutil

import numpy as np
import pytest
import torch
from bone_shapes import as_scan, tube

from stillscan import hrpqct
from stillscan.bundle import HRPQCT, build, installed_root, parse_config
from stillscan.cli import main
from stillscan.cohort.digests import file_digest
from stillscan.errors import InputError
from stillscan.hrpqct.evaluation.cases import listed_cases, phantom_cases
from stillscan.hrpqct.image_quality import BEST_PSNR_DB
from stillscan.hrpqct.morphometry import spheres
from stillscan.hrpqct.phantom import TRAINING_SEEDS
from stillscan.io.writing import write_scan


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(spheres, "SAMPLES", (1e3, 1e3))


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for name, wall in (("a", 10), ("b", 13), ("c", 16), ("d", 12)):
        write_scan(as_scan(tube((2, 110, 110), outer=40, wall=wall)), folder / f"{name}.nii")
    lines = ["a.nii;<b>1;Radius;1;test", "b.nii;2;Radius;1;test", "c.nii;3;Radius;4;test", "d.nii;4;Radius;1;train"]
    (folder / "scans.csv").write_text("\n".join(["Image;Subject;Site;Grade;Split", *lines]))
    return folder / "scans.csv"


def test_a_manifest_is_evaluated_through_the_inference_pipeline(manifest, plain_bundle, tmp_path, capsys):
    assert main(["hrpqct", "evaluate", str(manifest), "--out", str(tmp_path), "--bundle-root", str(plain_bundle)]) == 0
    assert "fidelity, not correction" in capsys.readouterr().out
    tables = json.loads((tmp_path / "evaluation.json").read_text())["tables"]
    before, after, *target = tables["image_quality"]
    assert (before["method"], before["subjects"], before["site"]) == ("uncorrected", 2, "radius")
    assert 10 < before["psnr_db"] == after["psnr_db"] < 45
    assert [row["psnr_db"] for row in target] == [BEST_PSNR_DB] * 2
    assert 0.5 < tables["cortex"][0]["dice"] < 1
    assert {row["error_cut_pct"] for row in tables["agreement"] if row["measure"] == "Ct.BMD"} == {0}
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as scores:
        assert [row["scan"] for row in csv.DictReader(scores)] == ["a.nii"] * 2 + ["b.nii"] * 2 + ["c.nii"] * 2
    report = (tmp_path / "report.html").read_text()
    assert report.count("image/svg+xml") == 4
    assert "Target data: fidelity, not correction" in report


def test_a_bad_scan_is_listed_and_a_second_run_leaves_no_stale_table(manifest, tmp_path):
    (tmp_path / "bad.nii").write_bytes(b"not an image")
    (tmp_path / "list.csv").write_text(f"image,subject\nbad.nii,1\n{manifest.parent / 'a.nii'},2\n")
    settings = {"out": tmp_path / "out", "methods": [], "measures": False}
    first = hrpqct.evaluate(tmp_path / "list.csv", **settings)["tables"]
    assert [row["scan"] for row in first["failures"]] == ["bad.nii"]
    (tmp_path / "list.csv").write_text(f"image,subject\n{manifest.parent / 'a.nii'},2\n")
    assert hrpqct.evaluate(tmp_path / "list.csv", **settings)["tables"]["scores"] == first["scores"]
    assert not (tmp_path / "out" / "failures.csv").exists()


def test_a_checkpoint_is_built_from_its_overlay_and_named_for_a_site_enters_the_cross_site_table(manifest, tmp_path):
    torch.save(build(parse_config(HRPQCT, ["train", "wgan"]), "network_def").state_dict(), tmp_path / "wgan.pt")
    settings = {"methods": [], "measures": False, "device": "cpu"}
    found = hrpqct.evaluate(manifest, out=tmp_path, checkpoints=[("radius", tmp_path / "wgan.pt", "wgan")], **settings)
    before, after = found["tables"]["cross_site"][:2]
    assert (before["trained_on"], after["trained_on"]) == ("uncorrected", "radius")
    assert after["psnr_db"] == pytest.approx(before["psnr_db"], abs=0.01), "an untrained generator changes nothing"
    with pytest.raises(InputError, match="do not fit"):
        hrpqct.evaluate(manifest, out=tmp_path, checkpoints=[("mine", tmp_path / "wgan.pt")], **settings)


def test_cross_site_trains_on_the_training_split_and_scores_the_rest(manifest, tmp_path):
    root = shutil.copytree(installed_root(HRPQCT), tmp_path / "bundle")
    small = {"perceptual_weight": 0.0, "patch": 64, "batch_size": 1}
    config = root / "configs" / "train.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | small))
    out = tmp_path / "out"
    found = hrpqct.evaluate(manifest, out=out, methods=[], cross_site_steps=2, measures=False, bundle_root=root)
    assert [row["trained_on"] for row in found["tables"]["cross_site"]] == ["uncorrected", "radius"] * 2
    assert found["settings"]["weights_sha256"]["radius"] == file_digest(out / "models" / "radius" / "model.pt")


def test_phantoms_are_held_out_and_repeatable():
    cpu = torch.device("cpu")
    cases = phantom_cases(None, 3, 2, 0, cpu)
    assert len({case.subject for case in cases}) == 12
    assert all(int(case.subject.split()[1]) < TRAINING_SEEDS[0] for case in cases)
    (alone,) = phantom_cases(["diaphyseal_radius"], 1, 2, 0, cpu)
    np.testing.assert_array_equal(alone.load().voxels, cases[6].load().voxels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,subject,grade\n{a},1,7", "from 1 to 5"),
        ("image,subject,data\n{a},1,real", "neither source nor target"),
        ("image,subject,split\n{a},S1,train\n{b},s1,test", "not for training"),
    ],
)
def test_a_faulty_manifest_is_refused(manifest, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text.format(a=manifest.parent / "a.nii", b=manifest.parent / "b.nii"))
    with pytest.raises(InputError, match=message):
        listed_cases(tmp_path / "list.csv", None, None, needs_split=False)


def test_files_of_the_users_own_are_not_replaced(manifest, tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        hrpqct.evaluate(manifest, out=tmp_path, methods=[])
    assert (tmp_path / "scores.csv").read_text() == "mine"
