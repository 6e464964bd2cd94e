"""The ``stillscan`` command.

The command ``stillscan hrpqct correct`` is the module ``hrpqct_correct``. Its docstring is its help, ``add_arguments``
declares its options, and ``run`` does the work and returns the exit status. Only ``run`` imports anything heavy.
"""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from stillscan import __version__
from stillscan.errors import describe_error
from stillscan.startup import tune_process

_GROUPS = {"hrpqct": "HR-pQCT bone scans.", "ctp": "Myocardial CT perfusion series."}
_SINGLE_COMMANDS = ("demo", "pack")


class _Parser(argparse.ArgumentParser):
    """Refuses in one line, and takes no abbreviation for an option."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="stillscan", description="Takes patient motion out of CT. This is research software.")
    parser.add_argument("--version", action="version", version=f"stillscan {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    groups = {
        name: top.add_parser(name, help=text, description=text).add_subparsers(required=True, metavar="COMMAND")
        for name, text in _GROUPS.items()
    }
    for found in pkgutil.iter_modules(__path__):
        group, _, name = found.name.partition("_")
        if group in groups or found.name in _SINGLE_COMMANDS:
            module = importlib.import_module(f"{__name__}.{found.name}")
            text = module.__doc__ or ""
            command = groups.get(group, top).add_parser(name or group, help=text.partition("\n")[0], description=text)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in ``argv``. Without one it reads the command line, and takes the process to be its own."""
    arguments = _parser().parse_args(argv)
    run = vars(arguments).pop("run")
    if argv is None:
        tune_process()
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return run(arguments) or 0
    except KeyboardInterrupt:
        print("stillscan: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        print(f"stillscan: {describe_error(error)}", file=sys.stderr)
        return 1
