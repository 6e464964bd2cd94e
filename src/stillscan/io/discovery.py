"""Turns what a user names (files, folders, manifests) into a list of scans."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stillscan.errors import InputError
from stillscan.io.formats import dicom_files, format_of, handler, image_files, scan_name, visible_entries
from stillscan.io.records import read_result
from stillscan.io.refusal import refusing
from stillscan.io.tables import read_table

Inputs = str | Path | Sequence[str | Path]
IMAGE_COLUMN = ("image", "path", "file", "filename", "file name", "input", "scan", "series")


def _is_part(file: Path, kind: str) -> bool:
    """Whether a file is a slice or a frame of a scan, and not a whole one. An unreadable file counts as a part."""
    if kind == "bone" and format_of(file) != "tif":
        return False
    with suppress(InputError), refusing(file):
        return handler(format_of(file), "dimensions")(file) < (4 if kind == "series" else 3)
    return True


def _is_split_series(subfolders: list[Path]) -> bool:
    """Whether each frame of one DICOM series has its own subfolder."""
    if len(subfolders) < 2 or not all(groups := [dicom_files(folder) for folder in subfolders]):
        return False
    from stillscan.io.dicom.reading import are_frames_of_one_study

    return are_frames_of_one_study(groups)


def _scans_in(folder: Path, kind: str, results: list[Path], seen: set[Path]) -> list[Path]:
    if folder.resolve() in seen:  # links can form a loop
        return []
    seen.add(folder.resolve())
    try:
        entries = visible_entries(folder)
        if read_result(folder):
            results += [entry for entry in entries if scan_name(entry) in ("corrected", "simulated")]
            return []
        files, subfolders = image_files(folder), [entry for entry in entries if entry.is_dir()]
        if dicom_files(folder):
            scans = [folder, *(file for file in files if not _is_part(file, kind))]
        elif len(files) > 1 and all(_is_part(file, kind) for file in files):
            scans = [folder]
        elif kind == "series" and not files and _is_split_series(subfolders):
            return [folder]
        else:
            scans = files
    except OSError:
        return [folder]
    return scans + [scan for subfolder in subfolders for scan in _scans_in(subfolder, kind, results, seen)]


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt", ".json") and not path.is_dir()


def _expand(path: Path, kind: str) -> list[Path]:
    if is_manifest(path):
        return [row.path(IMAGE_COLUMN) for row in read_table(path, [IMAGE_COLUMN])]
    if not path.is_dir():
        return [path]
    # Results that lie among the scans are not scans, but a folder of nothing else stands for the scans in them.
    results: list[Path] = []
    return _scans_in(path, kind, results, set()) or results or [path]


def as_paths(inputs: Inputs) -> list[Path]:
    """One name or several. A config may give a folder that is named by a number as that number."""
    return [Path(str(path)).expanduser() for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]


def find_scans(inputs: Inputs, kind: str) -> list[Path]:
    """Each scan once, in order. ``kind`` is ``bone`` or ``series``. What cannot be read is left to fail in its turn."""
    scans: dict[Path, Path] = {}
    for path in as_paths(inputs):
        for scan in _expand(path, kind):
            scans.setdefault(scan.resolve(), scan)
    return list(scans.values())


def datalist(inputs: Inputs | None, kind: str) -> list[dict[str, str]]:
    """``find_scans`` as the data of a MONAI dataset."""
    return [{"image": str(path)} for path in find_scans(inputs or [], kind)]
