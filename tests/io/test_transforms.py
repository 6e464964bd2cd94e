import numpy as np
import pytest
from dicom_files import TIMES_S, classic, save, series_hu
from monai.transforms import LoadImage
from scanco_files import grey_volume, write_aim

from stillscan.errors import InputError
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan
from stillscan.io.transforms import ScanReader


def test_load_image_reads_an_aim_in_hu(tmp_path):
    native = grey_volume()
    image = LoadImage(ScanReader(), ensure_channel_first=True)(write_aim(tmp_path / "a.AIM;1", native))
    np.testing.assert_allclose(image[0], 1000 * (native.T / 8192 / 0.2366 - 1), atol=1e-3)
    np.testing.assert_allclose(image.pixdim, 0.0607, rtol=1e-6)


def test_load_image_keeps_frames_apart_and_refuses_what_it_cannot(tmp_path):
    hu, load = series_hu(), LoadImage(ScanReader("series"), ensure_channel_first=True)
    image = load(save(tmp_path / "whole", classic(hu)))
    assert np.array_equal(image, hu.transpose(0, 3, 2, 1))
    assert tuple(image.meta["times_s"]) == TIMES_S
    with pytest.raises(InputError, match="a slice is missing"):
        load(save(tmp_path / "holed", classic(hu)[1:]))


def test_tensors_share_the_voxels(tmp_path):
    scan = read_bone(write_aim(tmp_path / "a.aim", grey_volume()))
    tensor = scan.to_tensor()
    again = Scan.from_tensor(tensor)
    assert int(tensor[0, 3, 2, 1]) == scan.voxels[1, 2, 3]
    assert np.shares_memory(again.voxels, scan.voxels)
    assert (again.units, again.format, again.header) == (scan.units, "aim", scan.header)
