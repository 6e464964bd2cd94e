"""Chooses each scan's result folder, so that no scan takes the place of another or of anything the user keeps."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path

from stillscan.cohort.digests import scan_digest
from stillscan.io.atomic import interrupted
from stillscan.io.formats import scan_name
from stillscan.io.records import read_result

_LONGEST_NAME = 200
_OUR_FILES = {"summary.csv", "summary.html", "measures.csv"}


def _name(path: Path, with_parent: bool = False) -> str:
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    name = f"{path.parent.name.lstrip('.')}_{scan_name(path)}" if with_parent else scan_name(path)
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")


def title_for(scan: Path, name: str) -> str:
    """What a report calls a scan. Every job names its output alike, so the folder that it lies in is added."""
    return _name(scan, with_parent=True) if name in ("corrected", "simulated") else name


def _is_free(folder: Path, scan: Path, task: str, check: bool) -> bool:
    """Whether the folder is unused, or holds an earlier result of the same task for the same scan."""
    folder = interrupted(folder) or folder
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return True
    earlier = read_result(folder)
    if earlier is None or earlier["task"] != task:
        return False
    # A check would leave only a score in the place of a correction.
    if earlier["input"] == str(scan.resolve()) and (not check or earlier["settings"].get("check")):
        return True
    return scan.exists() and earlier["input_sha256"] == scan_digest(scan)


def _names(scan: Path) -> Iterator[str]:
    yield _name(scan)
    yield _name(scan, with_parent=True)
    for attempt in count():
        yield f"{_name(scan)}-{hashlib.sha256(bytes(scan.resolve()) + bytes(attempt)).hexdigest()[:8]}"


def choose_folders(scans: Sequence[Path], output_dir: Path, task: str, check: bool, keep: Sequence[Path]) -> list[Path]:
    """``output_dir/<name>`` for each scan. No folder is or holds a scan or one of ``keep``.

    Where a name is shared or taken, the parent folder's name goes in front, or failing that a hash of the path behind.
    """
    wished = Counter(name.casefold() for scan in scans for name in islice(_names(scan), 2))
    shared = {name for name, times in wished.items() if times > 1} | _OUR_FILES
    in_use = {place for path in (*scans, *keep) for place in (path.resolve(), *path.resolve().parents)}

    def choose(scan: Path) -> Path:
        first = (output_dir / name for name in islice(_names(scan), 3))
        its_own = (each for each in first if (read_result(each) or {}).get("input") == str(scan.resolve()))
        folders = chain(its_own, (output_dir / name for name in _names(scan) if name.casefold() not in shared))
        return next(each for each in folders if each.resolve() not in in_use and _is_free(each, scan, task, check))

    return [choose(scan) for scan in scans]
