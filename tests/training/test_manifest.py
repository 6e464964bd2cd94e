import json

import pytest

from stillscan.errors import InputError
from stillscan.training.manifest import scans_for


def manifest(folder, rows, header="image,subject"):
    for row in rows:
        (folder / row.split(",")[0]).touch()
    (folder / "manifest.csv").write_text("\n".join([header, *rows]))
    return folder / "manifest.csv"


def subjects(split, *source, **settings):
    return {entry.subject for entry in scans_for(split, *source, **settings)}


def test_a_fifth_of_the_subjects_are_held_out_in_any_order(tmp_path):
    rows = [f"{subject}_{visit}.aim,s{subject}" for subject in range(10) for visit in range(2)]
    trained, held = (subjects(split, manifest(tmp_path, rows)) for split in ("training", "validation"))
    assert (len(trained), len(held), len(trained | held)) == (8, 2, 10)
    assert subjects("validation", manifest(tmp_path, rows[::-1])) == subjects("validation", None, tmp_path) == held


def test_a_datalist_keeps_its_splits_and_sites(tmp_path):
    entries = [{"image": f"{name}.aim", "subject": name, "site": "Distal tibia"} for name in "abc"]
    for entry in entries:
        (tmp_path / entry["image"]).touch()
    path = tmp_path / "list.json"
    path.write_text(json.dumps({"training": entries[:1], "validation": entries[1:2], "test": entries[2:]}))
    assert (subjects("training", path, sites=["distal_tibia"]), subjects("validation", path)) == ({"a"}, {"b"})
    with pytest.raises(InputError, match="no scan of distal_radius"):
        scans_for("training", path, sites=["distal_radius"])


def test_each_file_or_subfolder_of_a_plain_folder_is_a_subject(tmp_path):
    (tmp_path / "one").mkdir()
    for name in ("one/left.aim", "one/right.aim", "two.aim"):
        (tmp_path / name).touch()
    assert subjects("training", None, tmp_path) ^ subjects("validation", None, tmp_path) == {"one", "two"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a.aim,s1,train", "b.aim,S1,val"], "in training and validation"),
        (["a.aim,s1,train", "a.aim,s2,val"], "two subjects"),
        (["a.aim,s1,trian"], "trian"),
    ],
)
def test_a_leak_between_the_splits_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        scans_for("training", manifest(tmp_path, rows, "image,subject,split"))
