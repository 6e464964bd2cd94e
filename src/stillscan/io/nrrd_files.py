"""NRRD files, through pynrrd."""

from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from stillscan.errors import InputError
from stillscan.io.limits import check_size
from stillscan.io.raw import write_voxels
from stillscan.io.scan import FLIP_XY, Scan

_TO_RAS = {"r": 1, "l": -1, "a": 1, "p": -1, "s": 1}
_MM = {"m": 1000.0, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "microns": 1e-3}


def _time_axis(header: dict[str, Any]) -> int | None:
    """Counted from the fastest axis. 3D Slicer puts a sequence's frames first, and ITK last."""
    if len(header["sizes"]) < 4:
        return None
    directions = header.get("space directions", np.eye(4))
    return next((axis for axis, row in enumerate(directions) if row is None or np.isnan(row).all()), 3)


def _shape(header: dict[str, Any]) -> tuple[int, ...]:
    sides = header["sizes"].tolist()
    if len(sides) not in (2, 3, 4) or any("color" in kind for kind in header.get("kinds", ())):
        raise InputError("it must hold grey values in two to four dimensions")
    frames = 1 if (axis := _time_axis(header)) is None else sides.pop(axis)
    x, y, z = (*sides, 1)[:3]
    return (z, y, x) if frames == 1 else (frames, z, y, x)


def _affine(header: dict[str, Any]) -> np.ndarray:
    if "space directions" not in header and "spacings" not in header:
        raise InputError("its header gives no voxel size")
    rows = header["space directions"] if "space directions" in header else np.diag(header["spacings"])
    axes = np.array([row[:3] for axis, row in enumerate(rows) if axis != _time_axis(header)], float).T
    count = len(axes)
    affine = np.diag([np.linalg.norm(axes[:, 0])] * 3 + [1.0])
    affine[:count, :count], affine[:count, 3] = axes, header.get("space origin", np.zeros(3))[:count]
    space = header.get("space", "lps").lower()
    letters = "".join(word[0] for word in space.split("-")) if "-" in space else space
    signs = [_TO_RAS[letter] for letter in (letters[:3] if letters[:3] in ("ras", "las") else "lps")]
    return np.diag([*np.multiply(signs, _MM.get(header.get("space units", ["mm"])[0], 1.0)), 1.0]) @ affine


def _times(header: dict[str, Any], frames: int) -> tuple[float, ...] | None:
    directions = header.get("space directions", ())
    interval = float(directions[3][3]) if np.shape(directions) == (4, 4) else 1.0
    return None if interval == 1 else tuple(frame * interval for frame in range(frames))


def nrrd_dimensions(path: Path) -> int:
    return len(_shape(nrrd.read_header(str(path))))


def read_nrrd(path: Path) -> Scan:
    with path.open("rb") as file:
        if not file.peek(8)[:8].isalnum():  # pynrrd would drop such bytes, and lose its place in the file
            raise InputError("it has no NRRD header")
        header = nrrd.read_header(file)
        shape = _shape(header)
        check_size(shape, 1)
        if Path(detached := header.get("data file", header.get("datafile", ""))).name != detached:
            raise InputError("its data file must lie beside it")
        voxels = nrrd.read_data(header, file, str(path), index_order="C")
    if (axis := _time_axis(header)) is not None:
        voxels = np.moveaxis(voxels, 3 - axis, 0)
    voxels = np.require(voxels.reshape(shape), voxels.dtype.newbyteorder("="), ["C", "W"])
    return Scan(voxels, _affine(header), times_s=_times(header, len(voxels)) if voxels.ndim == 4 else None)


def write_nrrd(scan: Scan, path: Path) -> None:
    """pynrrd's writer would copy the voxels and stamp the file with the time."""
    lps, dtype = FLIP_XY @ scan.affine, scan.voxels.dtype
    header = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": nrrd.format_number_list(np.array(scan.voxels.shape[::-1])),
        "space directions": nrrd.format_matrix(lps[:3, :3].T),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "raw",
        "space origin": nrrd.format_vector(lps[:3, 3]),
    }
    with path.open("wb") as file:
        file.write(("NRRD0004\n" + "".join(f"{key}: {value}\n" for key, value in header.items()) + "\n").encode())
        write_voxels(file, scan.voxels)
