"""Motion correction of HR-pQCT bone scans."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillscan.bundle import HRPQCT
from stillscan.startup import reusing_memory

if TYPE_CHECKING:
    from stillscan.cohort.running import Outcome
    from stillscan.io.discovery import Inputs
    from stillscan.io.labels import GivenLabels
    from stillscan.io.units import GivenCalibration


def correct(inputs: Inputs, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan hrpqct correct`` does, and returns each scan's folder and result.

    Args:
        inputs: scans, folders or manifests.
        out: the folder for the results.
        settings: ``method``, ``check``, ``units``, ``calibration``, ``format``, or another id of inference.json.

    Raises:
        InputError: a setting or a scan was refused. The other scans were finished first.
    """
    from stillscan import inference

    return inference.correct(HRPQCT, inputs, out, **settings)


def measure(
    inputs: Inputs,
    out: str | Path,
    *,
    bone: int | str | None = None,
    generation: int | None = None,
    keep_masks: bool = False,
    units: str | None = None,
    calibration: GivenCalibration | None = None,
    periosteal: str | Path | None = None,
    cortical: str | Path | None = None,
    trabecular: str | Path | None = None,
    periosteal_label: GivenLabels = None,
    cortical_label: GivenLabels = None,
    trabecular_label: GivenLabels = None,
) -> list[Outcome]:
    """Does what ``stillscan hrpqct measure`` does. Each outcome's ``result["measures"]`` holds the measures.

    Args:
        bone: a name such as ``ulna``, or a number counted from the largest. By default the radius or the tibia.
        generation: the XtremeCT whose standard evaluation is followed. By default the voxel size tells.
        keep_masks: never fit the user's masks to a corrected bone.
        units, calibration: for files that have none. A calibration is Mu_Scaling, µ of water, slope and intercept.
        periosteal, cortical, trabecular: the user's own masks, if there is one scan.
        periosteal_label, cortical_label, trabecular_label: the labels to take where such a mask has several.

    Raises:
        InputError: a setting or a scan was refused. The other scans were finished first.
    """
    from stillscan.hrpqct.morphometry.choices import Choices
    from stillscan.hrpqct.morphometry.command import measure_cohort

    masks = {"periosteal": periosteal, "cortical": cortical, "trabecular": trabecular}
    labels = {"periosteal": periosteal_label, "cortical": cortical_label, "trabecular": trabecular_label}
    return measure_cohort(
        inputs, Path(out), Choices.of(bone, units, calibration, masks, labels, generation, keep_masks)
    )


def compare(
    manifest: str | Path,
    out: str | Path,
    *,
    repeats: bool = False,
    correction: bool = True,
    bone: int | str | None = None,
    generation: int | None = None,
    keep_masks: bool = False,
    units: str | None = None,
    calibration: GivenCalibration | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Does what ``stillscan hrpqct compare`` does. Each outcome's ``result["scans"]`` holds one bone's visits.

    Args:
        manifest: a table with the columns image, subject and visit, and perhaps site.
        repeats: all of a subject's scans are repeats, between which nothing changed.
        correction: whether the scans are corrected first, with ``settings`` as for ``correct``.
        bone, generation, keep_masks, units, calibration: as for ``measure``.

    Raises:
        InputError: the manifest, a scan or a pair was refused. The others were finished, and the tables written.
    """
    from stillscan.hrpqct.comparison.command import compare_study
    from stillscan.hrpqct.morphometry.choices import Choices

    usual = Choices.of(bone, units, calibration, {}, {}, generation, keep_masks)
    correcting = partial(correct, units=units, calibration=calibration, **settings) if correction else None
    return compare_study(Path(manifest).expanduser(), Path(out), usual, correcting, repeats=repeats)


@reusing_memory()
def evaluate(data: str | Path | None = None, *, out: str | Path, **settings: Any) -> dict[str, Any]:
    """Does what ``stillscan hrpqct evaluate`` does, and returns what it writes to evaluation.json.

    Args:
        data: a manifest or a folder of motion-free scans. By default, phantoms that were not trained on.
        settings: ``methods``, ``checkpoints``, ``sites``, ``subjects``, ``protocol``, or another id of evaluate.json.

    Raises:
        InputError: a setting was refused. A scan that was refused is listed under ``failures`` instead.
    """
    from stillscan.bundle import build, parse_config

    parser = parse_config(HRPQCT, "evaluate", dataset_dir=data and Path(data), output_dir=Path(out), **settings)
    return build(parser, "evaluator").run()


def simulate(inputs: Inputs | None, out: str | Path, **settings: Any) -> list[Outcome]:
    """Does what ``stillscan hrpqct simulate`` does, to a phantom if ``inputs`` is None.

    Args:
        settings: the command's options, such as ``protocol``, ``engine``, ``motion``, ``shift_mm`` and ``seed``.
    """
    from stillscan.cohort.running import require_success
    from stillscan.hrpqct.simulator.files import simulate_files

    return require_success(simulate_files(inputs, out, **settings))
