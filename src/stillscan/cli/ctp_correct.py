"""Aligns the frames of CT perfusion series.

Writes DIR/<name>/ with the corrected series, one ITK transform a frame, result.json and report.html, and
DIR/summary.csv, which ranks the series.
"""

import argparse

from stillscan import ctp
from stillscan.bundle import CTP
from stillscan.cli.correcting import add_correction_arguments, run_correction
from stillscan.cli.options import add_mask


def _frame(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a frame number: frames count from 0")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_correction_arguments(parser, CTP)
    parser.add_argument("--reference", type=_frame, metavar="FRAME", help="the frame that stays in place (default: 0)")
    add_mask(parser, "mask", "a mask of the region to match")


def run(arguments: argparse.Namespace) -> int:
    return run_correction(CTP, ctp.correct, arguments)
