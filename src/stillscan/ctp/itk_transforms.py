"""Fields as ITK transforms: LPS, in mm, from a point of the corrected frame to its place in the input frame."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from stillscan.ctp.fields import Field
from stillscan.io.scan import FLIP_XY


def lps_from_grid(affine: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The matrix and offset that take a place on a scan's grid, (z, y, x) in mm, to (x, y, z) in LPS."""
    lps = FLIP_XY @ affine
    return (lps[:3, :3] / np.linalg.norm(lps[:3, :3], axis=0))[:, ::-1].copy(), lps[:3, 3]


def write_transforms(field: Field, affine: NDArray[np.float64], folder: Path) -> None:
    """Writes ``frame_000.h5`` and so on: displacement field transforms on the field's own nodes."""
    import SimpleITK as sitk

    directions, offset = lps_from_grid(affine)
    folder.mkdir()
    for frame, shift_mm in enumerate(field.shift_mm.cpu()):
        vectors = shift_mm.movedim(0, -1).double() @ torch.from_numpy(directions.T)
        image = sitk.GetImageFromArray(vectors.numpy(), isVector=True)
        image.SetSpacing(field.grid.spacing_mm[::-1])
        image.SetOrigin((directions @ field.grid.origin_mm + offset).tolist())
        image.SetDirection(directions[:, ::-1].ravel().tolist())
        sitk.WriteTransform(sitk.DisplacementFieldTransform(image), str(folder / f"frame_{frame:03d}.h5"))
