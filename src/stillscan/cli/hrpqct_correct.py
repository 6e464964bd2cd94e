"""Takes motion out of bone scans.

Writes DIR/<name>/ with the corrected scan, result.json and report.html, and DIR/summary.csv, which ranks the scans.
"""

import argparse

from stillscan import hrpqct
from stillscan.bundle import HRPQCT, read_config
from stillscan.cli.correcting import add_correction_arguments, run_correction
from stillscan.cli.options import add_calibration, add_units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_correction_arguments(parser, HRPQCT)
    add_units(parser)
    add_calibration(parser)
    parser.add_argument("--check", action="store_true", help="only score the motion, to decide on a rescan")
    parser.add_argument(
        "--threshold",
        dest="threshold_mm",
        type=float,
        metavar="MM",
        help="the motion score up to which a scan is left as it is; with 0, any motion that is shown to be real is "
        f"undone (default: {read_config(HRPQCT)['threshold_mm']})",
    )
    parser.add_argument(
        "--joins",
        metavar="N[,N]",
        help="the first slice of each later stack, counted from 0, or 'none' (default: found in the image)",
    )
    parser.add_argument(
        "--no-align-stacks",
        dest="align_stacks",
        action="store_false",
        default=None,
        help="only report a shift between stacks",
    )


def run(arguments: argparse.Namespace) -> int:
    return run_correction(HRPQCT, hrpqct.correct, arguments)
