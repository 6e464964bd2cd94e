"""Corrects one built-in case of each kind, and says how much closer it came to the truth.

Nothing is downloaded: both cases are phantoms with simulated motion.
"""

import argparse

from stillscan.cli.options import add_device, add_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from stillscan.demo import bone_demo, perfusion_demo

    for demo in (bone_demo, perfusion_demo):
        print(demo(arguments.out, arguments.device), flush=True)
    return 0
