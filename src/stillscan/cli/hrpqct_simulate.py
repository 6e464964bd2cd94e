"""Adds known motion to motion-free bone scans, or to a built-in phantom.

Writes DIR/<name>/ with the simulated scan, and result.json with the limb's path. Without INPUT, the motion-free phantom
is written to DIR/<site>_<seed>.nii.gz first.
"""

import argparse
from pathlib import Path

from stillscan.cli.options import add_device, add_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="a scan, a folder or a manifest (default: a phantom)")
    add_output(parser)
    add("--protocol", choices=("scanner", "paper"), help="180° and any path, or the paper's (default: scanner)")
    add("--engine", choices=("fourier", "astra"), help="the closed form, or ASTRA (default: fourier)")
    add("--motion", help="step, drift, twitch, tremor, lift, mixed, or none for the blur alone (default: any)")
    add("--shift-mm", type=float, metavar="MM", help="how far the limb moves (default: drawn)")
    add(
        "--angle-deg",
        type=float,
        metavar="DEG",
        help="the largest rotation; for paper, the rotation itself (default: drawn)",
    )
    add("--tilt-deg", type=float, metavar="DEG", help="the largest tilt (default: 0)")
    add("--pronation-deg", type=float, metavar="DEG", help="how far a phantom's bone rolls around its neighbour")
    add("--extras", nargs="+", metavar="NAME", help="added to a phantom: wire, screw, cast, rods, rings, plates")
    add("--reconstruction", choices=("ideal", "fbp", "sirt"), help="default: ideal for scanner, sirt for paper")
    add("--views", type=int, help="default: 900 for scanner, 1800 for paper")
    add("--iterations", type=int, help="of SIRT (default: 500)")
    add("--matrix", type=int, help="the side of SIRT's grid (default: 1024)")
    add("--seed", type=int, help="chooses the motion and the phantom (default: 0)")
    add("--site", help="the phantom: distal_radius (default), distal_tibia, diaphyseal_radius, diaphyseal_tibia, joint")
    add("--slices", type=int, help="of the phantom (default: 32)")
    add("--format", choices=("aim", "nifti", "mha", "nrrd", "tif"), help="default: the input's own")
    add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from stillscan.cohort.printing import print_outcomes
    from stillscan.hrpqct.simulator.files import simulate_files

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    return print_outcomes(simulate_files(**given), lambda outcome: str(outcome.folder / outcome.result["simulated"]))
