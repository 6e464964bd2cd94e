import json
import os
import subprocess
import sys
from pathlib import Path

import imagecodecs
import pytest
import SimpleITK as sitk
from dicom_files import classic, enhanced, save, series_hu
from pydicom import encaps, uid
from scanco_files import grey_volume, write_aim, write_isq

from stillscan.io.scan import Scan
from stillscan.io.writing import write_scan


def cases(folder):
    """Each scan, the file to damage and the length of that file's header."""
    voxels, hu = grey_volume(), series_hu((3, 2, 12, 10))
    scan = Scan.from_array(voxels, (0.06, 0.06, 0.06))
    plain = [write_aim(folder / f"v{version}.aim", voxels, version=version) for version in (20, 30)]
    plain += [write_scan(scan, folder / f"a.{extension}") for extension in ("nii", "mha", "nrrd")]
    for path in plain:
        yield path, path, path.stat().st_size - voxels.nbytes
    yield write_isq(folder / "a.isq", voxels), folder / "a.isq", 2560
    yield (
        write_scan(scan, folder / "a.tif"),
        folder / "a.tif",
        (folder / "a.tif").read_bytes().index(voxels[0].tobytes()),
    )
    for name in ("packed.nii.gz", "packed.mha", "packed.nrrd"):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / name, useCompression=True)
        yield folder / name, folder / name, (folder / name).stat().st_size
    packed = classic(hu)
    for dataset, plane in zip(packed, hu.reshape(-1, 12, 10), strict=True):
        dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
        dataset.PixelData = encaps.encapsulate([bytes(imagecodecs.jpeg2k_encode(plane, codecformat="j2k"))])
    for name, images in {
        "series": classic(hu),
        "enhanced series": [enhanced(hu, [0, 1, 2])],
        "j2k series": packed,
    }.items():
        file = save(folder / name, images) / "IM0"
        yield folder / name, file, file.read_bytes().index(b"\xe0\x7f\x10\x00") + 12


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_damaged_files_are_refused_clearly_or_read_right(tmp_path):
    listed = [(str(scan), str(file), header) for scan, file, header in cases(tmp_path)]
    arguments = json.dumps([listed, int(os.environ.get("DAMAGE_TRIALS", 120)), 0])
    run = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("damage.py"), arguments],
        capture_output=True,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
    )
    assert (run.returncode, run.stderr) == (0, "")
    verdicts = json.loads(run.stdout)
    assert {key: count for key, count in verdicts.items() if not key.endswith(("refused", "read"))} == {}
    assert all(verdicts[f"{Path(scan).name}: refused"] > 20 for scan, *_ in listed)
