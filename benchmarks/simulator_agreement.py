"""How closely the fourier engine agrees with ASTRA's SIRT and FBP, and how long each takes.

python benchmarks/simulator_agreement.py SCAN...     motion-free scans; a phantom of each site without any
python benchmarks/simulator_agreement.py --speed     a stack at the paper's size; ASTRA only on a GPU
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from stillscan.hrpqct.phantom import SITES, draw_phantom
from stillscan.hrpqct.simulator.protocols import PaperProtocol, ScannerProtocol
from stillscan.hrpqct.simulator.rescan import rescan, resized
from stillscan.hrpqct.trajectory import KINDS
from stillscan.io.reading import read_bone

SIZE = 256
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def in_air(hu, spacing_mm):
    """The middle slices as attenuation at 256², within a disc that can turn without leaving the grid."""
    slab = hu[max(0, len(hu) // 2 - 4) :][:9]
    factor = SIZE / max(slab.shape[1:])
    small = resized(slab + 1000, [2 * round(size * factor / 2) for size in slab.shape[1:]]).clamp_min(0)
    top, left = ((SIZE - size) // 2 for size in small.shape[1:])
    disc = np.clip((0.48 * SIZE - np.hypot(*(np.indices((SIZE, SIZE)) - (SIZE - 1) / 2))) / 2, 0, 1)
    volume = torch.nn.functional.pad(small, (left, left, top, top)) * torch.from_numpy(disc).float()
    return volume.to(DEVICE), (spacing_mm[0], spacing_mm[2] / factor, spacing_mm[2] / factor)


def motions(rng):
    for reconstruction in ("sirt", "fbp"):
        for angle_deg in (-9.0, -3.0, 1.5):
            settings = {"views": 450, "iterations": 125, "matrix": SIZE, "pixel_mm": None}
            protocol = PaperProtocol(reconstruction=reconstruction, angle_deg=angle_deg, **settings)
            yield f"paper {reconstruction} {angle_deg:g}°", protocol, protocol.draw(rng)
    for kind in KINDS:
        protocol = ScannerProtocol(motion=kind, views=450, reconstruction="fbp", shift_mm=0.6, angle_deg=3.0)
        yield f"scanner fbp {kind}", protocol, protocol.draw(rng)


def agreement(paths):
    scans = [(path.name, torch.from_numpy((scan := read_bone(path)).hu()), scan.spacing_mm) for path in paths]
    phantoms = ((site, draw_phantom(site, slices=9)) for site in SITES)
    print("scan,motion,fourier_db,unmoved_db")
    rng = np.random.default_rng(0)
    for name, hu, spacing_mm in scans or [(site, phantom.hu, phantom.spacing_mm) for site, phantom in phantoms]:
        volume, spacing_mm = in_air(hu, spacing_mm)
        middle = range(len(volume) // 2, len(volume) // 2 + 1)
        still = volume[middle.start].cpu().numpy()
        bone = ndimage.binary_fill_holes(ndimage.binary_dilation(still > 1830, iterations=4))
        for motion, protocol, path in motions(rng):
            fourier, astra = (
                rescan(volume, spacing_mm, path, protocol, engine=engine, wanted=middle)[0].cpu().numpy()
                for engine in ("fourier", "astra")
            )
            figures = (20 * np.log10(astra.max() / np.sqrt(np.mean((x - astra)[bone] ** 2))) for x in (fourier, still))
            print(name, motion, *(f"{figure:.1f}" for figure in figures), sep=",", flush=True)


def plain_sirt_seconds(image, protocol):
    import astra

    geometry = astra.create_proj_geom("parallel", 1.0, 1456, np.linspace(0, 2 * np.pi, protocol.views, endpoint=False))
    scanner = astra.OpTomo(astra.create_projector("cuda", geometry, astra.create_vol_geom(*image.shape)))
    sinogram, started = scanner.FP(image), time.perf_counter()
    scanner.reconstruct("SIRT_CUDA", sinogram, protocol.iterations)
    return time.perf_counter() - started


def speed(slices):
    protocol = PaperProtocol()
    spacing_mm, path = (protocol.pixel_mm,) * 3, protocol.draw(np.random.default_rng(0))
    hu = draw_phantom("distal_tibia", slices=slices, voxel_mm=spacing_mm[0], size=(1024, 1024), device=DEVICE).hu
    for engine in ("fourier", "astra") if DEVICE == "cuda" else ("fourier",):
        for _ in range(2):  # the first call makes plans and filters
            started = time.perf_counter()
            rescan(hu, spacing_mm, path, protocol, engine=engine).sum().item()
            seconds = time.perf_counter() - started
        print(f"{engine} on {DEVICE}: {seconds / slices:.5f} s a slice")
    if DEVICE == "cuda":
        print(f"ASTRA's SIRT_CUDA: {plain_sirt_seconds(hu[0].cpu().numpy() + 1000, protocol):.3f} s a slice")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scans", nargs="*", type=Path)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--slices", type=int, default=4)
    arguments = parser.parse_args()
    speed(arguments.slices) if arguments.speed else agreement(arguments.scans)
