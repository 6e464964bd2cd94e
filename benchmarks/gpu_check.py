"""Compares each path's CUDA result with the CPU's on a small input, and times it on a usual one.

python benchmarks/gpu_check.py [DEVICE] [--small] [--paths NAME...]

Times run from a scan in the host's memory to the result there. "First" includes the plans that a cohort makes once.
A path that fails does not stop the others. `cpu --small` tries the script itself without a GPU.
"""

import argparse
import sys
import tempfile
import time
import traceback
from functools import cache, partial

import numpy as np
import torch

from stillscan.bundle import CTP, HRPQCT, build, parse_config
from stillscan.ctp.grid import Grid
from stillscan.ctp.kinetics.analysis import Analysis
from stillscan.ctp.kinetics.choices import Choices
from stillscan.ctp.simulation.study import acquire, phantom_for
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.simulator.limb import build_limb
from stillscan.hrpqct.simulator.protocols import PaperProtocol, ScannerProtocol
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.io.scan import Scan

PROTOCOL = ScannerProtocol(motion="twitch", shift_mm=0.8, angle_deg=2.0, tilt_deg=0.3)
BONES, SERIES = ((10, 250), (168, 500)), ((12, 12, 96), (40, 56, 512))
LARGEST_SHARE = 0.1
"""Of a path's change to its input, by which CUDA may differ from the CPU."""


def stored(hu, spacing_mm, **header):
    return Scan.from_array(hu.round().clamp(max=32767).short().cpu().numpy(), spacing_mm, **header)


@cache
def bone(kind, usual):
    """A forearm that moves as ``kind`` says: ``still``, ``rigid``, ``apart`` (with a wire), or as in the ``paper``."""
    (slices, size), rng = BONES[usual], np.random.default_rng(0)
    shape = {"slices": slices, "size": (size, size), "voxel_mm": 30.35 / size}
    limb = build_limb(draw_phantom("distal_radius", seed=7, device=DEVICE, **shape), rng, ["wire"] * (kind == "apart"))
    protocol = PaperProtocol(angle_deg=-5.0) if kind == "paper" else PROTOCOL
    path = protocol.draw(rng)
    paths = [limb.pronated(path, rng, 1.5), path] if kind == "apart" else [path]
    return stored(limb.hu + limb.noise_hu if kind == "still" else limb.scan(paths, protocol), limb.spacing_mm)


@cache
def series(motion, usual):
    frames, slices, size = SERIES[usual]
    grid, times_s = Grid((slices, size, size), (80 / slices, 200 / size, 200 / size)), np.linspace(0, 35, frames)
    subject, rng = phantom_for(7, grid, device=DEVICE), np.random.default_rng(0)
    study = acquire(subject, times_s.tolist(), rng, slices=slices, thickness_mm=80 / slices, motion=motion, noise_hu=25)
    return stored(study.series_hu, grid.spacing_mm, times_s=tuple(times_s))


def pipeline(bundle, method, device):
    parser = parse_config(bundle, method=method, device=device)
    inferer, network = build(parser, "inferer"), build(parser, "network")
    return lambda scan: Scan.from_tensor(inferer(scan.to_tensor(), network)).voxels - scan.voxels.astype(np.float32)


def simulator(device):
    path = PROTOCOL.draw(np.random.default_rng(0))

    def change(scan):
        still = torch.from_numpy(scan.hu()).to(device)
        return (rescan(still, scan.spacing_mm, path, PROTOCOL) - still).cpu().numpy()

    return change


def maps(device):
    def flow(scan):
        return Analysis.of(scan, Choices.of({}), torch.device(device)).result.maps["flow"].nan_to_num().cpu().numpy()

    return flow


def training(bundle, config):
    """Two steps must end, with finite weights."""
    with tempfile.TemporaryDirectory() as out:
        parser = parse_config(bundle, config, output_dir=out, epochs=1, epoch_length=2)
        parser["train#trainer#device"] = DEVICE
        (trainer := build(parser, "train#trainer")).run()
    if not all(weight.isfinite().all() for weight in trainer.network.parameters()):
        raise ArithmeticError("the weights are not finite")
    return 0.0, "| | | |"


def seconds(work, scan):
    started = time.perf_counter()
    work(scan)
    return time.perf_counter() - started


def compared(make, draw):
    work, small, usual = make(DEVICE), draw(False), draw(not arguments.small)
    expected = make("cpu")(small)
    share, size = (work(small) - expected).std() / expected.std(), " × ".join(map(str, usual.voxels.shape))
    return share, f"{share:.2%} | {size} | {seconds(work, usual):.2f} | {seconds(work, usual):.2f} |"


def correction(bundle, method, kind):
    return partial(compared, partial(pipeline, bundle, method), partial(bone if bundle == HRPQCT else series, kind))


PATHS = {
    "refocus": correction(HRPQCT, "refocus", "rigid"),
    "volumetric": correction(CTP, "volumetric", "breathing"),
    "refocus-apart": correction(HRPQCT, "refocus", "apart"),
    "volumetric-clinic": correction(CTP, "volumetric", "clinic"),
    "maps": partial(compared, maps, partial(series, "none")),
    "eswgan": correction(HRPQCT, "eswgan", "rigid"),
    "unmix": correction(HRPQCT, "unmix", "paper"),
    "slicewise": correction(CTP, "slicewise", "breathing"),
    "slicewise-fit": correction(CTP, "slicewise-fit", "breathing"),
    "fourier-engine": partial(compared, simulator, partial(bone, "still")),
    "train-prior": partial(training, HRPQCT, "train_refocus"),
    "train-eswgan": partial(training, HRPQCT, "train"),
    "train-slicewise": partial(training, CTP, "train"),
}


def main():
    if DEVICE == "cuda" and not torch.cuda.is_available():
        sys.exit("gpu_check: there is no CUDA device")
    print(
        "| Path | CUDA minus CPU, as a share of the change (RMS) | Input | First, s | Later, s |\n" + "|---" * 5 + "|"
    )
    failed = []
    for name in arguments.paths:
        try:
            share, cells = PATHS[name]()
        except Exception:
            traceback.print_exc()
            share, cells = np.inf, "failed | | | |"
        print(f"| {name} | {cells}", flush=True)
        failed += [] if share < LARGEST_SHARE else [name]
    if failed:
        sys.exit(f"gpu_check: these failed, or differ from the CPU by a tenth of their change: {', '.join(failed)}")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("device", nargs="?", default="cuda")
    options.add_argument("--small", action="store_true", help="time the small inputs")
    options.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS), metavar="NAME")
    arguments = options.parse_args()
    DEVICE = arguments.device
    main()
