import json
import struct
from dataclasses import replace

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from dicom_files import classic, save, series_hu
from scanco_files import grey_volume, write_aim, write_isq

from stillscan.errors import InputError
from stillscan.io.checks import check_units
from stillscan.io.reading import read_bone, read_labels, read_series
from stillscan.io.scan import FLIP_XY, Scan
from stillscan.io.writing import file_name, write_scan

NATIVE = grey_volume()
MU = NATIVE / 8192
IN_UNIT = {"native": NATIVE, "hu": 1000 * (MU / 0.2366 - 1), "mgha": 1662.52405 * MU - 398.609009}
SERIES = series_hu()
OBLIQUE = np.array([[0.48, 0, 3, 7], [0, -0.7, 0, 8], [-0.36, 0, 4, 9], [0, 0, 0, 1]])


def itk_image(voxels):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.06, 0.07, 0.08))
    image.SetOrigin((1, 2, 3))
    image.SetDirection((0, 0.8, 0.6, -1, 0, 0, 0, 0.6, -0.8))
    return image


def save_nifti(path, voxels, affine=OBLIQUE, interval=None, unit="sec"):
    image = nib.Nifti1Image(voxels.T, affine)
    if interval:
        image.header["pixdim"][4] = interval
        image.header.set_xyzt_units("mm", unit)
    nib.save(image, path)
    return path


@pytest.mark.parametrize("unit", IN_UNIT)
@pytest.mark.parametrize("extension", ["nii", "nii.gz", "mha", "mhd", "nrrd", "nhdr", "tif", "dicom"])
def test_every_format_in_every_unit(tmp_path, extension, unit):
    stored, path = np.rint(IN_UNIT[unit]).astype(np.int16), tmp_path / f"scan.{extension}"
    if extension == "dicom":
        save(path, classic(stored[None]))
    else:
        sitk.WriteImage(itk_image(stored), path, useCompression=unit == "hu")
    scan = read_bone(path, unit)
    check_units(scan)
    np.testing.assert_allclose(scan.hu(), IN_UNIT["hu"], atol=1.3)
    np.testing.assert_allclose(scan.units.to_density(scan.voxels), IN_UNIT["mgha"], atol=0.51)

    written = write_scan(scan, tmp_path / file_name(scan, "corrected"))
    again = read_bone(written)
    assert np.array_equal(again.voxels, stored)
    np.testing.assert_allclose(again.affine, scan.affine, atol=1e-6)
    if extension not in ("tif", "dicom"):
        image, corner = sitk.ReadImage(written), itk_image(stored).TransformIndexToPhysicalPoint((10, 13, 4))
        assert np.array_equal(sitk.GetArrayFromImage(image), stored)
        assert image.TransformIndexToPhysicalPoint((10, 13, 4)) == pytest.approx(corner, abs=1e-5)
        assert (FLIP_XY @ scan.affine @ [10, 13, 4, 1])[:3] == pytest.approx(corner, abs=1e-5)


