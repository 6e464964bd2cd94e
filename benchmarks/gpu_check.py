"""Compares each CUDA result with the CPU's on a small input, and times it on a usual one.

Times run from a scan in the host's memory to the result there. "First" includes the plans that a cohort makes once.
"""

import sys
import time
from functools import partial

import numpy as np
import torch

from stillscan.bundle import CTP, HRPQCT, build, parse_config
from stillscan.ctp.grid import Grid
from stillscan.ctp.simulation.study import acquire, phantom_for
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.simulator.protocols import ScannerProtocol
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.io.scan import Scan

PROTOCOL = ScannerProtocol(motion="twitch", shift_mm=0.8, angle_deg=2.0)
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"


def simulator(device):
    path = PROTOCOL.draw(np.random.default_rng(0))
    return lambda scan: rescan(torch.from_numpy(scan.hu()).to(device), scan.spacing_mm, path, PROTOCOL).cpu().numpy()


def pipeline(bundle, method, device):
    parser = parse_config(bundle, method=method, device=device)
    inferer, network = build(parser, "inferer"), build(parser, "network")
    return lambda scan: Scan.from_tensor(inferer(scan.to_tensor(), network)).voxels


def bone(slices, size):
    phantom = draw_phantom(
        "distal_radius", seed=7, slices=slices, size=(size, size), voxel_mm=30.35 / size, device=DEVICE
    )
    moved = simulator(DEVICE)(Scan.from_array(phantom.hu.cpu().numpy(), phantom.spacing_mm))
    return Scan.from_array(moved.round().astype(np.int16), phantom.spacing_mm)


def series(frames, slices, size):
    grid, times_s = (
        Grid((slices, size, size), (80 / slices, 200 / size, 200 / size)),
        np.linspace(0, 35, frames).tolist(),
    )
    subject, rng = phantom_for(7, grid, device=DEVICE), np.random.default_rng(0)
    study = acquire(subject, times_s, rng, slices=slices, thickness_mm=80 / slices, motion="breathing", noise_hu=25.0)
    return Scan.from_array(study.series_hu.round().short().cpu().numpy(), grid.spacing_mm, times_s=tuple(times_s))


def seconds(work, scan):
    started = time.perf_counter()
    work(scan)
    return time.perf_counter() - started


def main():
    if DEVICE == "cuda" and not torch.cuda.is_available():
        sys.exit("gpu_check: there is no CUDA device")
    bones, studies = (bone(8, 250), bone(168, 500)), (series(12, 10, 64), series(40, 56, 512))
    checks = {
        "refocus": (partial(pipeline, HRPQCT, "refocus"), bones),
        "volumetric": (partial(pipeline, CTP, "volumetric"), studies),
        "fourier engine": (simulator, bones),
        "eswgan": (partial(pipeline, HRPQCT, "eswgan"), bones),
        "slicewise": (partial(pipeline, CTP, "slicewise"), studies),
    }
    print(
        "| Path | CUDA minus CPU, as a share of the change (RMS) | Input | First, s | Later, s |\n|---|---|---|---|---|"
    )
    worst = 0.0
    for name, (make, (small, usual)) in checks.items():
        work = make(DEVICE)
        expected = make("cpu")(small).astype(float)
        share = (work(small) - expected).std() / (expected - small.voxels).std()
        worst, size = max(worst, share), " × ".join(map(str, usual.voxels.shape))
        print(
            f"| {name} | {share:.2%} | {size} | {seconds(work, usual):.2f} | {seconds(work, usual):.2f} |", flush=True
        )
    if not worst < 0.1:
        sys.exit("gpu_check: a CUDA result differs from the CPU's by a tenth of the change or more")


if __name__ == "__main__":
    main()
