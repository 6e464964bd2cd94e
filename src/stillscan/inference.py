"""Runs a bundle's inference.json from Python. The command line and the apps come through here too."""

from pathlib import Path
from typing import Any

from stillscan.bundle import build, parse_config
from stillscan.cohort.digests import file_digest
from stillscan.cohort.running import Outcome, require_success
from stillscan.io.discovery import Inputs, as_paths

_NAMED = ("method", "device", "format", "units", "check", "reference", "mask", "weights", "bundle_root")


def correct(bundle: str, inputs: Inputs, out: str | Path, **overrides: Any) -> list[Outcome]:
    """Corrects every scan that can be corrected, and then raises a ``CohortError`` if any could not."""
    parser = parse_config(bundle, dataset_dir=as_paths(inputs), output_dir=Path(out), **overrides)
    evaluator = build(parser, "evaluator")
    evaluator.settings |= {key: value for key, value in overrides.items() if key not in _NAMED and value is not None}
    config = Path(build(parser, "bundle_root")) / "configs" / "inference.json"
    evaluator.settings["configs_sha256"] = [file_digest(config)]
    return require_success(evaluator.run())
