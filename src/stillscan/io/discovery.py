"""Turns what a user names (files, folders, manifests) into a list of scans."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stillscan.errors import InputError
from stillscan.io.formats import format_of, is_dicom, visible_entries
from stillscan.io.tables import read_table

Inputs = str | Path | Sequence[str | Path]
IMAGE_COLUMN = ("image", "path", "file", "filename", "file name", "input", "scan", "series")


def read_result(folder: Path) -> dict[str, Any] | None:
    """The ``result.json`` in a folder, if stillscan wrote it."""
    with suppress(OSError, ValueError):
        result = json.loads((folder / "result.json").read_bytes())
        if isinstance(result, dict) and result.get("product") == "stillscan":
            return result
    return None


def _is_part(file: Path, kind: str) -> bool:
    """Whether a file is a slice or a frame of a scan, and not a whole one. An unreadable file is not."""
    from stillscan.io.reading import dimensions

    with suppress(InputError):
        return dimensions(file) < (4 if kind == "series" else 3)
    return False


def _scans_in(folder: Path, kind: str, results: list[Path], seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links can form a loop
        return
    seen.add(folder.resolve())
    entries = visible_entries(folder)
    if read_result(folder):
        results += [entry for entry in entries if entry.name.startswith("corrected")]
        return
    files = [entry for entry in entries if not entry.is_dir()]
    whole = [file for file in files if format_of(file) not in (None, "dicom")]
    parts = whole if kind == "series" else [file for file in whole if format_of(file) == "tif"]
    if len(parts) > 1 and len(parts) == len(whole) and _are_parts(parts, kind):
        yield folder
        return
    if any(file.name.upper() != "DICOMDIR" and file.is_file() and is_dicom(file) for file in files):
        yield folder
    yield from whole
    subfolders = [entry for entry in entries if entry.is_dir()]
    for subfolder in subfolders:
        yield from _scans_in(subfolder, kind, results, seen)


def _are_parts(files: list[Path], kind: str) -> bool:
    return all(_is_part(file, kind) for file in files)


def _expand(path: Path, kind: str) -> list[Path]:
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".json") and not path.is_dir():
        return [row.path(IMAGE_COLUMN) for row in read_table(path, [IMAGE_COLUMN])]
    if not path.is_dir():
        return [path]
    # Results that lie among the scans are not scans, but a folder of nothing else stands for its corrected scans.
    results: list[Path] = []
    return list(_scans_in(path, kind, results, set())) or results or [path]


def find_scans(inputs: Inputs, kind: str) -> list[Path]:
    """Each scan once, in order. ``kind`` is ``bone`` or ``series``. What cannot be read is left to fail in its turn."""
    named = [inputs] if isinstance(inputs, str | Path) else inputs
    if not named:
        raise InputError("no scan was given: name a file, a folder or a manifest")
    scans: dict[Path, Path] = {}
    for path in named:
        for scan in _expand(Path(str(path)).expanduser(), kind):
            scans.setdefault(scan.resolve(), scan)
    return list(scans.values())


def datalist(inputs: Inputs | None, kind: str) -> list[dict[str, str]]:
    """``find_scans`` as the data of a MONAI dataset."""
    return [{"image": str(path)} for path in find_scans(inputs or [], kind)]
