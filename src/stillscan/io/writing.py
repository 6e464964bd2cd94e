"""Writes a scan in any supported format."""

from pathlib import Path

from stillscan.errors import InputError
from stillscan.io.atomic import staged
from stillscan.io.formats import format_of
from stillscan.io.scan import Scan


def file_name(scan: Scan, stem: str, format: str | None = None) -> str:
    """``stem`` with the extension of ``format``, by default the scan's own where that can be written."""
    chosen = format or scan.format
    return f"{stem}.{'nii.gz' if chosen in ('nifti', 'isq') else chosen}"


def write_scan(scan: Scan, path: str | Path) -> Path:
    """Writes the voxels as they are stored, in the format that the extension names. The file appears whole."""
    from stillscan.io.nifti import write_nifti

    path = Path(path)
    if scan.source and path.exists() and scan.source.exists() and path.samefile(scan.source):
        raise InputError(f"{path}: it is the input, which is never overwritten")
    if format_of(path) not in ("nii", "nii.gz"):
        raise InputError(f"{path}: this format cannot be written")
    with staged(path) as partial:
        write_nifti(scan, partial)
    return path
