"""Hashes that tell whether a finished result still matches its input."""

import hashlib
from pathlib import Path

from stillscan.io.formats import dicom_files, image_files, scan_name

_COMPANIONS = (".json", ".raw", ".zraw", ".raw.gz")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def scan_digest(path: Path) -> str:
    """The SHA-256 of a scan's file. For a scan of several files, that of their hashes in the order of their names."""
    if path.is_dir():
        files = dicom_files(path) or image_files(path) or dicom_files(path, nested=True)
    else:
        beside = (path.with_name(scan_name(path) + suffix) for suffix in _COMPANIONS)
        files = [path, *filter(Path.is_file, beside)]
    digests = [file_digest(file) for file in files]
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
