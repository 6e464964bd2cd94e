"""Writes a scan as one derived series of classic CT images, with the patient, study and times of its source."""

import hashlib
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from stillscan import __version__
from stillscan.io.dicom.planes import CT_IMAGE, Plane, frame_attributes
from stillscan.io.scan import FLIP_XY, Scan, as_stored

_DROPPED = (
    "SmallestImagePixelValue LargestImagePixelValue SmallestPixelValueInSeries LargestPixelValueInSeries "
    "PixelPaddingRangeLimit IconImageSequence NumberOfFrames ExtendedOffsetTable ExtendedOffsetTableLengths "
    "SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence DimensionOrganizationSequence "
    "DimensionIndexSequence ConcatenationUID InConcatenationNumber ConcatenationFrameOffsetNumber "
    "DimensionIndexValues InStackPositionNumber StackID FrameAcquisitionDateTime FrameReferenceDateTime"
)
_EMPTY_IF_UNKNOWN = (
    "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber Manufacturer "
    "ReferringPhysicianName PositionReferenceIndicator PatientPosition KVP AcquisitionNumber"
)


def _uid(*parts: object) -> uid.UID:
    """New for new content, and the same when a run is repeated."""
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)).int}")


def _decimals(values: np.ndarray | tuple[float, ...]) -> list[str]:
    return [format_number_as_ds(round(float(value), 9) + 0.0) for value in values]


def _blank() -> Dataset:
    return FileDataset("", Dataset(), b"\0" * 128, FileMetaDataset(), is_implicit_VR=False, is_little_endian=True)


def _inherited_headers(planes: list[Plane]) -> Iterator[Dataset]:
    read = lru_cache(maxsize=1)(lambda path: pydicom.dcmread(path, stop_before_pixels=True))
    for plane in planes:
        source = read(plane.pixels.path)
        header: Dataset = source
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.get("SOPClassUID", CT_IMAGE)
        reference.ReferencedSOPInstanceUID = plane.instance
        enhanced = "PerFrameFunctionalGroupsSequence" in source
        if enhanced or plane.pixels.syntax == uid.ExplicitVRBigEndian:
            header = _blank()
            for element in (*source, *(frame_attributes(source, plane.index) if enhanced else ())):
                header.add_new(element.tag, element.VR, element.value)
        if enhanced:
            reference.ReferencedFrameNumber = plane.index + 1
        if moment := str(header.get("FrameAcquisitionDateTime") or ""):
            header.AcquisitionDateTime, header.AcquisitionDate = moment, moment[:8]
            header.AcquisitionTime = moment[8:].replace("-", "+").partition("+")[0]
        if (plane.slope, plane.intercept) != (1, 0):
            header.pop("PixelPaddingValue", None)
        header.SourceImageSequence = [reference]
        header.file_meta = FileMetaDataset()
        if plane.pixels.syntax == uid.ImplicitVRLittleEndian and header is source:
            header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        yield header


def _new_headers(scan: Scan, content: str) -> Iterator[Dataset]:
    lps, spacing = FLIP_XY @ scan.affine, scan.spacing_mm
    for *frame, index in np.ndindex(scan.voxels.shape[:-2]):
        header = _blank()
        header.StudyInstanceUID, header.FrameOfReferenceUID = _uid(content, "study"), _uid(content, "space")
        header.ImagePositionPatient = _decimals((lps @ [0, 0, index, 1])[:3])
        header.ImageOrientationPatient = _decimals((lps[:3, :2] / spacing[:0:-1]).T.ravel())
        header.SliceThickness, *header.PixelSpacing = _decimals(spacing)
        header.AcquisitionNumber = frame[0] + 1 if frame else 1
        if scan.times_s:
            moment = datetime(2000, 1, 1, 12) + timedelta(seconds=scan.times_s[frame[0]])
            header.AcquisitionTime = moment.strftime("%H%M%S.%f")
        yield header


def _headers(scan: Scan, content: str) -> Iterator[Dataset]:
    source = scan.header.get("dicom")
    if source and np.array_equal(source.affine, scan.affine) and source.times_s == scan.times_s:
        planes = [plane for frame in source.planes for plane in frame]
        if (len(planes), *planes[0].pixels.shape[1:]) == (np.prod(scan.voxels.shape[:-2]), *scan.voxels.shape[-2:]):
            return _inherited_headers(planes)
    return _new_headers(scan, content)


def _step(voxels: np.ndarray) -> float:
    """The finest power of two at which the values fit 16 bits."""
    if voxels.dtype in (np.int16, np.uint16):
        return 1.0
    largest = max(abs(float(voxels.min())), abs(float(voxels.max())), 1.0)
    return max(float(2 ** np.ceil(np.log2(largest / 32767))), 2**-10 if voxels.dtype.kind == "f" else 1.0)


def _set_pixels(header: Dataset, stored: np.ndarray, slope: float, intercept: float) -> None:
    if (slope, intercept, stored.dtype.kind) != (1, 0, "ui"[header.get("PixelRepresentation", 1)]):
        header.pop("PixelPaddingValue", None)
    header.Rows, header.Columns = stored.shape
    header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
    header.BitsAllocated, header.BitsStored, header.HighBit = 16, 16, 15
    header.PixelRepresentation = int(stored.dtype.kind == "i")
    header.RescaleSlope, header.RescaleIntercept = _decimals((slope, intercept))
    header.add_new("PixelData", "OW", stored.astype(stored.dtype.newbyteorder("<")).tobytes())


def write_dicom(scan: Scan, folder: Path) -> None:
    folder.mkdir()
    shape, step = scan.voxels.shape[:-2], _step(scan.voxels)
    digest = hashlib.sha256(repr((scan.affine.tolist(), scan.times_s)).encode())
    for index in np.ndindex(shape):
        digest.update(scan.voxels[index].tobytes())
    content, series, number = digest.hexdigest(), None, None
    for count, (index, header) in enumerate(zip(np.ndindex(shape), _headers(scan, content), strict=True), 1):
        series = series or _uid(content, header.get("SeriesInstanceUID"))
        number = number or int(header.get("SeriesNumber") or 0) % 10**6 + 1000
        for name in _DROPPED.split():
            header.pop(name, None)
        for name in _EMPTY_IF_UNKNOWN.split():
            if name not in header:
                setattr(header, name, None)
        header.Modality, header.ImageType = "CT", ["DERIVED", "SECONDARY", "AXIAL"]
        header.SeriesInstanceUID, header.SeriesNumber, header.InstanceNumber = series, number, count
        header.SeriesDescription = f"{header.get('SeriesDescription') or ''} (stillscan)".strip()[-64:]
        header.DerivationDescription = f"Processed by stillscan {__version__}, for research use only"
        header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = uid.UID(CT_IMAGE)
        header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = _uid(series, count)
        header.file_meta.setdefault("TransferSyntaxUID", uid.ExplicitVRLittleEndian)
        header.file_meta.FileMetaInformationGroupLength = 0
        header.file_meta.FileMetaInformationVersion = b"\0\1"
        header.file_meta.ImplementationClassUID = uid.PYDICOM_IMPLEMENTATION_UID
        if len(shape) == 2:
            header.TemporalPositionIdentifier, header.NumberOfTemporalPositions = index[0] + 1, shape[0]
        plane = scan.voxels[index]
        stored = plane if plane.dtype in (np.int16, np.uint16) else as_stored(plane / step, np.int16)
        _set_pixels(header, stored, scan.units.slope * step, scan.units.intercept)
        pydicom.dcmwrite(folder / f"{count:06d}.dcm", header)
