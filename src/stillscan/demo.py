"""One built-in case of each kind, simulated, corrected and scored against its truth."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from scipy import ndimage

from stillscan import ctp, hrpqct
from stillscan.hrpqct.image_quality import image_quality
from stillscan.hrpqct.morphometry.segmentation import SIGMA_VOXELS
from stillscan.hrpqct.simulator.files import draw_limb
from stillscan.io.reading import read_bone, read_labels, read_series


def bone_demo(out: Path, device: str) -> str:
    """A distal radius that twitched."""
    site, seed, slices = "distal_radius", 1, 24
    case: dict[str, Any] = {"site": site, "seed": seed, "slices": slices}
    (moved,) = hrpqct.simulate(
        None, out / "bone/simulated", motion="twitch", shift_mm=0.8, angle_deg=2.0, device=device, **case
    )
    (corrected,) = hrpqct.correct(moved.folder / "simulated.nii.gz", out / "bone", device=device)
    files = moved.folder / "simulated.nii.gz", corrected.folder / "corrected.nii.gz", moved.result["input"]
    volumes = draw_limb(site, seed, slices).hu.numpy(), *(read_bone(Path(file)).hu() for file in files)
    truth, *scans = (torch.from_numpy(ndimage.gaussian_filter(hu + 1000, SIGMA_VOXELS)) for hu in volumes)
    before, after, still = (image_quality(scan, truth, 4000) for scan in scans)
    return (
        "HR-pQCT, a simulated twitch of a distal radius, against the noise-free bone after the standard smoothing\n"
        f"  PSNR   {before['psnr_db']:.1f} -> {after['psnr_db']:.1f} dB (a motion-free scan: {still['psnr_db']:.1f})\n"
        f"  SSIM   {before['ssim']:.3f} -> {after['ssim']:.3f}\n"
        f"  report: {corrected.folder / 'report.html'}"
    )


def perfusion_demo(out: Path, device: str) -> str:
    """A heart that breathed."""
    (moved,) = ctp.simulate(None, out / "perfusion/simulated", motion="breathing", size=160, slices=12, device=device)
    (corrected,) = ctp.correct(moved.folder / "simulated.nii.gz", out / "perfusion", device=device)
    still = read_series(moved.folder / "truth/still.nii.gz")
    wall = read_labels(moved.folder / "truth/myocardium.nii.gz", still) > 0
    wall &= np.asarray(nibabel.load(corrected.folder / "valid.nii.gz").dataobj).T.all(0)  # type: ignore[attr-defined]
    files = moved.folder / "simulated.nii.gz", corrected.folder / "corrected.nii.gz"
    before, after = ((read_series(file).hu() - still.hu())[:, wall].std() for file in files)
    return (
        "CT perfusion, simulated breathing\n"
        f"  RMS error of the wall's curves, noise included   {before:.1f} -> {after:.1f} HU\n"
        f"  report: {corrected.folder / 'report.html'}"
    )
