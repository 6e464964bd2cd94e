"""Options that several commands share."""

import argparse
import re
from pathlib import Path


def existing_path(text: str) -> Path:
    """An argparse type for a file or folder that must be there."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text}: no such file or folder")
    return Path(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"unknown device '{text}': choose auto, cpu, cuda or cuda:N")
    return text


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a scan, a folder or a manifest")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder for the results")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=_device, default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )


def add_units(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--units",
        type=lambda text: re.sub(r"/?(cm[3³]|ccm)$", "", text.lower()),
        choices=("hu", "native", "mgha"),
        help="the unit of files that state none: HU, Scanco's native units or mgHA/cm³ (default: hu)",
    )
