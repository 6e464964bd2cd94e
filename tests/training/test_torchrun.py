import json
import socket
import subprocess
import sys

import torch

from stillscan.bundle import CTP, installed_root


def test_torchrun_trains_the_perfusion_bundle_to_the_same_weights_on_both_ranks(tmp_path):
    """The bone bundle's counterpart is with its other training tests."""
    keep = "$torch.save(@network_def.state_dict(), str(@train#trainer.state.rank) + '_{when}.pt')"
    steps = [keep.format(when="before"), "$@train#trainer.run()", keep.format(when="after")]
    (tmp_path / "keep.json").write_text(json.dumps({"training": steps}))
    configs = [str(installed_root(CTP) / "configs" / f"{name}.json") for name in ("train", "multi_gpu_train")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (
        f"torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --master-addr 127.0.0.1 --master-port {port}"
    )
    small = "--epochs 1 --epoch_length 2 --width 4 --phantoms 1 --batch_size 1 --frames 4 --size 32 --output_dir run"
    command = f"-m {launcher} -m monai.bundle run training {small} --config_file".split()
    subprocess.run([sys.executable, *command, repr([*configs, "keep.json"])], cwd=tmp_path, check=True)
    before, first, second = (torch.load(tmp_path / f"{name}.pt") for name in ("0_before", "0_after", "1_after"))
    assert all(torch.equal(first[key], second[key]) for key in first)
    assert not all(torch.equal(first[key], before[key]) for key in first)