def test_tiff_slices_and_voxel_sizes(tmp_path):
    slices = grey_volume((11, 6, 7))
    (tmp_path / "slices").mkdir()
    for number, plane in enumerate(slices, 1):
        tifffile.imwrite(tmp_path / "slices" / f"s{number}.TIF", plane, compression="lzw")
    scan = read_bone(tmp_path / "slices")
    assert np.array_equal(scan.voxels, slices)
    assert "no voxel size" in scan.notes[0]
    fiji = {"axes": "ZYX", "unit": "micron", "spacing": 90, "cf": 0, "c0": -32768, "c1": 1}
    unsigned = (slices + np.int32(32768)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", unsigned, imagej=True, resolution=(1 / 82, 1 / 80), metadata=fiji)
    scan = read_bone(tmp_path / "a.tif")
    assert np.array_equal(scan.hu(), slices)
    assert scan.spacing_mm == pytest.approx((0.09, 0.08, 0.082))
    sizes = {"axes": "ZYX", "PhysicalSizeX": 61, "PhysicalSizeY": 62, "PhysicalSizeZ": 63}
    tifffile.imwrite(tmp_path / "a.ome.tif", slices, metadata=sizes)
    assert read_bone(tmp_path / "a.ome.tif").spacing_mm == pytest.approx((0.063, 0.062, 0.061))
    (tmp_path / "slices" / "s4.TIF").unlink()
    with pytest.raises(InputError, match=r"missing between s3\.TIF and s5\.TIF"):
        read_bone(tmp_path / "slices")


@pytest.mark.parametrize(("interval", "unit"), [(1.5, "sec"), (1500, "msec"), (1500, "unknown"), (1.5, "unknown")])
def test_nifti_time_units(tmp_path, interval, unit):
    scan = read_series(save_nifti(tmp_path / "a.nii.gz", SERIES[:, :1], interval=interval, unit=unit))
    assert np.array_equal(scan.voxels, SERIES[:, :1])
    assert scan.times_s == (0, 1.5, 3, 4.5)
    np.testing.assert_allclose(scan.affine, OBLIQUE, atol=1e-6)


def test_uneven_times_survive_nifti(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"FrameTimesStart": [2, 3, 5, 9.5]}))
    scan = read_series(save_nifti(tmp_path / "a.nii", SERIES, interval=1.5))
    written = write_scan(scan, tmp_path / "b.nii.gz")
    assert scan.times_s == read_series(written).times_s == (0, 1, 3, 7.5)
    assert np.array_equal(nib.load(written).get_fdata().T, SERIES)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(written)), SERIES)


def test_nifti_that_is_rescaled_big_endian_and_in_microns(tmp_path):
    image = nib.Nifti2Image(NATIVE.T.astype(">i2"), np.diag([61, 61, 61, 1]), nib.Nifti2Header(endianness=">"))
    image.header.set_data_dtype(">i2")
    image.header.set_slope_inter(0.5, -1000)
    image.header.set_xyzt_units("micron")
    nib.save(image, tmp_path / "a.nii")
    scan = read_bone(tmp_path / "a.nii")
    assert scan.spacing_mm == pytest.approx((0.061,) * 3)
    assert np.array_equal(scan.hu(), NATIVE / 2 - 1000)
    assert np.array_equal(nib.load(write_scan(scan, tmp_path / "b.nii")).get_fdata().T, NATIVE / 2 - 1000)


def test_a_folder_of_frames(tmp_path):
    frames = series_hu((10, 2, 6, 5))
    for number, frame in enumerate(frames, 1):
        save_nifti(tmp_path / f"t{number}.nii.gz", frame)
    scan = read_series(tmp_path)
    assert np.array_equal(scan.voxels, frames)
    assert scan.times_s is None
    save_nifti(tmp_path / "t11.nii.gz", frames[0], OBLIQUE @ np.diag([1, 1, 2, 1]))
    with pytest.raises(InputError, match=r"t11\.nii\.gz .* differ in size or position"):
        read_series(tmp_path)
    (tmp_path / "t11.nii.gz").rename(tmp_path / "mask.nii.gz")
    with pytest.raises(InputError, match=r"not one numbered run: found mask\.nii\.gz"):
        read_series(tmp_path)


def test_series_from_itk_and_slicer(tmp_path):
    image = sitk.JoinSeries([itk_image(frame) for frame in SERIES], 0, 1.5)
    for name in ("a.mha", "a.nrrd"):
        sitk.WriteImage(image, tmp_path / name)
        scan = read_series(tmp_path / name)
        assert np.array_equal(scan.voxels, SERIES)
        assert scan.times_s == (0, 1.5, 3, 4.5)
    directions = np.vstack([np.full(3, np.nan), OBLIQUE[:3, :3].T])
    header = {"space": "right-anterior-superior", "space directions": directions, "space origin": OBLIQUE[:3, 3]}
    nrrd.write(str(tmp_path / "a.seq.nrrd"), SERIES.transpose(0, 3, 2, 1), header)
    scan = read_series(tmp_path / "a.seq.nrrd")
    assert np.array_equal(scan.voxels, SERIES)
    np.testing.assert_allclose(scan.affine, OBLIQUE)


def patched(path, offset, content):
    data = bytearray(path.read_bytes())
    data[offset : offset + len(content)] = content
    path.write_bytes(data)
    return path


def cut(path):
    path.write_bytes(path.read_bytes()[:-600])
    return path


