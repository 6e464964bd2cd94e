"""Does default correction ever make a scan worse? Prints one CSV row for each random simulated case.

Cases are phantoms of five sites that were not trained on, 20 slices of 82 µm each, with any kind of motion from 0.05 mm
and 0.1° to 2 mm and 5°. Every tenth is still. PSNR is taken in the bone, after a Gaussian of 0.8 voxels, unaligned.
"""

import argparse

import numpy as np
import torch
from scipy import ndimage

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.hrpqct.phantom import ANATOMY, draw_phantom
from stillscan.hrpqct.simulator.protocols import ScannerProtocol
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.io.scan import Scan

SPARE = 4


def psnr_db(scan, still, bone):
    error, truth = (ndimage.gaussian_filter(v.astype(np.float32), 0.8)[6:-6][bone[6:-6]] for v in (scan - still, still))
    return 20 * np.log10(np.ptp(np.percentile(truth, [0.1, 99.9])) / max(np.sqrt(np.mean(error**2)), 1))


@torch.no_grad()
def main(cases):
    parser = parse_config(HRPQCT)
    inferer, network, device = (build(parser, name) for name in ("inferer", "network", "torch_device"))
    print("case,site,motion,status,score,psnr_before_db,psnr_after_db")
    for case in cases:
        rng = np.random.default_rng([2027, case])
        site = str(rng.choice(list(ANATOMY)))
        kind = str(rng.choice(ScannerProtocol.motions[1:-1])) if case % 10 else "none"
        protocol = ScannerProtocol(motion=kind, shift_mm=(0.05, 2.0), angle_deg=(0.1, 5.0))
        phantom, kept = (
            draw_phantom(site, seed=1000 + case, slices=20 + 2 * SPARE, voxel_mm=0.082, device=device),
            slice(SPARE, -SPARE),
        )
        moved = (
            rescan(phantom.hu - phantom.noise_hu, phantom.spacing_mm, protocol.draw(rng), protocol) + phantom.noise_hu
        )
        still, moved = (volume[kept].round().short().cpu().numpy() for volume in (phantom.hu, moved))
        corrected = inferer(Scan.from_array(moved, phantom.spacing_mm).to_tensor(), network)
        bone, findings = phantom.periosteal[kept].cpu().numpy(), corrected.meta["findings"]
        if not bone[6:-6].any():  # a joint's main bone may end short of these slices
            bone = still > 800
        figures = (f"{psnr_db(scan, still, bone):.2f}" for scan in (moved, Scan.from_tensor(corrected).voxels))
        print(case, site, kind, findings["status"], findings["motion_score"], *figures, sep=",", flush=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--cases", type=int, nargs=3, default=(0, 100, 1), metavar=("FIRST", "STOP", "STEP"))
    main(range(*options.parse_args().cases))
