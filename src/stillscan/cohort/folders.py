"""Chooses each scan's result folder, so that no scan takes the place of another or of anything the user keeps."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from stillscan.cohort.digests import scan_digest
from stillscan.io.atomic import interrupted
from stillscan.io.discovery import read_result
from stillscan.io.formats import scan_name

_LONGEST_NAME = 200


def _name(path: Path, with_parent: bool = False) -> str:
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    name = f"{path.parent.name.lstrip('.')}_{scan_name(path)}" if with_parent else scan_name(path)
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")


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


def choose_folders(scans: Sequence[Path], output_dir: Path, task: str, check: bool, keep: Sequence[Path]) -> list[Path]:
    """``output_dir/<name>`` for each scan. No folder is or holds a scan or one of ``keep``.

    Scans of one name get their parent folder's name in front. Where that is taken too, a hash of the path is added.
    """
    names = Counter(_name(scan).casefold() for scan in scans)
    wishes = [_name(scan, with_parent=names[_name(scan).casefold()] > 1) for scan in scans]
    wished = Counter(wish.casefold() for wish in [*wishes, "summary.csv", "summary.html"])
    in_use = {place for path in (*scans, *keep) for place in (path.resolve(), *path.resolve().parents)}
    folders = []
    for scan, wish in zip(scans, wishes, strict=True):
        for attempt in count(0 if wished[wish.casefold()] == 1 else 1):
            tag = hashlib.sha256(bytes(scan.resolve()) + bytes(attempt)).hexdigest()[:8]
            folder = output_dir / (f"{wish}-{tag}" if attempt else wish)
            if folder.resolve() not in in_use and _is_free(folder, scan, task, check):
                folders.append(folder)
                break
    return folders
