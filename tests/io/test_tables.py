import csv
import json

import numpy as np
import pytest

from stillscan.errors import InputError
from stillscan.io.records import write_csv, write_json
from stillscan.io.tables import read_table

FORMS = {
    "clean.csv": "image,x_mm\nscans/é 1.aim,-1.5\n",
    "bom.csv": "\ufeffimage,x_mm\r\nscans/é 1.aim,-1.5\r\n",
    "semicolons.csv": "sep=;\nimage;x_mm\nscans/é 1.aim;-1,5\n",
    "case.csv": " Image , X (mm) \n scans/é 1.aim , -1.5\n",
    "empty_rows.csv": "\n,,\nimage,x_mm,\n,,\nscans/é 1.aim,-1.5,\n\n",
    "title.csv": "Cohort 3; radius, left\n\nimage,x_mm\nscans/é 1.aim,-1.5",
    "total.csv": "image,x_mm\nscans/é 1.aim,-1.5\nTotal,-1.5\n",
    "tabs.txt": "image\tx_mm\nscans\\é 1.aim\t−1,5\n",
    "quoted.csv": '"image","x_mm"\n"scans/é 1.aim","-1,5"\n',
    "list.json": '\ufeff[{"Image": "scans/é 1.aim", "x_mm": -1.5}, {}]',
    "datalist.json": '{"name": "study", "training": [{"image": "scans/é 1.aim", "X_mm": "-1,5"}]}',
}


@pytest.mark.parametrize("name", FORMS)
def test_tables_as_spreadsheets_save_them(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    (row,) = read_table(tmp_path / name, [("image", "path"), "x_mm"])
    assert (row.path("image"), row.number("x_mm")) == (tmp_path / "scans" / "é 1.aim", -1.5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'image,x\na,"1,234"', "line 2: '1,234' could have a decimal comma or a thousands separator"),
        (b"image,x\na,1,5", "line 2: it has more cells than the header"),
        (b"image,x\n\na,n/a", "line 3: 'n/a' in the column 'x' is not a number"),
        (b"image,x\na,", "line 2: the column 'x' is empty"),
        (b"image,x,X\na,1,2", "the column 'x' appears twice"),
        (b"image,y\na,1", "no header with the columns 'image', 'x'"),
        (b"image,x\n", "no rows"),
        ("image,x\né,1".encode("cp1252"), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "t.csv", ["image", "x"])[0].number("x")


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", [{"name": "=cmd|x", "value": -1.5}, {"name": 'a,"b"\nc', "more": "@x"}])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=cmd|x", "-1.5", ""], ['a,"b"\nc', "", "'@x"]]
    write_json(tmp_path / "t.json", {"a": np.array([1.5, np.nan]), "b": np.True_})
    assert json.loads((tmp_path / "t.json").read_text()) == {"a": [1.5, None], "b": True}
