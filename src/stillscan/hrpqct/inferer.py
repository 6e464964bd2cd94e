"""The bone bundle's inferer: runs the chosen method on each stack of a scan and gathers the findings."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import str2bool
from torch import nn
from tqdm import tqdm

from stillscan.errors import InputError
from stillscan.hrpqct.geometry import require_square_pixels
from stillscan.hrpqct.joins.alignment import align_stacks
from stillscan.hrpqct.methods import Eswgan, Method, Unmix
from stillscan.hrpqct.refocus.method import Refocus
from stillscan.hrpqct.report.methods import changes_made
from stillscan.hrpqct.stacks import GivenJoins, joins_from, split_stacks
from stillscan.hrpqct.verdict import findings
from stillscan.io.paging import assemble, each_plane, release_pages
from stillscan.io.scan import Scan
from stillscan.reporting.methods import without_citations

METHODS = ("refocus", "eswgan", "both", "unmix")

BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"

PIXEL_MM = (0.02, 0.3)
"""Pixel sizes that can be HR-pQCT. Outside them the header is wrong, or the scan is of another kind."""


def _check_geometry(scan: Scan) -> None:
    column_mm = scan.spacing_mm[2]
    if scan.voxels.ndim != 3:
        raise InputError("this is a series of volumes, and a bone scan is one volume")
    if not PIXEL_MM[0] <= column_mm <= PIXEL_MM[1]:
        raise InputError(
            f"its pixels measure {column_mm:.4g} mm, and HR-pQCT's lie between {PIXEL_MM[0]} and {PIXEL_MM[1]} mm: "
            "is the voxel size in the header right?"
        )
    require_square_pixels(scan.spacing_mm)


class BoneInferer(Inferer):
    """``inferer(image, generator)`` returns the corrected scan in its stored type, with ``meta["findings"]``.

    Args:
        method: ``refocus``; ``eswgan``, the paper's generator; ``both`` in that order; or ``unmix``, for scans made by
            the paper's 360° simulation. A stack without motion is left as it is, except by ``unmix`` and by a generator
            for the paper's protocol (``blur`` or ``resize``), which also take away that simulation's blur.
        check: only score the motion.
        joins: the first slice of each later stack, or ``none``. By default they are found in the image.
        align: whether a shift between stacks is undone. It is reported in any case.
        resize, blur: see ``eswgan.restore.restore``.
    """

    def __init__(
        self,
        *,
        refocus: Refocus,
        method: str = "refocus",
        check: bool | str = False,
        joins: GivenJoins = None,
        align: bool | str = True,
        resize: int | None = None,
        blur: bool | str = False,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
        self.refocus, self.method, self.check = refocus, method, str2bool(check)
        self.resize, self.blur, self.joins, self.align = resize, str2bool(blur), joins_from(joins), str2bool(align)

    def _chosen(self, generator: nn.Module) -> Method:
        eswgan = partial(Eswgan, self.refocus, generator, self.resize, self.blur)
        methods = self.refocus, eswgan(after_refocus=False), eswgan(after_refocus=True), Unmix(self.refocus)
        return methods[METHODS.index(self.method)]

    def __call__(self, inputs: MetaTensor, network: nn.Module, *args: Any, **kwargs: Any) -> MetaTensor:  # type: ignore[override]
        scan = Scan.from_tensor(inputs)
        _check_geometry(scan)
        parts, verdicts, voxels = split_stacks(scan, self.joins), [], scan.voxels
        title = "checking" if self.check else self.method
        with tqdm(total=len(voxels), desc=title, bar_format=BAR, leave=False, disable=None) as bar:

            def run(part: slice, out: np.ndarray | None = None) -> None:
                def progress(share: float) -> None:
                    bar.update(min(share * len(stack), part.stop - bar.n))

                stack = torch.from_numpy(scan.voxels[part])
                if out is None:
                    verdicts.append(self.refocus(stack, None, scan.spacing_mm, progress=progress))
                else:
                    for plane, given in zip(out, each_plane(scan.voxels[part]), strict=True):
                        plane[:] = given
                    method = self._chosen(network)
                    verdicts.append(method(stack, torch.from_numpy(out), scan.spacing_mm, progress=progress))
                progress(1.0)
                release_pages()

            if self.check:
                for part in parts:
                    run(part)
            else:
                voxels = assemble(voxels.shape, voxels.dtype, run, parts)
        voxels, joins = align_stacks(voxels, parts, scan.spacing_mm, undo=self.align and not self.check)
        corrected = replace(scan, voxels=voxels).to_tensor()
        corrected.meta["findings"] = findings(parts, verdicts, joins)
        corrected.meta["changes"] = without_citations(changes_made(self.method, corrected.meta["findings"]))
        return corrected
