"""Which files are scans, what they are called, and which module reads each format."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

SCANCO_FORMATS = ("aim", "isq")  # the only ones that state their unit

_EXTENSION = re.compile(
    r"\.(nii\.gz|nii|aim|isq|mha|mhd|nrrd|nhdr|tiff|tif|dicom|dcm|ima)(?:[;_]?\d+)?$", re.IGNORECASE
)
_SAME_AS = {"mhd": "mha", "nhdr": "nrrd", "tiff": "tif", "dcm": "dicom", "ima": "dicom"}
# Each format's module and the stem of its functions: read_<stem>, write_<stem> and perhaps <stem>_dimensions.
_MODULES = {
    "nii": ("nifti", "nifti"),
    "nii.gz": ("nifti", "nifti"),
    "aim": ("scanco.aim", "aim"),
    "isq": ("scanco.isq", "isq"),
    "mha": ("metaimage", "metaimage"),
    "nrrd": ("nrrd_files", "nrrd"),
    "tif": ("tiff", "tiff"),
    "dicom": ("dicom", "dicom"),
}


def handler(kind: Any, job: str) -> Callable[..., Any]:
    """A format's function to ``read``, to ``write`` or to count ``dimensions``. Its libraries load only now.

    A TIFF slice has 2 dimensions, a volume 3 and a series 4.
    """
    module, stem = _MODULES[kind]
    if kind == "dicom":
        module = "dicom.reading" if job == "read" else "dicom.writing"
    loaded = import_module(f"stillscan.io.{module}")
    return (
        getattr(loaded, f"{stem}_dimensions", lambda _: 3) if job == "dimensions" else getattr(loaded, f"{job}_{stem}")
    )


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


def image_files(folder: Path) -> list[Path]:
    """A folder's files in the formats other than DICOM."""
    return [file for file in visible_entries(folder) if format_of(file) not in (None, "dicom") and not file.is_dir()]


def dicom_files(folder: Path, nested: bool = False) -> list[Path]:
    """A folder's DICOM files, or with ``nested`` those of its subfolders."""
    entries = visible_entries(folder)
    if nested:
        return [file for entry in entries if entry.is_dir() for file in dicom_files(entry)]
    return [file for file in entries if file.name.upper() != "DICOMDIR" and file.is_file() and is_dicom(file)]
