import csv
import json
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
from dicom_files import SECRETS, classic, save
from scanco_files import grey_volume, write_aim

from stillscan import __version__, hrpqct
from stillscan.cli import main
from stillscan.errors import InputError
from stillscan.io.reading import read_bone


@pytest.fixture
def correct(plain_bundle, tmp_path):
    def run(*arguments):
        words = ("hrpqct", "correct", *arguments, "--out", tmp_path / "out", "--bundle-root", plain_bundle)
        return main(list(map(str, words)))

    return run


def scan_scoring(path, score):
    voxels = grey_volume()
    voxels[0, 0, 0] = score
    return write_aim(path, voxels)


def summary(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_cohort_with_a_bad_scan(tmp_path, correct, capsys):
    scan_scoring(tmp_path / "a.aim", 1)
    (tmp_path / "b.aim").write_bytes(b"no scan")
    scan_scoring(tmp_path / "c.aim", 3)
    assert correct(tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"stillscan: {tmp_path / 'b.aim'}: ")
    ranked = [(row["name"], row["outcome"], row["motion_score"]) for row in summary(tmp_path / "out")]
    assert ranked == [("b", "failed", ""), ("c", "done", "3"), ("a", "done", "1")]
    result = json.loads((tmp_path / "out" / "a" / "result.json").read_text())
    assert (result["version"], list(result["seconds"])) == (__version__, ["read", "correct", "write", "report"])

    assert correct(scan_scoring(tmp_path / "b.aim", 2), tmp_path / "a.aim") == 0
    assert "a: finished earlier" in capsys.readouterr().out
    assert [row["name"] for row in summary(tmp_path / "out")] == ["c", "b", "a"]


def test_check_writes_no_scan(tmp_path, correct, capsys):
    assert correct(scan_scoring(tmp_path / "a.aim", 7), "--check") == 0
    assert "motion score 7" in capsys.readouterr().out
    assert [file.name for file in (tmp_path / "out" / "a").iterdir()] == ["result.json"]


def test_file_names_stay_text(tmp_path, correct, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["$1+1.aim", "@inferer.aim", "%run.aim", "=1+1.aim", "<img src=x onerror=1>.aim"]
    assert correct(*(scan_scoring(tmp_path / name, 9 - n).name for n, name in enumerate(names))) == 0
    listed = [row["name"] for row in summary(tmp_path / "out")]
    assert listed == ["$1+1", "'@inferer", "%run", "'=1+1", "<img src=x onerror=1>"]
    assert "<img" not in (tmp_path / "out" / "summary.html").read_text()


def test_nothing_leaks_and_nothing_goes_online(tmp_path, correct, capsys, caplog, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    save(tmp_path / "in" / "whole", classic(grey_volume()[None]))
    save(tmp_path / "in" / "holed", classic(grey_volume()[None])[::3] + classic(grey_volume()[None])[4:])
    write_aim(tmp_path / "in" / "a.aim", grey_volume())
    assert correct(tmp_path / "in") == 1
    assert [row["outcome"] for row in summary(tmp_path / "out")] == ["failed", "done", "done"]
    texts = [file.read_text() for file in (tmp_path / "out").rglob("*") if file.suffix in (".json", ".csv", ".html")]
    everything = "".join([*texts, *capsys.readouterr(), caplog.text])
    assert not any(secret in everything for secret in (*SECRETS, "MAR-1999"))


def test_the_manifest_is_not_overwritten_by_the_summary(tmp_path, correct, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.csv").write_text(f"image\n{scan_scoring(tmp_path / 'a.aim', 1)}\n")
    assert correct(tmp_path / "out" / "summary.csv") == 1
    assert "would be overwritten" in capsys.readouterr().err
    assert (tmp_path / "out" / "summary.csv").read_text().startswith("image")


def test_the_scans_lines_are_printed_when_the_summary_cannot_be_written(tmp_path, correct, capsys):
    (tmp_path / "out" / "summary.csv").mkdir(parents=True)
    assert correct(scan_scoring(tmp_path / "a.aim", 7)) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("a: motion score 7")
    assert "summary.csv could not be brought up to date" in printed.err


def test_the_python_call(tmp_path, plain_bundle):
    def call(**settings):
        return hrpqct.correct(tmp_path / "a.aim", tmp_path / "out", bundle_root=plain_bundle, **settings)[0]

    source = read_bone(scan_scoring(tmp_path / "a.aim", 4))
    assert np.array_equal(read_bone(call().folder / "corrected.aim").voxels, source.voxels)
    assert call(**{"inferer#score_scale": 2}).result["motion_score"] == 8
    for settings, cause in [
        ({"methd": "both"}, "no setting 'methd': is it 'method'"),
        ({"method": "best"}, "unknown method 'best'"),
        ({"device": "cuda:99"}, "cuda:99 is not available"),
    ]:
        with pytest.raises(InputError, match=cause):
            call(**settings)


def test_weights_cannot_run_code(tmp_path, plain_bundle):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "w.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    scan = scan_scoring(tmp_path / "a.aim", 1)
    with pytest.raises(InputError, match=r"w\.pt: it is not a file of plain weights"):
        hrpqct.correct(scan, tmp_path / "out", bundle_root=plain_bundle, method="eswgan", weights=tmp_path / "w.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("words", ["--metho both", "--method best", "--device tpu", "--units kg", "--format png"])
def test_a_mistyped_option_is_one_line(correct, capsys, words):
    with pytest.raises(SystemExit, match="2"):
        correct("a.aim", *words.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert words.split()[0] in line


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stillscan", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "hrpqct" in run.stdout
    assert not loaded & {"numpy", "torch", "monai", "SimpleITK", "matplotlib"}


def test_an_unreadable_file_is_refused_before_pytorch_loads(tmp_path):
    scan = tmp_path / "a.nrrd"
    scan.write_text("NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nencoding: raw\n\n")
    words = ["hrpqct", "correct", str(scan), "--out", str(tmp_path / "out")]
    code = f"import sys; from stillscan.cli import main; print(main({words}), 'torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["1", "False"]
    assert run.stderr.startswith(f"stillscan: {scan}: the header claims 9000 × 9000 × 9000")
