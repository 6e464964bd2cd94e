"""Times every feature through every interface at three sizes, each in a fresh process, beside its peer.

    python benchmarks/speed.py [--features NAME...] [--interfaces NAME...] [--sizes NAME...]

"Whole" is the process from start to end. "Job" leaves out start-up: it is the Python call, one training step, a peer's
own work, or the sum of result.json's times. Inputs are made once in --work, and each row is added to speed.csv there
at once, so that a second run measures only what is missing. Delete that file to measure afresh.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from stillscan.bundle import CTP, HRPQCT, installed_root, read_config

BUNDLES = {"hrpqct": HRPQCT, "ctp": CTP}
SHAPES = {
    "hrpqct": {"small": (8, 320, 320), "usual": (168, 500, 500), "large": (168, 1584, 1584)},
    "ctp": {"small": (12, 8, 96, 96), "usual": (24, 16, 320, 320), "large": (38, 40, 512, 512)},
}
INTERFACES = {
    "hrpqct-simulate": "command python peer",
    "hrpqct-train": "python bundle",
    "hrpqct-check": "command python bundle",
    "hrpqct-correct": "command python bundle peer",
    "hrpqct-measure": "command python peer",
    "hrpqct-compare": "command python",
    "hrpqct-evaluate": "command python bundle",
    "hrpqct-read": "python peer",
    "hrpqct-write": "python",
    "ctp-simulate": "command python",
    "ctp-train": "python bundle",
    "ctp-correct": "command python bundle peer",
    "ctp-maps": "command python",
    "ctp-evaluate": "command python bundle",
    "ctp-read": "python peer",
    "ctp-write": "python",
}
SIZES, WAYS = ("small", "usual", "large"), ("command", "python", "bundle", "peer")
RUN_IDS = {"train": ("training", "train"), "evaluate": ("evaluation", "evaluate")}
STEPS = ("read", "correct", "write", "report")
COLUMNS = ("feature", "size", "interface", "whole_s", "job_s", "peak_gb", *(f"{step}_s" for step in STEPS), "note")
TRAINING_STEPS = 4
JOBS = [sys.executable, Path(__file__).with_name("speed_jobs.py")]


def source_for(group, job, size, work):
    """The input of a job, made if it is not there yet."""
    if job == "train" or (group, job) == ("ctp", "simulate"):
        return None
    names = {"simulate": "still/still.nii.gz", "measure": "still/still.nii.gz", "evaluate": "still"}
    name = {**names, "compare": "visits.csv"}.get(job, "moved.nii.gz")
    if group == "ctp":
        name = {"read": "moved.dicom", "evaluate": "simulations"}.get(job, name)
    folder = work / "inputs" / f"{group}-{size}"
    if not (folder / name).exists():
        subprocess.run([*JOBS, "make_input", group, size, folder, name], check=True)
    return folder / name


def settings_for(group, job, size):
    """The job's settings, by the names that the Python call, the bundle and (with dashes) the command share."""
    if job == "train":
        usual = read_config(BUNDLES[group], "train")["batch_size"]
        batch_size = {"small": 1, "usual": usual, "large": 10 * usual}[size]
        return {"epochs": 1, "epoch_length": TRAINING_STEPS, "batch_size": batch_size}
    if (group, job) == ("ctp", "simulate"):
        return dict(zip(("frames", "slices", "size"), SHAPES[group][size], strict=False))
    return {"check": True} if job == "check" else {}


def peer_command(group, job, source, out, arguments):
    if (group, job) == ("ctp", "correct"):
        script = Path(__file__).with_name("judge") / "elastix_peer.py"
        return arguments.judge_python and [arguments.judge_python, script, source, out, "--method", "groupwise"]
    if job == "measure":
        return arguments.ormir_python and [*JOBS, "ormir", source, arguments.ormir_python]
    return [*JOBS, {"simulate": "astra_sirt", "correct": "paper_generator", "read": "monai_reader"}[job], source]


