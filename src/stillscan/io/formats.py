"""Formats and scan names, from file names alone."""

import re
from pathlib import Path

SCANCO_FORMATS = ("aim", "isq")  # the only ones that state their unit

_EXTENSION = re.compile(r"\.(nii\.gz|nii|aim|isq|mha|mhd|nrrd|nhdr|tiff|tif|dcm|ima)(?:[;_]?\d+)?$", re.IGNORECASE)
_SAME_AS = {"mhd": "mha", "nhdr": "nrrd", "tiff": "tif", "dcm": "dicom", "ima": "dicom"}


def format_of(path: Path) -> str | None:
    """The format that a file's extension names, in any letter case and with any OpenVMS version (``.AIM;1``)."""
    match = _EXTENSION.search(path.name)
    return _SAME_AS.get(match[1].lower(), match[1].lower()) if match else None


def scan_name(path: Path) -> str:
    """A file's or folder's name without the extensions of its format."""
    return _EXTENSION.sub("", path.name).lstrip(".") or "scan"


def is_hidden(path: Path) -> bool:
    """Whether a file is one that systems and archivers leave behind."""
    return path.name.startswith(".") or path.name == "__MACOSX"


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, which often has no extension."""
    if (named := format_of(path)) is not None:
        return named == "dicom"
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def visible_entries(folder: Path) -> list[Path]:
    """A folder's files and subfolders in natural order, so that ``t2`` comes before ``t10``."""

    def natural(path: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

    return sorted((entry for entry in folder.iterdir() if not is_hidden(entry)), key=natural)
