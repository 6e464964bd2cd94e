"""Motion correction of myocardial CT perfusion series."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillscan.bundle import CTP
from stillscan.startup import reusing_memory

if TYPE_CHECKING:
    from stillscan.cohort.running import Outcome
    from stillscan.io.discovery import Inputs


def correct(inputs: Inputs, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan ctp correct`` does, and returns each scan's folder and result.

    Args:
        inputs: scans, folders or manifests.
        out: the folder for the results.
        settings: ``method``, ``reference``, ``mask``, ``mask_label``, ``format``, or another id of inference.json.

    Raises:
        InputError: a setting or a scan was refused. The other scans were finished first.
    """
    from stillscan import inference

    return inference.correct(CTP, inputs, out, **settings)


def simulate(inputs: Inputs | None, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan ctp simulate`` does. Each outcome's folder holds ``simulated.nii.gz`` and ``truth/``.

    Args:
        inputs: static chest CTs with contrast, series without motion, or None for a phantom.
        settings: ``motion``, ``largest_mm``, ``dose_ma``, ``seed``, ``frames``, ``interval_s``, ``slices``, ``size``,
            ``state``, ``shuttle``, ``tilted`` or ``device``.
    """
    from stillscan.cohort.running import require_success
    from stillscan.ctp.simulation.files import simulate_files

    return require_success(simulate_files(inputs, out, **settings))


def maps(inputs: Inputs, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan ctp maps`` does.

    Args:
        settings: ``regions``, ``wall``, ``wall_label``, ``artery``, ``artery_label``, ``interval_s``,
            ``exclude_frames``, ``baseline_frames``, ``blood_hu``, ``extraction``, ``capillary_s``, ``corrected``,
            ``format`` or ``device``.
    """
    from stillscan.cohort.running import require_success
    from stillscan.ctp.kinetics.files import map_files

    return require_success(map_files(inputs, out, **settings))


@reusing_memory()
def evaluate(data: str | Path | None = None, *, out: str | Path, **settings: Any) -> dict[str, Any]:
    """Does what ``stillscan ctp evaluate`` does, and returns the content of evaluation.json.

    Args:
        data: a manifest, a folder of simulations, or None for phantoms.
        settings: ``methods``, ``checkpoints``, ``subjects``, ``motions``, ``doses``, or another id of evaluate.json.
    """
    from stillscan.bundle import build, parse_config

    parser = parse_config(CTP, "evaluate", dataset_dir=data and Path(data), output_dir=Path(out), **settings)
    return build(parser, "evaluator").run()
