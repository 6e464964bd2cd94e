import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

from scanco_files import grey_volume, write_aim


def test_two_ranks_correct_each_scan_once(tmp_path, plain_bundle):
    for number in range(5):
        write_aim(tmp_path / f"{number}.aim", grey_volume(seed=number))
    (tmp_path / "5.aim").write_text("the second rank fails on this one")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", port, "-m", "stillscan"]
    run = subprocess.run(
        [*launcher, "hrpqct", "correct", tmp_path, "--out", tmp_path / "out", "--bundle-root", plain_bundle],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    with (tmp_path / "out" / "summary.csv").open(newline="") as file:
        ranks = {row["name"]: row["rank"] for row in csv.DictReader(file)}
    assert ranks == {"0": "0", "1": "1", "2": "0", "3": "1", "4": "0", "5": ""}
    assert [line[0] for line in run.stdout.splitlines() if "finished earlier" not in line] == list("01234")
    assert run.stderr.count("5.aim: ") == 1
    assert run.returncode != 0
