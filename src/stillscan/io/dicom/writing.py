"""Writes a scan as one derived series of classic CT images, with the patient, study and times of its source."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from stillscan import __version__
from stillscan.io.dicom.conformance import conform
from stillscan.io.dicom.files import read_header
from stillscan.io.dicom.planes import CT_IMAGE, Plane, frame_attributes
from stillscan.io.dicom.private import set_record, set_scanco_calibration
from stillscan.io.paging import each_plane
from stillscan.io.provenance import record_of
from stillscan.io.scan import FLIP_XY, Scan, as_stored
from stillscan.io.units import PADDING_BELOW_HU, Units

_RESCALE_TYPES = {"hu": "HU", "mgha": "MGML", "native": "US"}


def _uid(*parts: object) -> uid.UID:
    """New for new content, and the same when a run is repeated."""
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)).int}")


def _decimals(values: np.ndarray | tuple[float, ...]) -> list[str]:
    return [format_number_as_ds(round(float(value), 9) + 0.0) for value in values]


def _blank() -> Dataset:
    return FileDataset("", Dataset(), b"\0" * 128, FileMetaDataset(), is_implicit_VR=False, is_little_endian=True)


def _inherited_headers(planes: list[Plane]) -> Iterator[Dataset]:
    read = lru_cache(maxsize=1)(lambda path: read_header(path).dataset)
    for plane in planes:
        source = read(plane.pixels.path)
        header: Dataset = source
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.get("SOPClassUID", CT_IMAGE)
        reference.ReferencedSOPInstanceUID = plane.instance
        enhanced = "PerFrameFunctionalGroupsSequence" in source
        if enhanced or plane.pixels.syntax in (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian):
            header = _blank()
            for element in (*source, *(frame_attributes(source, plane.index) if enhanced else ())):
                header.add_new(element.tag, element.VR, element.value)
        if header is source:
            read.cache_clear()  # it is changed below, and a shuttle scan uses it for several slices
        if not np.allclose(header.get("ImagePositionPatient") or plane.position, plane.position, rtol=0, atol=1e-3):
            header.ImagePositionPatient = _decimals(plane.position)
            header.pop("SliceLocation", None)
        if enhanced:
            reference.ReferencedFrameNumber = plane.index + 1
        if stamp := str(header.get("FrameAcquisitionDateTime") or ""):
            header.AcquisitionDateTime, header.AcquisitionDate = stamp, stamp[:8]
            header.AcquisitionTime = stamp[8:].replace("-", "+").partition("+")[0]
        if (plane.slope, plane.intercept) != (1, 0):
            header.pop("PixelPaddingValue", None)
        header.pop("SourceImageSequence", None)
        if plane.instance:
            header.SourceImageSequence = [reference]
        header.file_meta, header.preamble = FileMetaDataset(), bytes(128)
        if plane.pixels.syntax == uid.ImplicitVRLittleEndian and header is source:
            header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        yield header


def _new_headers(scan: Scan) -> Iterator[Dataset]:
    lps, spacing = FLIP_XY @ scan.affine, scan.spacing_mm
    for *frame, index in np.ndindex(scan.voxels.shape[:-2]):
        header = _blank()
        header.ImagePositionPatient = _decimals((lps @ [0, 0, index, 1])[:3])
        header.ImageOrientationPatient = _decimals((lps[:3, :2] / spacing[:0:-1]).T.ravel())
        header.SliceThickness, *header.PixelSpacing = _decimals(spacing)
        header.AcquisitionNumber = frame[0] + 1 if frame else 1
        if scan.times_s:
            stamp = datetime(2000, 1, 1, 12) + timedelta(seconds=scan.times_s[frame[0]])
            header.AcquisitionTime = stamp.strftime("%H%M%S.%f")
        yield header


def _headers(scan: Scan) -> Iterator[Dataset]:
    source = scan.header.get("dicom")
    if source and np.array_equal(source.affine, scan.affine) and scan.times_s in (None, source.times_s):
        planes = [plane for frame in source.planes for plane in frame]
        if (len(planes), *planes[0].pixels.shape[1:]) == (np.prod(scan.voxels.shape[:-2]), *scan.voxels.shape[-2:]):
            return _inherited_headers(planes)
    return _new_headers(scan)


def _step(voxels: np.ndarray) -> float:
    """The finest power of two at which the values fit 16 bits."""
    if voxels.dtype in (np.int16, np.uint16):
        return 1.0
    largest = max(1.0, *(max(-float(plane.min()), float(plane.max())) for plane in each_plane(voxels)))
    return max(float(2 ** np.ceil(np.log2(largest / 32767))), 2**-10 if voxels.dtype.kind == "f" else 1.0)


def _stored(plane: np.ndarray, step: float) -> np.ndarray:
    return plane if plane.dtype in (np.int16, np.uint16) else as_stored(plane / step, np.int16)


def _padding(scan: Scan, step: float) -> tuple[int, int] | None:
    """The lowest and the highest stored value that is padding, if there is any."""
    limit, found = scan.units.from_hu(PADDING_BELOW_HU), []
    for plane in each_plane(scan.voxels) if scan.voxels.ndim == 4 else ():  # in a bone scan, noise reaches that low
        if (values := plane[plane < limit]).size:
            found += _stored(np.array([values.min(), values.max()]), step).tolist()
    return (min(found), max(found)) if found else None


def _set_pixels(header: Dataset, stored: np.ndarray, units: Units, padding: tuple[int, int] | None) -> None:
    signed = stored.dtype.kind == "i"
    if (units.slope, units.intercept, signed) != (1, 0, bool(header.get("PixelRepresentation", 1))):
        header.pop("PixelPaddingValue", None)
    if padding:
        header.add_new("PixelPaddingValue", "SS" if signed else "US", padding[0])
        if padding[1] > padding[0]:
            header.add_new("PixelPaddingRangeLimit", "SS" if signed else "US", padding[1])
    header.Rows, header.Columns = stored.shape
    header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
    header.BitsAllocated, header.BitsStored, header.HighBit, header.PixelRepresentation = 16, 16, 15, int(signed)
    header.RescaleSlope, header.RescaleIntercept = _decimals((units.slope, units.intercept))
    header.RescaleType = _RESCALE_TYPES[units.name]
    header.add_new("PixelData", "OW", stored.astype(stored.dtype.newbyteorder("<")).tobytes())


def write_dicom(scan: Scan, folder: Path, attributes: Sequence[tuple[str, str, object]] = ()) -> None:
    """``attributes`` are set last on every image, each by its keyword, value representation and value."""
    folder.mkdir()
    shape, step, record = scan.voxels.shape[:-2], _step(scan.voxels), record_of(scan)
    record.pop("times_s", None)  # each image has its own
    units, padding = replace(scan.units, slope=scan.units.slope * step), _padding(scan, step)
    is_native = np.allclose(units.map_to("native"), (1, 0), atol=1e-6)
    digest = hashlib.sha256(repr((scan.affine.tolist(), scan.times_s, units.slope, units.intercept, record)).encode())
    for plane in each_plane(scan.voxels):
        digest.update(plane.tobytes())
    content, series, number = digest.hexdigest(), None, None
    images = zip(np.ndindex(shape), each_plane(scan.voxels), _headers(scan), strict=True)
    for count, (index, plane, header) in enumerate(images, 1):
        series = series or _uid(content, header.get("SeriesInstanceUID"))
        number = number or int(header.get("SeriesNumber") or 0) % 10**6 + 1000
        conform(header)
        header.StudyInstanceUID = header.get("StudyInstanceUID") or _uid(content, "study")
        header.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or _uid(content, "space")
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
        if units.calibration and is_native and "dicom" not in scan.header:
            set_scanco_calibration(header, units.calibration)
        set_record(header, record)
        _set_pixels(header, _stored(plane, step), units, padding)
        for attribute in attributes:
            header.add_new(*attribute)
        pydicom.dcmwrite(folder / f"{count:06d}.dcm", header)
