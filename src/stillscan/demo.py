"""One built-in case of each kind, simulated, corrected and scored against its truth."""

from __future__ import annotations

from pathlib import Path

import nibabel
import numpy as np
import torch

from stillscan import ctp, hrpqct
from stillscan.hrpqct.evaluation.image_quality import image_quality
from stillscan.io.reading import read_bone, read_labels, read_series


def bone_demo(out: Path, device: str) -> str:
    """A distal radius that twitched."""
    case = {"site": "distal_radius", "seed": 1, "slices": 24}
    (moved,) = hrpqct.simulate(
        None, out / "bone/simulated", motion="twitch", shift_mm=0.8, angle_deg=2.0, device=device, **case
    )
    (corrected,) = hrpqct.correct(moved.folder / "simulated.nii.gz", out / "bone", device=device)
    files = moved.result["input"], moved.folder / "simulated.nii.gz", corrected.folder / "corrected.nii.gz"
    still, *scans = (torch.from_numpy(read_bone(Path(file)).hu()) + 1000 for file in files)
    before, after = (image_quality(scan, still, 4000) for scan in scans)
    return (
        "HR-pQCT, a simulated twitch of a distal radius\n"
        f"  PSNR against the still scan   {before['psnr_db']:.1f} -> {after['psnr_db']:.1f} dB\n"
        f"  SSIM                          {before['ssim']:.3f} -> {after['ssim']:.3f}\n"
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
