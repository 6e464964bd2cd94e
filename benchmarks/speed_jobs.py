"""What speed.py runs in a process of its own: making inputs, the Python calls and the peers.

Each job imports only what it needs, since its process is timed, and returns its own seconds and perhaps a note.
"""

import importlib
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from speed import BUNDLES, SHAPES

SEED = 4242


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def make_bone(size, folder):
    """Twelve slices are drawn and moved in their plane, and then mirrored along z, which is far cheaper than all."""
    import numpy as np

    from stillscan import hrpqct
    from stillscan.hrpqct.phantom import draw_phantom
    from stillscan.io.reading import read_bone
    from stillscan.io.scan import Scan
    from stillscan.io.writing import write_scan

    slices, *sides = SHAPES["hrpqct"][size]
    site = {"small": "diaphyseal_radius", "usual": "distal_radius", "large": "distal_tibia"}[size]
    phantom = draw_phantom(site, seed=SEED, slices=min(slices, 12), size=tuple(sides))
    still = Scan.from_array(phantom.hu.short().numpy(), phantom.spacing_mm)
    with tempfile.TemporaryDirectory() as scratch:
        source = write_scan(still, Path(scratch) / "still.nii")
        (outcome,) = hrpqct.simulate(source, scratch, motion="step", shift_mm=0.6, seed=SEED)
        moved = read_bone(outcome.folder / "simulated.nii")
    for name, scan in (("still/still", still), ("moved", moved)):
        voxels = np.pad(scan.voxels, [(0, slices - len(scan.voxels)), (0, 0), (0, 0)], mode="reflect")
        write_scan(replace(scan, voxels=voxels), folder / f"{name}.nii.gz")
    (folder / "visits.csv").write_text("image,subject,visit\nstill/still.nii.gz,s,0\nmoved.nii.gz,s,1\n")


def make_series(size, path):
    """The large series is the usual one resampled, with fresh noise. Its ``simulations`` are ten usual ones."""
    import numpy as np
    import torch

    from stillscan import ctp
    from stillscan.io.reading import read_series
    from stillscan.io.scan import Scan
    from stillscan.io.writing import write_scan

    drawn = "usual" if size == "large" else size
    frames, slices, side, _ = SHAPES["ctp"][drawn]
    simulations = path.parents[1] / f"ctp-{drawn}" / "simulations"
    if not simulations.exists():
        ctp.simulate(None, simulations, seed=SEED, frames=frames, slices=slices, size=side)
    (source,) = simulations.glob("*/simulated.nii.gz")
    if path.name == "simulations":
        for copy in range(10 if size == "large" else 0):
            shutil.copytree(source.parent, path / f"copy{copy}", copy_function=os.link)
        return
    scan = read_series(source)
    if size == "large":
        count, *shape = SHAPES["ctp"][size]
        voxels = np.empty((count, *shape), np.int16)
        for frame, index in zip(voxels, np.linspace(0, frames - 1, count).round().astype(int), strict=True):
            finer = torch.nn.functional.interpolate(
                torch.tensor(scan.voxels[None, None, index]).float(), shape, mode="trilinear"
            )
            frame[:] = (finer + 25 * torch.randn_like(finer))[0, 0].numpy()
        spacing_mm = tuple(np.multiply(scan.spacing_mm, scan.voxels.shape[1:]) / shape)
        scan = Scan.from_array(voxels, spacing_mm, times_s=tuple(np.linspace(0, scan.times_s[-1], count)))
    write_scan(scan, path)


def make_input(group, size, folder, name):
    if group == "hrpqct":
        make_bone(size, Path(folder))
    else:
        make_series(size, Path(folder) / name)


def training_step(group, out, settings):
    from ignite.engine import Events

    from stillscan.bundle import build, parse_config

    trainer, ends = build(parse_config(BUNDLES[group], "train", output_dir=out, **settings), "train#trainer"), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: ends.append(time.perf_counter()))
    trainer.run()
    return statistics.median(b - a for a, b in pairwise(ends)), f"one step with a batch of {settings['batch_size']}"


def call(group, name, source, out, settings):
    settings = json.loads(settings)
    if name == "train":
        return training_step(group, out, settings)
    if name not in ("read", "write"):
        if name in ("correct", "compare", "evaluate"):
            importlib.import_module("monai")  # start-up
        job = getattr(importlib.import_module(f"stillscan.{group}"), name)
        return timed(lambda: job(source or None, out=out, **settings)), ""
    from stillscan.io.formats import codec
    from stillscan.io.reading import read_bone, read_series
    from stillscan.io.writing import write_scan

    read, kind = (read_bone, "NIfTI") if group == "hrpqct" else (read_series, "DICOM")
    codec("nii.gz" if kind == "NIfTI" else "dicom")  # start-up, which the peer's time leaves out too
    if name == "read":
        return timed(lambda: read(source)), kind
    scan = read(source)
    return timed(lambda: write_scan(scan, Path(out) / ("a.nii.gz" if kind == "NIfTI" else "a.dicom"))), kind


def monai_reader(source):
    from monai.transforms import LoadImage

    reader = "PydicomReader" if Path(source).is_dir() else "NibabelReader"
    return timed(lambda: LoadImage(reader, dtype=None)(source)), f"MONAI's {reader}"


def astra_sirt(source):
    import astra
    import numpy as np

    from stillscan.io.reading import read_bone

    voxels = read_bone(source).voxels
    angles = np.linspace(0, np.pi, 900, endpoint=False)
    rays = astra.create_proj_geom("parallel", 1.0, round(1.42 * max(voxels.shape[1:])), angles)
    scanner = astra.OpTomo(astra.create_projector("linear", rays, astra.create_vol_geom(*voxels.shape[1:])))
    iteration = timed(lambda: scanner.BP(scanner.FP(voxels[0].astype(np.float32))))
    return iteration * 500 * len(voxels), "ASTRA's SIRT on the CPU: one projection and back, times 500 and the slices"


def paper_generator(source):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from stillscan.hrpqct.eswgan.generator import Generator
    from stillscan.io.reading import read_bone

    tiles, generator, tile = read_bone(source).voxels.size / 256**2, Generator().eval(), torch.rand(1, 1, 256, 256)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        seconds = min(timed(lambda: generator(tile)) for _ in range(2))
    return seconds * tiles, "the paper's generator with plain attention: one tile of 256², times the tiles"


def ormir(source, python):
    from bone_measures import compare

    from stillscan.io.reading import read_bone

    figures = compare(read_bone(source), Path(python))
    seconds = sum(theirs for name, (_, theirs) in figures.items() if name.endswith("CPU s"))
    return seconds, "ormir-xct, in CPU seconds; the whole process also runs stillscan"


if __name__ == "__main__":
    if answer := globals()[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps({"job_s": answer[0], "note": answer[1]}))
