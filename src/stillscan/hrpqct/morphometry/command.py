"""Measures a cohort: masks and a report for each scan, and one table of them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stillscan import __version__
from stillscan.cohort.folders import title_for
from stillscan.cohort.ranks import is_first_rank
from stillscan.cohort.running import Job, Outcome, require_success
from stillscan.cohort.summary import check_table_is_free
from stillscan.errors import InputError
from stillscan.hrpqct.morphometry.compartments import COMPARTMENTS, find_compartments
from stillscan.hrpqct.morphometry.indices import UNITS, bone_measures
from stillscan.hrpqct.morphometry.report import write_report
from stillscan.io.atomic import locked
from stillscan.io.checks import check_units
from stillscan.io.discovery import IMAGE_COLUMN, Inputs, as_paths, find_scans, is_manifest
from stillscan.io.formats import visible_entries
from stillscan.io.reading import read_bone, read_labels
from stillscan.io.records import read_result, write_csv
from stillscan.io.scan import Scan
from stillscan.io.tables import read_table
from stillscan.io.writing import write_scan

TASK = "hrpqct measure"
COLUMNS = ("name", *UNITS, "calibration", "notes", "input", "error")
FEWEST_SLICES = 16


@dataclass(frozen=True)
class Choices:
    """What to measure in one scan."""

    bone: int
    units: str | None
    masks: Mapping[str, Path] = field(default_factory=dict)


def measure_cohort(
    inputs: Inputs, out: Path, *, bone: int, units: str | None, masks: Mapping[str, Path]
) -> list[Outcome]:
    attached = {path.resolve() for path in masks.values()}
    scans = [scan for scan in find_scans(inputs, "bone") if scan.resolve() not in attached]
    if masks and len(scans) != 1:
        raise InputError(f"a mask belongs to one scan, and {len(scans)} were given: list the masks in a manifest")
    usual = Choices(bone, units, masks)
    listed = _listed_choices(inputs, usual)
    choices = {scan.resolve(): listed.get(scan.resolve(), usual) for scan in scans}
    table = out / "measures.csv"
    check_table_is_free(table, COLUMNS[:3])

    def work(scan: Path, folder: Path, name: str) -> dict[str, Any]:
        return _measure_scan(scan, folder, name, choices[scan.resolve()])

    own = {str(scan): vars(chosen) for scan, chosen in choices.items() if chosen != usual}
    attachments = [path for chosen in choices.values() for path in chosen.masks.values()]
    outcomes = Job(TASK, work, {**vars(usual), "listed": own}, attachments).run(scans, out)
    if is_first_rank() and out.is_dir() and (len(outcomes) > 1 or table.exists() or not outcomes[0].error):
        with locked(table):
            _write_table(table, outcomes)
    return require_success(outcomes)


def _listed_choices(inputs: Inputs, usual: Choices) -> dict[Path, Choices]:
    """What the manifests among the inputs say of each scan, in the columns ``bone``, ``units`` and ``COMPARTMENTS``."""
    listed: dict[Path, Choices] = {}
    for row in (row for path in filter(is_manifest, as_paths(inputs)) for row in read_table(path, [IMAGE_COLUMN])):
        masks = {name: row.path(column) for name in COMPARTMENTS if row.get(column := (name, f"{name} mask"))}
        if missing := [path for path in masks.values() if not path.exists()]:
            raise row.refuse(f"{missing[0]} does not exist")
        bone = row.integer("bone") if row.get("bone") else usual.bone
        chosen = Choices(bone, (row.get("units") or "").casefold() or usual.units, {**usual.masks, **masks})
        if listed.setdefault(row.path(IMAGE_COLUMN).resolve(), chosen) != chosen:
            raise row.refuse("this scan is listed twice with different choices: measure each into its own folder")
    return listed


def _measure_scan(path: Path, folder: Path, name: str, choices: Choices) -> dict[str, Any]:
    scan = read_bone(path, choices.units)
    check_units(scan)
    masks = {compartment: read_labels(mask, like=scan) != 0 for compartment, mask in choices.masks.items()}
    found = find_compartments(scan, masks, choices.bone)
    notes = [*scan.notes, *found.notes]
    if len(scan.voxels) < FEWEST_SLICES:
        notes.append(f"With fewer than {FEWEST_SLICES} slices, thickness and spacing are overestimated.")
    result = {"measures": bone_measures(found), "calibration": _calibration(scan), "notes": notes}
    for compartment in COMPARTMENTS:
        mask = found.whole(compartment, scan.voxels.shape).view(np.uint8)
        write_scan(Scan(mask, scan.affine), folder / f"{compartment}.nii.gz")
    write_report(folder / "report.html", title_for(path, name), found, result)
    return result


def _calibration(scan: Scan) -> str:
    if scan.units.name == "mgha":
        return "values given in mgHA/cm3"
    return "the file's own" if scan.units.calibration else "assumed: typical XtremeCT II constants"


def _write_table(table: Path, outcomes: Sequence[Outcome]) -> None:
    """Every scan that was measured into the folder, and this run's failures."""
    rows: dict[str, dict[str, Any]] = {}
    for folder in visible_entries(table.parent):
        if (result := read_result(folder)) and result["task"] == TASK:
            measures = {key: value and float(f"{value:.6g}") for key, value in result["measures"].items()}
            other = [f"Measured by stillscan {result['version']}."] if result["version"] != __version__ else []
            rows[folder.name] = {**result, **measures, "notes": " ".join([*result["notes"], *other])}
    rows |= {each.folder.name: {"input": str(each.input), "error": each.error} for each in outcomes if each.error}
    write_csv(table, [{column: {**row, "name": name}.get(column) for column in COLUMNS} for name, row in rows.items()])
