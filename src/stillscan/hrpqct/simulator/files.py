"""The simulator from file to file."""

from __future__ import annotations

import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stillscan.cohort.running import Job, Outcome
from stillscan.devices import usable_device
from stillscan.errors import InputError
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.simulator.protocols import protocol_named, require
from stillscan.hrpqct.simulator.rescan import ENGINES, rescan
from stillscan.io.discovery import Inputs, find_scans
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan, as_stored
from stillscan.io.writing import file_name, write_scan

MOST_SLICES = 1024


def write_phantom(out: Path, site: str, seed: int, slices: int) -> Path:
    """``out/<site>_<seed>.nii.gz``. It is drawn on the CPU, so that a seed is the same subject on every machine."""
    if not 1 <= slices <= MOST_SLICES:
        raise InputError(f"a phantom has 1 to {MOST_SLICES} slices, not {slices}")
    phantom = draw_phantom(site, seed=seed, slices=slices)
    scan = Scan.from_array(as_stored(phantom.hu.numpy(), np.int16), phantom.spacing_mm)
    path = out / f"{site}_{seed}.nii.gz"
    if not path.exists():
        return write_scan(scan, path)
    if not np.array_equal(read_bone(path).voxels, scan.voxels):
        raise InputError(f"{path}: it holds another scan and would be overwritten: choose another folder or seed")
    return path


def simulate_files(
    inputs: Inputs | None,
    out: str | Path,
    *,
    protocol: str = "scanner",
    engine: str = "fourier",
    seed: int = 0,
    site: str = "distal_radius",
    slices: int = 32,
    device: str = "auto",
    format: str | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Write ``out/<name>/simulated.<format>`` and its result.json for each scan, or for a phantom if there are none.

    Each scan's path is drawn from the seed and the scan's name, so it does not depend on the other scans.
    """
    chosen, torch_device = protocol_named(protocol, **settings), usable_device(device)
    require("engine", engine, tuple(ENGINES))
    if seed < 0:
        raise InputError(f"the seed must not be negative, and is {seed}")

    def work(path: Path, folder: Path, name: str) -> dict[str, Any]:
        scan = read_bone(path)
        trajectory = chosen.draw(np.random.default_rng([seed, zlib.crc32(name.encode())]))
        volume = torch.from_numpy(scan.voxels.astype(np.float32)).to(torch_device)
        moved = rescan(volume, scan.spacing_mm, trajectory, chosen, engine=engine).cpu().numpy()
        del volume
        simulated = replace(scan, voxels=as_stored(moved, scan.voxels.dtype))
        written = write_scan(simulated, folder / file_name(scan, "simulated", format))
        return {"simulated": written.name, "device": str(torch_device), "trajectory": trajectory.to_dict()}

    scans = find_scans(inputs, "bone") if inputs else [write_phantom(Path(out), site, seed, slices)]
    facts = {"protocol": protocol, "engine": engine, "seed": seed, "format": format, **asdict(chosen)}
    return Job("hrpqct simulate", work, facts).run(scans, out)
