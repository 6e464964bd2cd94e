"""Motion correction of myocardial CT perfusion series."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillscan.bundle import CTP

if TYPE_CHECKING:
    from stillscan.cohort.running import Outcome
    from stillscan.io.discovery import Inputs


def correct(inputs: Inputs, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan ctp correct`` does, and returns each scan's folder and result.

    Args:
        inputs: scans, folders or manifests.
        out: the folder for the results.
        settings: ``method``, ``reference``, ``mask``, ``device``, ``format``, or another id of inference.json.

    Raises:
        InputError: a setting or a scan was refused. The other scans were finished first.
    """
    from stillscan import inference

    return inference.correct(CTP, inputs, out, **settings)
