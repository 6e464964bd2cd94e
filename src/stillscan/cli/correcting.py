"""What both ``correct`` commands share. Their defaults and choices come from the bundle's inference.json."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillscan.bundle import CTP, HRPQCT, read_config
from stillscan.cli.options import add_device, add_inputs, add_output, existing_path
from stillscan.errors import InputError
from stillscan.startup import import_monai_alone

if TYPE_CHECKING:
    from stillscan.cohort.running import Outcome

SMALL_BYTES = 2**24
"""A file of this size costs a tenth of a second to read twice."""


def add_correction_arguments(parser: argparse.ArgumentParser, bundle: str) -> None:
    config = read_config(bundle)
    add_inputs(parser)
    add_output(parser)
    parser.add_argument("--method", choices=config["choices"]["method"], help=f"(default: {config['method']})")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=config["choices"]["format"],
        help=f"the corrected scan's format (default: {config['format'] or 'that of the input'})",
    )
    parser.add_argument(
        "--bundle-root", type=existing_path, metavar="DIR", help="your own copy of the bundle, with its weights"
    )
    add_device(parser)


def speed_up_monai(bundle_root: Path | None = None) -> None:
    """Handlers, and another bundle, may use any part of MONAI. Without them, less of it need be loaded."""
    if not bundle_root and not any(read_config(bundle)["handlers"] for bundle in (HRPQCT, CTP)):
        import_monai_alone()


def _refused_at_once(bundle: str, arguments: argparse.Namespace) -> list[Outcome]:
    """The outcome of a lone small file that cannot be read, which need not wait for PyTorch and MONAI to load."""
    from stillscan.cohort.running import Job
    from stillscan.cohort.summary import check_summary_is_free, write_summary
    from stillscan.io.formats import format_of
    from stillscan.io.reading import read_image

    path, *others = arguments.inputs
    if (
        others
        or arguments.bundle_root
        or not (path.is_file() and format_of(path) and path.stat().st_size < SMALL_BYTES)
    ):
        return []
    try:
        read_image(path, series=bundle == CTP)
    except InputError as error:
        check_summary_is_free(arguments.out)
        job = Job.refusing(read_config(bundle)["evaluator"]["task"], error)
        return write_summary(arguments.out, job.run([path], arguments.out))
    return []


def run_correction(bundle: str, correct: Callable[..., Any], arguments: argparse.Namespace) -> int:
    if not any(path.exists() for path in arguments.inputs):
        raise InputError(f"{arguments.inputs[0]}: no such file or folder")
    from stillscan.cohort.printing import describe_correction, print_outcomes
    from stillscan.cohort.running import CohortError

    if not (outcomes := _refused_at_once(bundle, arguments)):
        speed_up_monai(arguments.bundle_root)
        try:
            outcomes = correct(**vars(arguments))
        except CohortError as error:
            outcomes = list(error.outcomes)
    return print_outcomes(outcomes, describe_correction)