def command_for(feature, size, interface, out, arguments):
    """The command line of one row, or None where its peer was not given."""
    group, job = feature.split("-")
    source, settings = source_for(group, job, size, arguments.work), settings_for(group, job, size)
    name = "correct" if job == "check" else job
    options = [f"--{key}" if value is True else f"--{key}={value}" for key, value in settings.items()]
    if interface == "peer":
        return peer_command(group, job, source, out, arguments)
    if interface == "python":
        return [*JOBS, "call", group, name, source or "", out, json.dumps(settings)]
    if interface == "command":
        return [sys.executable, "-m", "stillscan", group, name, *filter(None, [source]), "--out", out, *options]
    run_id, config = RUN_IDS.get(job, ("inference", "inference"))
    options += [f"--config_file={installed_root(BUNDLES[group])}/configs/{config}.json", f"--output_dir={out}"]
    return [sys.executable, "-m", "monai.bundle", "run", run_id, *options, *[f"--dataset_dir={source}"] * bool(source)]


def measure(command, out):
    """Runs a command, and gathers what it, its result.json and the system say of its time and memory."""
    log = out.with_suffix(".log")
    with log.open("w") as printed:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=printed, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        row = {"whole_s": time.perf_counter() - start}
    row["peak_gb"] = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    last = (log.read_text().strip().splitlines() or [""])[-1]
    if status:
        return {"note": f"failed: {last[:200]}"}
    for result in out.glob("*/result.json"):
        if isinstance(seconds := json.loads(result.read_text()).get("seconds"), dict):
            row |= {"job_s": sum(seconds.values()), **{f"{step}_s": seconds.get(step) for step in STEPS}}
    if last.startswith('{"job_s"'):
        row |= json.loads(last)
    elif last.replace(".", "").isdecimal():
        row |= {"job_s": float(last), "note": "elastix, groupwise"}
    return {key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()}


def read_rows(table):
    return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []


def cell(row):
    """The whole process, the job alone in brackets, and peak memory. A peer's process does more than its job."""
    whole, job = (row[name] and significant(row[name]) for name in ("whole_s", "job_s"))
    times = f"({job})" if row["interface"] == "peer" else f"{whole} ({job})" if job else whole
    return f"{times}, {float(row['peak_gb']):.1f} GB"


def significant(number):
    return f"{float(number):,.0f}" if float(number) >= 100 else f"{float(number):.3g}"


def print_tables(rows):
    """Features and sizes down and interfaces across, and then the steps of each correction."""
    found = {tuple(row[column] for column in COLUMNS[:3]): row for row in rows}
    cases = [
        (feature, size) for feature in INTERFACES for size in SIZES if any(k[:2] == (feature, size) for k in found)
    ]
    print("| Feature | Size | Command | Python | Bundle | Peer |\n" + "|---" * 6 + "|")
    for case in cases:
        offered = INTERFACES[case[0]].split()
        cells = (cell(found[*case, way]) if (*case, way) in found else "not timed" * (way in offered) for way in WAYS)
        print(f"| {' | '.join([*case, *cells])} |")
    print(f"\n| Command | Size | {' | '.join(step.capitalize() for step in STEPS)} |\n" + "|---" * 6 + "|")
    for case in cases:
        if case[0].endswith("correct") and (row := found.get((*case, "command"))):
            print(f"| {' | '.join([*case, *(significant(row[f'{step}_s']) for step in STEPS)])} |")


def main(arguments):
    arguments.work = arguments.work.resolve()
    arguments.work.mkdir(parents=True, exist_ok=True)
    table, out = arguments.work / "speed.csv", arguments.work / "scratch"
    done = {tuple(row[column] for column in COLUMNS[:3]) for row in read_rows(table)}
    cases = [(f, s, i) for s in arguments.sizes for f in arguments.features for i in INTERFACES[f].split()]
    failed = False
    for case in cases:
        if case[2] not in arguments.interfaces or case in done or not (command := command_for(*case, out, arguments)):
            continue
        if arguments.inputs_only:
            continue
        shutil.rmtree(out, ignore_errors=True)
        row = measure(command, out)
        print(*case, row, file=sys.stderr, flush=True)
        if "whole_s" not in row:
            failed = True
            continue
        with table.open("a", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS)
            if not file.tell():
                writer.writeheader()
            writer.writerow({**dict(zip(COLUMNS, case, strict=False)), **row})
    shutil.rmtree(out, ignore_errors=True)
    print_tables(read_rows(table))
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, choices in {"features": list(INTERFACES), "interfaces": WAYS, "sizes": SIZES}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--work", type=Path, default=Path("output/bench"))
    parser.add_argument("--inputs-only", action="store_true", help="make the inputs, and time nothing")
    parser.add_argument("--judge-python", help="a Python with itk-elastix")
    parser.add_argument("--ormir-python", help="a Python with ormir-xct")
    sys.exit(main(parser.parse_args()))
