"""NIfTI files. nibabel interprets the header; the voxels are streamed through ISA-L's fast gzip."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from stillscan.errors import InputError
from stillscan.io.formats import format_of, scan_name
from stillscan.io.raw import read_voxels, write_voxels
from stillscan.io.scan import FLIP_XY, Scan
from stillscan.io.units import Calibration, Units

_MM = {"meter": 1000.0, "micron": 0.001}
_SECONDS = {"msec": 1e-3, "usec": 1e-6}
_OUR_EXTENSION = b'{"product": "stillscan"'
_LONGEST_INTERVAL_S = 100.0


@contextmanager
def _open(path: Path, mode: str) -> Iterator[Any]:
    from isal import igzip

    with path.open(mode) as file:
        if format_of(path) == "nii":
            yield file
            return
        # No name and no time in the gzip header, so that the same voxels give the same bytes.
        with igzip.IGzipFile(filename="", mode=mode, fileobj=file, compresslevel=1, mtime=0) as stream:
            yield stream


def _read_header(stream: Any) -> nib.Nifti1Header:
    block = stream.read(nib.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if kind.may_contain_header(block):
            # nibabel's own check would mend a voxel size of zero by making one up.
            header = kind.from_fileobj(stream, check=False)
            # Some writers leave these two at zero, and mean the usual value.
            header["vox_offset"] = header["vox_offset"] or kind.single_vox_offset
            header["pixdim"][0] = header["pixdim"][0] or 1
            return header
    raise InputError("it has no NIfTI header")


def _shape(header: nib.Nifti1Header) -> tuple[int, ...]:
    sides: list[int] = [*header.get_data_shape(), 1, 1]
    x, y, z, *rest = sides
    frames = [side for side in rest if side != 1]
    if len(frames) > 1:
        raise InputError("it has more than four dimensions")
    return (*frames, z, y, x)


def _affine(header: nib.Nifti1Header) -> np.ndarray:
    if header["sform_code"] or header["qform_code"]:
        affine = header.get_best_affine()
    else:  # as ITK places such a file
        affine = FLIP_XY @ np.diag([*header["pixdim"][1:3], header["pixdim"][3] or 1.0, 1.0])
    return np.diag([_MM.get(header.get_xyzt_units()[0], 1.0)] * 3 + [1.0]) @ affine


def _extras(header: nib.Nifti1Header) -> dict[str, Any]:
    """What NIfTI has no field for, and stillscan keeps in a comment extension: uneven times and a calibration."""
    ours = (each.content for each in header.extensions if each.content.startswith(_OUR_EXTENSION))
    return json.loads(next(ours, b"{}").rstrip(b"\0"))


def _times(path: Path, header: nib.Nifti1Header, frames: int) -> tuple[float, ...] | None:
    if len(times := _extras(header).get("times_s", ())) == frames:  # another tool may have dropped frames since
        return tuple(times)
    sidecar = path.with_name(scan_name(path) + ".json")
    if sidecar.is_file() and "FrameTimesStart" in (fields := json.loads(sidecar.read_bytes())):
        return tuple(float(time) - float(fields["FrameTimesStart"][0]) for time in fields["FrameTimesStart"])
    interval, unit = float(header["pixdim"][4]), header.get_xyzt_units()[1]
    if not interval > 0 or (unit == "unknown" and interval == 1):
        return None
    interval *= _SECONDS.get(unit, 1e-3 if interval > _LONGEST_INTERVAL_S else 1.0)
    return tuple(round(frame * interval, 6) for frame in range(frames))


def nifti_dimensions(path: Path) -> int:
    """3 for a volume and 4 for a series, from the header alone."""
    with _open(path, "rb") as stream:
        return len(_shape(_read_header(stream)))


def read_nifti(path: Path) -> Scan:
    with _open(path, "rb") as stream:
        header = _read_header(stream)
        if header.get_data_offset() < header.single_vox_offset:
            raise InputError("the header is damaged: it places the voxels inside itself")
        stream.seek(header.get_data_offset())
        voxels = read_voxels(stream, _shape(header), header.get_data_dtype())
        if stream.read(1):  # reaching the end is also what makes gzip compare its checksum
            raise InputError("the header is damaged: the file holds more voxels than it claims")
    slope, intercept = header.get_slope_inter()
    constants = _extras(header).get("calibration")
    return Scan(
        voxels,
        _affine(header),
        times_s=_times(path, header, len(voxels)) if voxels.ndim == 4 else None,
        units=Units("hu", Calibration(**constants) if constants else None, slope or 1.0, intercept or 0.0),
        header={"nifti": header},
    )


def _header_for(scan: Scan) -> nib.Nifti1Header:
    header = nib.Nifti1Header(endianness="<")
    header.set_data_shape(scan.voxels.shape[::-1])
    header.set_data_dtype(scan.voxels.dtype)
    header.set_slope_inter(scan.units.slope, scan.units.intercept)
    original = scan.header.get("nifti")
    if original is not None and np.array_equal(_affine(original), scan.affine):
        # Programs disagree on which of a header's two geometries counts, so both stay as they were.
        for name in header:
            if name.startswith(("qform", "sform", "quatern", "qoffset", "srow")):
                header[name] = original[name]
        header["pixdim"][:4] = original["pixdim"][:4]
        length = original.get_xyzt_units()[0]
    else:
        header.set_qform(scan.affine, code="scanner")
        header.set_sform(scan.affine, code="scanner")
        length = "mm"
    header.set_xyzt_units(length, "sec" if scan.times_s else "unknown")
    extras: dict[str, Any] = {"calibration": asdict(scan.units.calibration)} if scan.units.calibration else {}
    if scan.times_s and len(scan.times_s) > 1:
        intervals = np.diff(scan.times_s)
        header["pixdim"][4] = intervals.mean()
        if np.ptp(intervals) > 1e-5:
            extras["times_s"] = [float(time) for time in scan.times_s]
    if extras:
        text = json.dumps({"product": "stillscan", "format_version": 1, **extras})
        header.extensions.append(nib.nifti1.Nifti1Extension("comment", text.encode()))
    return header


def write_nifti(scan: Scan, path: Path) -> None:
    with _open(path, "wb") as stream:
        _header_for(scan).write_to(stream)
        write_voxels(stream, scan.voxels)
