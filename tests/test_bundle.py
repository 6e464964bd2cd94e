import sys
from types import SimpleNamespace

import pytest

from stillscan.bundle import CTP, HRPQCT, installed_root, refuse_unknown_overrides

CONFIGS = [
    installed_root(name) / "configs" / f"{config}.json"
    for name in (HRPQCT, CTP)
    for config in ("inference", "train", "evaluate")
]


def start_monai(monkeypatch, config, *options):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", SimpleNamespace(name="monai.bundle.__main__"))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "argv", ["bundle", "run", "--config_file", str(config), *options])


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parents[1].name}/{path.name}")
def test_every_config_refuses_a_mistyped_override(monkeypatch, config):
    from monai.bundle import create_workflow

    start_monai(monkeypatch, config, "--output_dirr", "out")
    with pytest.raises(SystemExit, match="no setting 'output_dirr': is it 'output_dir'"):
        create_workflow(config_file=str(config), output_dirr="out")


def test_nested_ids_and_choices(monkeypatch):
    start_monai(monkeypatch, CONFIGS[0], "--check", "--output-dir=x", "--preprocessing#transforms#0#units", "hu")
    refuse_unknown_overrides()
    for options, cause in [
        (["--method", "best"], "unknown method 'best'"),
        (["--infer#method=both"], "'infer#method'"),
    ]:
        start_monai(monkeypatch, CONFIGS[0], *options)
        with pytest.raises(SystemExit, match=cause):
            refuse_unknown_overrides()
