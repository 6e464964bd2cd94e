import numpy as np
import tifffile
from dicom_files import classic, save, series_hu
from scanco_files import grey_volume, write_aim

from stillscan.io.discovery import find_scans
from stillscan.io.scan import Scan
from stillscan.io.writing import write_scan


def nifti(path, voxels):
    return write_scan(Scan(voxels, np.eye(4)), path)


def test_a_bone_cohort(tmp_path):
    voxels = grey_volume()
    (tmp_path / "slices").mkdir()
    for number, plane in enumerate(voxels):
        tifffile.imwrite(tmp_path / "slices" / f"{number}.tif", plane)
    scans = [
        write_aim(tmp_path / "C2.AIM;1", voxels),
        nifti(tmp_path / "C10.nii.gz", voxels),
        save(tmp_path / "deep" / "er", classic(voxels[None])),
        tmp_path / "slices",
        nifti(tmp_path / "stacks" / "a1.tif", voxels),
        nifti(tmp_path / "stacks" / "a2.tif", voxels),
    ]
    write_aim(tmp_path / "._C2.AIM", voxels)
    (tmp_path / "loop").symlink_to(tmp_path)
    corrected = nifti(tmp_path / "out" / "C10" / "corrected.nii.gz", voxels)
    nifti(tmp_path / "out" / "C10" / "valid.nii.gz", voxels)
    corrected.with_name("result.json").write_text('{"product": "stillscan"}')
    assert find_scans([tmp_path, tmp_path / "deep" / ".." / "C10.nii.gz"], "bone") == scans
    assert find_scans(tmp_path / "out", "bone") == [corrected]


def test_frames_make_one_series_and_series_a_cohort(tmp_path):
    hu = series_hu()
    whole = [nifti(tmp_path / f"p{number}.nii", hu) for number in (1, 2)]
    for number, frame in enumerate(hu):
        nifti(tmp_path / "p3" / f"t{number}.nii", frame)
    assert find_scans(tmp_path, "series") == [*whole, tmp_path / "p3"]


def test_a_manifest_lists_paths_relative_to_itself(tmp_path):
    (tmp_path / "m.csv").write_text("\ufeffMy cohort;\nID;Path\n1;a, left.aim\n;\n2;/data/b.aim\n")
    assert list(map(str, find_scans(tmp_path / "m.csv", "bone"))) == [str(tmp_path / "a, left.aim"), "/data/b.aim"]
