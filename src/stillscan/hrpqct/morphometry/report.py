"""The page on which a user checks one scan's masks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from stillscan.hrpqct.morphometry.compartments import Compartments
from stillscan.hrpqct.morphometry.indices import UNITS
from stillscan.io.records import plain
from stillscan.reporting import blocks
from stillscan.reporting.page import write_page

WINDOW_MGHA = (-200.0, 1100.0)
CORTICAL_TINT, TRABECULAR_TINT = (255, 40, 20), (30, 110, 255)


def _overlay(bone: Compartments, cut: Any, caption: str) -> Markup:
    grey = np.interp(bone.segmentation.density[cut], WINDOW_MGHA, (0, 255))[..., None]
    tint = np.where(bone.cortical[cut][..., None], CORTICAL_TINT, bone.trabecular[cut][..., None] * TRABECULAR_TINT)
    return blocks.image(np.where(tint.any(-1, keepdims=True), 0.7 * grey + 0.3 * tint, grey).astype(np.uint8), caption)


def write_report(path: Path, name: str, bone: Compartments, result: Mapping[str, Any]) -> None:
    first, (slices, rows, columns) = bone.segmentation.box[0].start, bone.periosteal.shape
    shown = sorted({int(share * slices) for share in (0.1, 0.5, 0.9)})
    lengthwise = [(np.s_[:, rows // 2], "Along the middle row"), (np.s_[:, :, columns // 2], "Along the middle column")]
    measures = [{"Measure": key, "Value": value, "Unit": UNITS[key]} for key, value in result["measures"].items()]
    sections = {
        "": [blocks.notice(note, warning=True) for note in result["notes"]],
        "Masks": [
            blocks.paragraph("The cortical compartment is red and the trabecular one blue. Check both before use."),
            blocks.row(*(_overlay(bone, z, f"Slice {first + z}") for z in shown)),
            blocks.row(*(_overlay(bone, *cut) for cut in lengthwise if slices > 1)),
        ],
        "Measures": [blocks.table(plain(measures)), blocks.paragraph(f"Calibration: {result['calibration']}.")],
    }
    write_page(path, f"Bone measures: {name}", sections)
