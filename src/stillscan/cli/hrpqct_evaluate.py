"""Scores correction methods side by side, as the paper does.

Writes tables of image quality, cortical overlap, bone measures and ANOVA as CSV, evaluation.json and report.html.
"""

import argparse

from stillscan import hrpqct
from stillscan.bundle import HRPQCT, read_config
from stillscan.cli.options import add_device, add_output, add_units, existing_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config, inference = read_config(HRPQCT, "evaluate"), read_config(HRPQCT)
    add = parser.add_argument
    add("data", nargs="?", type=existing_path, metavar="DATA", help="a manifest or folder (default: held-out phantoms)")
    add_output(parser)
    add("--methods", nargs="*", choices=inference["choices"]["method"], help=f"(default: {inference['method']})")
    add(
        "--checkpoint",
        dest="checkpoints",
        action="append",
        nargs="+",
        metavar=("LABEL WEIGHTS", "OVERLAY"),
        help="also score a generator of yours, trained with these overlays; may be repeated",
    )
    add("--cross-site", dest="cross_site_steps", type=int, metavar="STEPS", help="train and score one model a site")
    add("--sites", nargs="+", metavar="SITE", help="only these sites, such as distal_radius")
    add("--subjects", type=int, metavar="N", help=f"phantoms at each site (default: {config['subjects']})")
    add("--slices", type=int, metavar="N", help=f"slices of each phantom (default: {config['slices']})")
    add("--protocol", choices=config["choices"]["protocol"], help=f"the simulation (default: {config['protocol']})")
    add("--motion", metavar="KIND", help="step, drift, twitch, tremor, lift, mixed or none (default: any of them)")
    add("--seed", type=int, help="chooses the phantoms and the motion (default: 0)")
    add("--no-measures", dest="measures", action="store_false", help="score image quality only")
    add("--bundle-root", type=existing_path, metavar="DIR", help="your own copy of the bundle, with its weights")
    add_units(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from stillscan.hrpqct.evaluation.evaluator import print_evaluation

    evaluation = hrpqct.evaluate(**vars(arguments))
    return print_evaluation(evaluation, arguments.out)
