"""Runs a cohort again and again, killing it at a random step of its file work each time, until it gets through.

Run as a program with the scans' folder and the output folder, it prints how many runs were killed.
"""

import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

from stillscan.cohort.running import Job
from stillscan.cohort.summary import write_summary
from stillscan.io.discovery import find_scans
from stillscan.io.reading import read_bone
from stillscan.io.records import read_result
from stillscan.io.writing import write_scan


def correct(scan, folder, name):
    read = read_bone(scan)
    for file in ("corrected.aim", "corrected.nii.gz"):
        write_scan(read, folder / file)
    return {"motion_score": int(read.voxels[0, 0, 0])}


def run(scans, out, setting):
    write_summary(out, Job("hrpqct correct", correct, {"setting": setting}).run(find_scans(scans, "bone"), out))


def die_at(step):
    steps = count()

    def watch(event, _):
        if event.startswith(("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def main(scans, out):
    rng, kills = random.Random(0), 0
    run(scans, out.with_name("warm-up"), 0)
    for setting in range(6):  # from the second on, finished results are replaced
        for attempt in count():
            if not os.fork():
                die_at(rng.randrange(60 + 5 * attempt))
                run(scans, out, setting)
                os._exit(0)
            status = os.wait()[1]
            for folder in out.glob("[!.]*/"):
                assert all((folder / file).exists() for file in read_result(folder)["files"])
            if status == 0:
                break
            assert status == signal.SIGKILL
            kills += 1
        if setting == 0:
            (out / "c" / "notes.txt").write_text("mine")
    print(kills)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
