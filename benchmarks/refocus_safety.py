"""Can the verdict be trusted? Corrects random simulated limbs with default settings, and compares it with the truth.

python benchmarks/refocus_safety.py still|moving [--cases FIRST STOP]

Limbs are phantoms of five sites that were not trained on, 20 slices of 82 µm each, with noise that stays with the
scanner. Five cases in a row share a phantom. Still ones have parallel plates, rings, metal, a cast or rods. Moving ones
have any kind of motion from 0.05 mm and 0.1° to 2.5 mm and 5°, some with tilt, pronation or those extras. The shortfall
is that of the worse bone's PSNR from a still scan's with the same noise, after a Gaussian of 0.8 voxels and a rigid
fit. A second bone that the image's edge cuts is not scored.
"""

import argparse
import functools
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.hrpqct.phantom import ANATOMY, draw_phantom
from stillscan.hrpqct.simulator.limb import EXTRAS, build_limb
from stillscan.hrpqct.simulator.protocols import ScannerProtocol
from stillscan.io.scan import Scan

KEPT, SCORED, VOXEL_MM = np.s_[3:-3], np.s_[6:-6], 0.082
SITE_SHARES = (0.35, 0.1, 0.15, 0.05, 0.35)


@functools.lru_cache(1)
def phantom(number):
    site = str(np.random.default_rng([2027, number]).choice(list(ANATOMY), p=SITE_SHARES))
    return site, draw_phantom(site, seed=1000 + number, slices=26, voxel_mm=VOXEL_MM, margin_mm=5.0)


def draw_case(case, moving):
    rng, (site, subject) = np.random.default_rng([2028, case]), phantom(case // 5)
    extras = [name for name in EXTRAS if rng.random() < (0.08 if moving else 0.2)]
    limb = build_limb(subject, rng, extras if moving else {*extras, EXTRAS[case % len(EXTRAS)]})
    if not moving:
        return site, "+".join(sorted({*extras, EXTRAS[case % len(EXTRAS)]})), limb, limb.hu + limb.noise_hu
    kind, tilt_deg = str(rng.choice(ScannerProtocol.motions[1:-1])), (0.05, 0.8) if rng.random() < 0.3 else 0.0
    path = ScannerProtocol(motion=kind, shift_mm=(0.05, 2.5), angle_deg=(0.1, 5.0), tilt_deg=tilt_deg).draw(rng)
    paths = [replace(path, geometry=replace(path.geometry, cone_rad=rng.uniform(-0.02, 0.02)))]
    if site == "distal_radius" and rng.random() < 0.4:
        paths, extras = [limb.pronated(paths[0], rng, rng.uniform(0.5, 2.5)), paths[0]], [*extras, "pronation"]
    return site, "+".join([kind, *extras]), limb, limb.scan(paths)


def stored(hu):
    """In 16 bits, which the brightest metal saturates, in a rescan too."""
    return hu[KEPT].round().clamp(max=32767).short().numpy()


def squared_error(scan, truth, bone):
    """After the rigid pose that fits best, by Gauss-Newton steps on a sample of the bone's voxels."""
    voxels = np.argwhere(bone)
    voxels = np.random.default_rng(0).choice(voxels, min(len(voxels), 20_000), replace=False)
    wanted, arms, pose = truth[tuple(voxels.T)], voxels - voxels.mean(0), np.zeros(6)
    slopes = np.stack([slope[tuple(voxels.T)] for slope in np.gradient(truth)], 1)
    solve, spline = np.linalg.pinv(np.c_[slopes, np.cross(arms, slopes)]), ndimage.spline_filter(scan, mode="nearest")
    errors = []
    while len(errors) < 2 or (errors[-1] < 0.999 * errors[-2] and len(errors) < 40):
        places = voxels + pose[:3] + np.cross(pose[3:], arms)
        error = ndimage.map_coordinates(spline, places.T, prefilter=False, mode="nearest") - wanted
        pose -= solve @ error
        errors.append(np.mean(error**2))
    return min(errors)


def shortfalls_db(limb, *scans):
    rescan = stored(limb.hu + limb.noise_hu)
    truth, *scans = (ndimage.gaussian_filter(np.float32(v), 0.8) for v in (limb.hu[KEPT], rescan, *scans))
    errors = []
    for bone in limb.bones:
        scored = np.zeros(truth.shape, bool)
        scored[SCORED] = bone[KEPT][SCORED]
        cut = scored[:, [0, -1]].any() or scored[:, :, [0, -1]].any()
        if scored.any(0).sum() * VOXEL_MM**2 > 20 and not (cut and errors):
            errors.append([squared_error(scan, truth, scored) for scan in scans])
    return 10 * np.log10(np.array(errors)[:, 1:] / np.array(errors)[:, :1]).max(0)


@torch.no_grad()
def main(moving, cases):
    inferer, rows = build(parse_config(HRPQCT), "inferer"), []
    print("case,site,with,advice,unchanged,significance,estimated_before_db,before_db,estimated_after_db,after_db")
    for case in cases:
        site, kind, limb, scan = draw_case(case, moving)
        scan = stored(scan)
        corrected = inferer(Scan.from_array(scan, limb.spacing_mm).to_tensor(), None)
        result, voxels = corrected.meta["findings"], Scan.from_tensor(corrected).voxels
        unchanged = np.array_equal(voxels, scan)
        before_db, after_db = shortfalls_db(limb, scan, voxels) if moving or not unchanged else (0.0, 0.0)
        rows.append((result["advice"] == "rescan", unchanged, before_db, after_db))
        figures = (
            result["stacks"][0]["significance"],
            result["error_db"],
            round(before_db, 2),
            result["remaining_error_db"],
            round(after_db, 2),
        )
        print(case, site, kind, result["advice"], unchanged, *figures, sep=",", flush=True)
    rescan, unchanged, before_db, after_db = map(np.array, zip(*rows, strict=True))
    print(f"# unchanged: {unchanged.sum()} of {len(rows)}; worse by over 0.1 dB: {(after_db > before_db + 0.1).sum()}")
    print(f"# passed: {(~rescan).sum()}, of which within 2 dB: {(~rescan & (after_db <= 2)).sum()}")
    print(f"# within 1 dB: {(after_db <= 1).sum()}, of which sent for a rescan: {(rescan & (after_db <= 1)).sum()}")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("kind", choices=("still", "moving"))
    options.add_argument("--cases", type=int, nargs=2, default=(400, 500), metavar=("FIRST", "STOP"))
    arguments = options.parse_args()
    main(arguments.kind == "moving", range(*arguments.cases))
