"""AIM files, versions 020 and 030: five block sizes, then a structure, a log, the voxels and associated data."""

import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from stillscan.errors import InputError
from stillscan.io.limits import check_size
from stillscan.io.raw import read_voxels, write_voxels
from stillscan.io.scan import FLIP_XY, Scan, as_stored
from stillscan.io.scanco.log import logged_number, logged_units, new_log, with_our_entry
from stillscan.io.scanco.scanner import is_padding, stack_slices
from stillscan.io.scanco.vax import from_vax, to_vax

_SHORT, _RUNS_OF_TWO_VALUES, _RUNS = 0x20002, 0x150001, 0x80002
_DTYPES = {
    0x10001: "i1",
    0x160001: "u1",
    0xD0001: "u1",
    _SHORT: "<i2",
    0x170002: "<u2",
    0x30004: "<i4",
    0x40004: "<f4",
    0x1A0004: "<f4",
}
_LONGEST_LOG = 2**24


@dataclass(frozen=True)
class _Version:
    """``integer`` is the struct code of sizes and positions. The position and the dimensions follow the type."""

    magic: bytes
    integer: str
    structure_bytes: int
    type_at: int
    spacing_at: int


_V020 = _Version(b"", "i", 140, 20, 108)
_V030 = _Version(b"AIMDATA_V030   \0", "q", 224, 12, 184)


@dataclass(frozen=True)
class _Header:
    version: _Version
    structure: bytes
    log: bytes
    associated: bytes = b""

    @property
    def fields(self) -> tuple[int, ...]:
        """The type, the position (x, y, z) and the dimensions (x, y, z)."""
        return struct.unpack_from(f"<i6{self.version.integer}", self.structure, self.version.type_at)

    @property
    def affine(self) -> np.ndarray:
        if self.version is _V020:
            spacing = from_vax(np.frombuffer(self.structure, "<f4", 3, self.version.spacing_at)).astype(float)
        else:
            spacing = np.frombuffer(self.structure, "<i8", 3, self.version.spacing_at) * 1e-6
        affine = np.diag([*spacing, 1.0])
        affine[:3, 3] = spacing * self.fields[1:4]
        return FLIP_XY @ affine


def _expand_runs(data: bytes, kind: int, shape: tuple[int, ...]) -> np.ndarray:
    if kind == _RUNS:
        pairs = np.frombuffer(data, np.uint8).reshape(-1, 2)
        values, lengths = pairs[:, 0].view(np.int8), pairs[:, 1]
    else:  # two values take turns, except that 255 stands for a run of 254 that goes on
        lengths = np.frombuffer(data, np.uint8, offset=2)
        turns = np.concatenate([[0], np.cumsum(lengths[:-1] != 255)])
        lengths, values = np.minimum(lengths, 254), np.frombuffer(data, np.int8, 2)[turns % 2]
    if not 0 <= lengths.sum(dtype=np.int64) - np.prod(shape) < 255:
        raise InputError("the file is damaged: its compressed voxels do not fill its dimensions")
    return np.repeat(values, lengths)[: np.prod(shape)].reshape(shape)


def _read_voxels(file: BinaryIO, header: _Header, data_bytes: int, available: int) -> np.ndarray:
    kind, shape = header.fields[0], header.fields[:3:-1]
    if kind not in (*_DTYPES, _RUNS, _RUNS_OF_TWO_VALUES):
        raise InputError(f"its AIM data type ({kind:#x}) is not supported: save it as short or char")
    dtype = np.dtype(_DTYPES.get(kind, "i1"))
    check_size(shape, dtype.itemsize)
    if not 0 <= data_bytes <= available:
        raise InputError("the file is truncated: it ends before its last voxel")
    if kind not in _DTYPES:
        return _expand_runs(file.read(data_bytes)[struct.calcsize(header.version.integer) :], kind, shape)
    if data_bytes != np.prod(shape) * dtype.itemsize:
        raise InputError("the header is damaged: its dimensions do not match its size")
    voxels = read_voxels(file, shape, dtype)
    for plane in voxels if dtype.kind == "f" else ():
        plane[:] = from_vax(plane)
    return voxels


