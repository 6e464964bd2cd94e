"""The scans that are evaluated: held-out phantoms, or those of a user's manifest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from zlib import crc32

import numpy as np
import torch

from stillscan.errors import InputError
from stillscan.hrpqct.phantom import ANATOMY, HELD_OUT_SEEDS, SITES, draw_phantom
from stillscan.hrpqct.simulator.protocols import PaperProtocol, Protocol, require
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.hrpqct.trajectory import Trajectory
from stillscan.io.checks import check_units
from stillscan.io.discovery import is_manifest
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan, as_stored
from stillscan.training.manifest import Entry, listed_scans

SOURCE, TARGET = "source", "target"
"""The paper's names: a motion-free scan that is given simulated motion, and a scan with real motion."""

MOST_SUBJECTS, MOST_SLICES = 1000, 336


@dataclass(frozen=True)
class Case:
    """One scan. Its results are scored against what ``load`` returns."""

    data: str
    site: str
    subject: str
    name: str
    load: Callable[[], Scan]

    def acquire(self, scan: Scan, protocol: Protocol, seed: int, device: torch.device) -> Scan:
        """What the methods are given. A case's motion depends on the seed and on that case alone."""
        if self.data == TARGET and not isinstance(protocol, PaperProtocol):
            return scan
        rng = np.random.default_rng([seed, crc32(f"{self.site}/{self.subject}/{self.name}".encode())])
        trajectory = protocol.draw(rng) if self.data == SOURCE else Trajectory.still()
        still = torch.from_numpy(scan.voxels.astype(np.float32)).to(device)
        moved = rescan(still, scan.spacing_mm, trajectory, protocol)
        return replace(scan, voxels=as_stored(moved.cpu().numpy(), scan.voxels.dtype))


def phantom_cases(
    sites: Sequence[str] | None, subjects: int, slices: int, seed: int, device: torch.device
) -> list[Case]:
    if not (1 <= subjects <= MOST_SUBJECTS and 1 <= slices <= MOST_SLICES):
        raise InputError(f"choose 1 to {MOST_SUBJECTS} subjects and 1 to {MOST_SLICES} slices")

    def load(site: str, number: int) -> Scan:
        phantom = draw_phantom(site, seed=number, slices=slices, device=device)
        return Scan.from_array(as_stored(phantom.hu.cpu().numpy(), np.int16), phantom.spacing_mm)

    cases = []
    for site in sites or SITES:
        require("site", site, tuple(ANATOMY))
        first = int(np.random.default_rng([seed, crc32(site.encode())]).integers(*HELD_OUT_SEEDS))
        for number in (HELD_OUT_SEEDS[0] + (first + n) % np.ptp(HELD_OUT_SEEDS).item() for n in range(subjects)):
            cases.append(Case(SOURCE, site, f"phantom {number}", f"{site} {number}", partial(load, site, number)))
    return cases


def listed_cases(data: Path, sites: Sequence[str] | None, units: str | None, *, needs_split: bool) -> list[Case]:
    """The scans of a manifest or folder, less every subject that is marked for training."""
    entries = listed_scans(*manifest_or_folder(data), "bone")
    if needs_split and not all(entry.split for entry in entries):
        raise InputError(f"{data}: to train a model for each site, give every scan a split: training or test")
    trained = {entry.subject.casefold() for entry in entries if entry.split == "training"}
    cases = [
        Case(_kind(entry), entry.site or "unnamed", entry.subject, entry.image.name, partial(_read, entry, units))
        for entry in entries
        if entry.subject.casefold() not in trained and (not sites or entry.site in sites)
    ]
    if not cases:
        raise InputError(f"{data}: found no scan{' of ' + ', '.join(sites) if sites else ''} that is not for training")
    return cases


def manifest_or_folder(data: Path) -> tuple[Path | None, Path | None]:
    return (data, None) if is_manifest(data) else (None, data)


def _kind(entry: Entry) -> str:
    """From the column ``data``, or else from the visual motion grade, in which 1 is no motion."""
    row = entry.row
    if row and (kind := row.get("data")):
        if kind.casefold() not in (SOURCE, TARGET):
            raise row.refuse(f"the data '{kind}' is neither {SOURCE} nor {TARGET}")
        return kind.casefold()
    column = ("grade", "motion grade", "vgs")
    if row and row.get(column):
        if not 1 <= row.number(column) <= 5:
            raise row.refuse("a motion grade runs from 1 to 5")
        return SOURCE if row.number(column) == 1 else TARGET
    return SOURCE


def _read(entry: Entry, units: str | None) -> Scan:
    scan = read_bone(entry.image, entry.units or units)
    check_units(scan)
    return scan
