"""Finds the bundles, and parses their configs with checked overrides. Nothing heavy loads until a config is parsed."""

from __future__ import annotations

import difflib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillscan.errors import InputError, refusal_in
from stillscan.startup import tune_process

if TYPE_CHECKING:
    from monai.bundle import ConfigParser

HRPQCT = "hrpqct_motion_correction"
CTP = "ctp_residual_registration"

_RUN_OPTIONS = {"run_id", "init_id", "final_id", "meta_file", "config_file", "logging_file", "tracking", "args_file"}


def installed_root(name: str) -> Path:
    """A bundle's folder: inside the package when that came from a wheel, and beside ``src`` in a checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "bundles" / name
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "bundles" / name


def read_config(name: str, config: str = "inference") -> dict[str, Any]:
    """An installed bundle's config as plain JSON, for its defaults and its ``choices``."""
    return json.loads((installed_root(name) / "configs" / f"{config}.json").read_bytes())


def check_overrides(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Refuses an id that the config lacks, and a value that its ``choices`` do not list."""
    for key, value in overrides.items():
        node: Any = config
        for part in re.split("#|::", key):
            children = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
            if not isinstance(children, Mapping) or (part not in children and "_target_" in children):
                break  # a component refuses an argument that it does not take
            if part not in children:
                close = difflib.get_close_matches(part, list(children), n=1)
                raise InputError(f"the config has no setting '{key}'" + "".join(f": is it '{c}'?" for c in close))
            node = children[part]
        allowed = config.get("choices", {}).get(key)
        if allowed and value is not None and value not in allowed:
            raise InputError(f"unknown {key} {value!r}: choose from {', '.join(map(str, allowed))}")


def _literal(value: Any) -> Any:
    """Users' text stays text: MONAI would run a file name that starts with ``$``, and follow any ``@`` or ``%``."""
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, str) and value.startswith(("$", "@", "%"))):
        return {"_target_": "os.fsdecode", "filename": os.fsencode(value)}
    return value


def parse_config(name: str, config: str | Sequence[str] = "inference", **overrides: Any) -> ConfigParser:
    """Parses a bundle's config, or a config and its overlays. An override of None keeps the config's own value.

    Overrides are plain values, never MONAI expressions. ``bundle_root`` chooses another copy of the bundle.
    """
    from monai.bundle import ConfigParser

    given = {key: value for key, value in overrides.items() if value is not None}
    root = Path(given.setdefault("bundle_root", installed_root(name)))
    parser = ConfigParser()
    parser.read_config([root / "configs" / f"{c}.json" for c in ([config] if isinstance(config, str) else config)])
    check_overrides(parser.get(), given)
    parser.update({key: _literal(value) for key, value in given.items()})
    return parser


def build(parser: ConfigParser, id: str) -> Any:
    """A config's component. A refusal on the way comes out as itself, and not in MONAI's wrapping."""
    try:
        return parser.get_parsed_content(id)
    except RuntimeError as error:
        if refusal := refusal_in(error):
            raise refusal from None
        raise


def listed(values: Any) -> list[Any]:
    """A config's list without repeats. It may have been typed as one value."""
    return list(dict.fromkeys(values)) if isinstance(values, list | tuple) else [values]


def command_line_overrides() -> dict[str, Any]:
    """The options of ``python -m monai.bundle run``, which MONAI does not show to a config. Empty in other programs."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if getattr(spec, "name", None) != "monai.bundle.__main__" or sys.argv[1:2] != ["run"]:
        return {}
    from fire.parser import DefaultParseValue

    options = {}
    for word, following in zip(sys.argv[2:], [*sys.argv[3:], "--"], strict=True):
        if word.startswith("--") and word != "--":
            key, equals, value = word[2:].partition("=")
            text = value if equals else "True" if following.startswith("--") else following
            options[key.replace("-", "_")] = DefaultParseValue(text)
    return options


def command_line_configs() -> list[Path]:
    """The config files of ``python -m monai.bundle run``."""
    files = command_line_overrides().get("config_file", [])
    return [Path(file) for file in ([files] if isinstance(files, str) else files)]


def default_root(name: str) -> str:
    """A config's ``bundle_root``: the bundle whose config is being run, or else the installed one."""
    folders = (file.resolve().parents[1] for file in command_line_configs())
    return str(next((folder for folder in folders if (folder / "models").is_dir()), installed_root(name)))


def _show_briefly(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if refusal := refusal_in(error):
        print(f"stillscan: {refusal}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)


def refuse_unknown_overrides() -> None:
    """For a config's ``initialize``: ends ``python -m monai.bundle run`` if an override is mistyped.

    From then on, that command also shows a refusal as one line, and reuses its memory as ours does.
    """
    from monai.bundle import ConfigParser

    if files := command_line_configs():
        sys.excepthook = _show_briefly
        tune_process()
        overrides = {key: value for key, value in command_line_overrides().items() if key not in _RUN_OPTIONS}
        try:
            check_overrides(ConfigParser.load_config_files(files), overrides)
        except InputError as error:
            raise SystemExit(f"stillscan: {error}") from None
