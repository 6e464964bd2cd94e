"""Which of a user's scans are trained on and which are held out. A subject is never on both sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

from stillscan.errors import InputError
from stillscan.io.discovery import IMAGE_COLUMN, find_scans
from stillscan.io.formats import scan_name
from stillscan.io.tables import Row, read_table

SUBJECT = ("subject", "subject_id", "participant")
SPLITS = {"training": "training", "train": "training", "validation": "validation", "val": "validation"}
SPLITS |= {"test": "test", "testing": "test"}
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Entry:
    """One scan. ``site`` and ``units`` are None where the manifest does not give them."""

    image: Path
    subject: str
    site: str | None = None
    units: str | None = None
    split: str | None = None
    row: Row | None = field(default=None, compare=False)


def _entry(row: Row, dataset_dir: Path | None) -> Entry:
    image = (replace(row, table=dataset_dir / row.table.name) if dataset_dir else row).path(IMAGE_COLUMN)
    if not image.exists():
        raise row.refuse(f"{image} does not exist")
    split, site, units = ((row.get(column) or "").casefold() for column in ("split", "site", "units"))
    if split and split not in SPLITS:
        raise row.refuse(f"the split '{split}' is none of training, validation and test")
    return Entry(image, row.text(SUBJECT), site.replace(" ", "_") or None, units or None, SPLITS.get(split), row)


def listed_scans(manifest: Path | None, dataset_dir: Path | None, kind: str) -> list[Entry]:
    """Every scan of a manifest or a folder, as :func:`scans_for` describes them."""
    if dataset_dir and not dataset_dir.is_dir():
        raise InputError(f"{dataset_dir}: no such folder")
    if dataset_dir and not manifest:
        manifest = next((path for kind in ("json", "csv") if (path := dataset_dir / f"manifest.{kind}").exists()), None)
    if manifest:
        return [_entry(row, dataset_dir) for row in read_table(manifest, [IMAGE_COLUMN, SUBJECT])]
    assert dataset_dir is not None
    scans = find_scans(dataset_dir, kind) if any(dataset_dir.iterdir()) else []
    return [Entry(path, scan_name(Path(*path.relative_to(dataset_dir).parts[:1]))) for path in scans]


def _splits(entries: list[Entry], source: Path | None) -> dict[str, str]:
    """Each subject's split. Where none is named for validation, a fifth of the training subjects are held out."""
    splits: dict[str, str] = {}
    owners: dict[Path, str] = {}
    for entry in entries:
        subject = entry.subject.casefold()
        if owners.setdefault(entry.image.resolve(), subject) != subject:
            raise InputError(f"{source}: {entry.image.name} is listed under two subjects")
        if entry.split and splits.setdefault(subject, entry.split) != entry.split:
            raise InputError(f"{source}: the subject of {entry.image.name} is in {splits[subject]} and {entry.split}")
    splits = dict.fromkeys(owners.values(), "training") | splits
    trained = sorted((s for s in splits if splits[s] == "training"), key=lambda s: sha256(s.encode()).digest())
    if "validation" not in splits.values() and len(trained) > 1:
        splits |= dict.fromkeys(trained[: max(1, round(HELD_OUT_SHARE * len(trained)))], "validation")
    return splits


def scans_for(
    split: str,
    manifest: str | Path | None = None,
    dataset_dir: str | Path | None = None,
    sites: Sequence[str] | None = None,
    kind: str = "bone",
) -> list[Entry]:
    """The scans of ``training`` or ``validation``; none if no data is given, or for the validation of a lone subject.

    Args:
        manifest: a CSV table or a MONAI datalist with ``image`` and ``subject``, and optionally ``split``, ``site``
            and ``units``. Paths are relative to ``dataset_dir`` if that is given, and else to the manifest.
        dataset_dir: alone, its ``manifest.json`` or ``manifest.csv``, or else each file or subfolder as a subject.
        sites: keep only the scans of these sites.
        kind: what to look for in a folder: ``bone`` scans, or any single volumes, or ``series``.
    """
    if not manifest and not dataset_dir:
        return []
    file, folder = (Path(str(path)) if path else None for path in (manifest, dataset_dir))
    sites = [sites] if isinstance(sites, str) else sites
    entries = listed_scans(file, folder, kind)
    splits = _splits(entries, file or folder)
    chosen = [e for e in entries if splits[e.subject.casefold()] == split and (not sites or e.site in sites)]
    if split == "training" and not chosen:
        raise InputError(f"{file or folder}: found no scan{' of ' + ', '.join(sites) if sites else ''} to train on")
    return chosen