SHEARED = np.array([[1, 0, 0, 0], [0, 1, 0.5, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda d: cut(write_aim(d / "a.aim", NATIVE)), "truncated"),
        (lambda d: cut(write_isq(d / "a.isq", NATIVE)), "truncated"),
        (lambda d: cut(save_nifti(d / "a.nii", NATIVE)), "truncated"),
        (lambda d: cut(save_nifti(d / "a.nii.gz", NATIVE)), "truncated"),
        (lambda d: save_nifti(d / "a.nii", np.where(np.equal(NATIVE, NATIVE.max()), np.nan, NATIVE)), "NaN"),
        (lambda d: save_nifti(d / "a.nii", NATIVE * 0), "the image is empty: every voxel is 0"),
        (lambda d: save_nifti(d / "a.nii", NATIVE[:0]), "the image is empty"),
        (lambda d: save_nifti(d / "a.nii", (NATIVE > 4000).astype(np.uint8)), "segmentation"),
        (
            lambda d: write_aim(d / "a.aim", NATIVE, shape=(8000,) * 3),
            "claims 8000 × 8000 × 8000 voxels, and the limit",
        ),
        (lambda d: write_isq(d / "a.isq", NATIVE, shape=(20000,) * 3), "the limit is 8192 along an axis"),
        (lambda d: patched(save_nifti(d / "a.nii", NATIVE), 42, struct.pack("<3h", *[30000] * 3)), "the limit"),
        (lambda d: save_nifti(d / "a.nii", NATIVE, SHEARED), r"sheared by 26\.6° \(gantry tilt\)"),
        (lambda d: save_nifti(d / "a.nii", SERIES), "holds 4 frames"),
        (lambda d: write_isq(d / "a.raw", NATIVE), "not in a supported format"),
        (lambda d: d / "a.aim", "No such file"),
        (lambda d: d, "holds no scan"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, make, cause):
    path = make(tmp_path)
    with pytest.raises(InputError, match=cause) as refusal:
        read_bone(path)
    assert str(refusal.value).startswith(f"{path}: ")


@pytest.mark.parametrize("values", [NATIVE, NATIVE // 32, NATIVE / 8000])
def test_values_that_cannot_be_hu(tmp_path, values):
    with pytest.raises(InputError, match=r"a\.nii: .* cannot be HU: give the right unit with --units"):
        check_units(read_bone(save_nifti(tmp_path / "a.nii", values)))


def test_a_series_without_its_intercept_is_not_hu(tmp_path):
    with pytest.raises(InputError, match="cannot be HU: convert it to HU"):
        read_series(save_nifti(tmp_path / "a.nii", SERIES + 1024))


def test_nifti_with_a_blank_offset_and_handedness(tmp_path):
    path = save_nifti(tmp_path / "a.nii", NATIVE, np.diag([0.06, 0.06, 0.06, 1]))
    for offset, content in ((76, bytes(4)), (108, bytes(4)), (252, struct.pack("<2h", 1, 0))):
        patched(path, offset, content)
    scan = read_bone(path)
    assert np.array_equal(scan.voxels, NATIVE)
    np.testing.assert_allclose(scan.affine, np.diag([0.06, 0.06, 0.06, 1]), atol=1e-7)


def test_a_mask_may_be_reoriented_and_cropped(tmp_path):
    scan, labels = Scan(NATIVE, OBLIQUE), np.zeros(NATIVE.shape, np.uint8)
    labels[1:4, 2:9, 3:10] = NATIVE[1:4, 2:9, 3:10] % 3
    image = nib.Nifti1Image(labels.T, OBLIQUE).slicer[2:, 1:12, :4].as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(image, tmp_path / "mask.nii")
    assert np.array_equal(read_labels(tmp_path / "mask.nii", scan), labels)
    with pytest.raises(InputError, match="not on the grid of the scan"):
        read_labels(tmp_path / "mask.nii", replace(scan, affine=OBLIQUE @ np.diag([1, 1, 1.5, 1])))


def test_an_input_is_never_overwritten(tmp_path):
    path = save_nifti(tmp_path / "a.nii", NATIVE)
    with pytest.raises(InputError, match="never overwritten"):
        write_scan(read_bone(path), path)