def read_aim(path: Path) -> Scan:
    with path.open("rb") as file:
        version = _V030 if file.read(16) == _V030.magic else _V020
        file.seek(len(version.magic))
        sizes = struct.Struct(f"<5{version.integer}")
        own, structure, log, data, associated = sizes.unpack(file.read(sizes.size))
        if (own, structure) != (sizes.size, version.structure_bytes) or not 0 <= log <= _LONGEST_LOG:
            raise InputError("it has no AIM header of version 020 or 030")
        header = _Header(version, file.read(structure), file.read(log))
        voxels = _read_voxels(file, header, data, path.stat().st_size - file.tell())
        header = replace(header, associated=file.read(min(max(associated, 0), _LONGEST_LOG)))
        # Padding could hide a wrong length of the log, which would shift every voxel.
        log_is_whole = not file.peek(1) or re.fullmatch(rb"[^\0]*[\n\0]\0*|", header.log)
        if len(header.associated) != associated or not log_is_whole or not is_padding(file):
            raise InputError("the header is damaged: its block sizes do not add up to the file's")
    units, notes = logged_units(header.log)
    stack = stack_slices(logged_number(header.log, "Scan Distance [um]"), header.affine[2, 2])
    return Scan(
        voxels,
        header.affine,
        units=units,
        stack_slices=stack,
        stack_offset=header.fields[3] % stack if stack else 0,
        header={"aim": header},
        notes=notes,
    )


def _new_header(scan: Scan) -> _Header:
    lps, spacing = FLIP_XY @ scan.affine, np.array(scan.spacing_mm[::-1])
    if not np.allclose(lps[:3, :3], np.diag(spacing), atol=1e-6):
        raise InputError("an AIM file cannot hold flipped or oblique axes: choose another format")
    structure = bytearray(_V020.structure_bytes)
    structure[0] = 16
    position = np.rint(lps[:3, 3] / spacing).astype(int)
    struct.pack_into("<7i", structure, _V020.type_at, _SHORT, *position, *scan.voxels.shape[::-1])
    struct.pack_into("12s", structure, _V020.spacing_at, to_vax(spacing.astype("<f4")).tobytes())
    return _Header(_V020, bytes(structure), new_log(scan.units))


def _fits(header: _Header, scan: Scan) -> bool:
    kind, shape = header.fields[0], header.fields[:3:-1]
    same_grid = shape == scan.voxels.shape and np.array_equal(header.affine, scan.affine)
    return same_grid and kind in _DTYPES and scan.units == logged_units(header.log)[0]


def write_aim(scan: Scan, path: Path) -> None:
    """Writes the source's header with one more log entry, or else a new one with the voxels in native units."""
    header = scan.header.get("aim")
    if header is None or not _fits(header, scan):
        header = _new_header(scan)
        gain, offset = scan.units.map_to("native")
    else:
        gain, offset = 1, 0
    dtype, log = np.dtype(_DTYPES[header.fields[0]]), with_our_entry(header.log)
    sizes = struct.Struct(f"<5{header.version.integer}")
    blocks = (sizes.size, len(header.structure), len(log), scan.voxels.size * dtype.itemsize, len(header.associated))
    if header.version is _V020 and max(blocks) >= 2**31:
        raise InputError("an AIM file of version 020 holds 2 GiB at most: choose another format")
    with path.open("wb") as file:
        file.write(header.version.magic + sizes.pack(*blocks) + header.structure + log)
        for plane in scan.voxels:
            stored = as_stored(plane * gain + offset, dtype)
            write_voxels(file, to_vax(stored) if dtype.kind == "f" else stored)
        file.write(header.associated)
