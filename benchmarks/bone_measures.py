"""Compares the bone measures and their CPU time with ormir-xct's, on one scan.

ormir-xct is GPL-3.0 and has its own environment: give that environment's python.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillscan.hrpqct.morphometry.compartments import COMPARTMENTS, find_compartments
from stillscan.hrpqct.morphometry.indices import bone_measures
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan
from stillscan.io.writing import write_scan


def compare(scan: Scan, peer_python: Path) -> dict[str, tuple[float | None, float | None]]:
    """Each figure from stillscan and from ormir-xct."""
    start = time.process_time()
    bone = find_compartments(scan)
    contoured = time.process_time()
    ours = bone_measures(bone)
    ours |= {"measuring CPU s": time.process_time() - contoured, "contouring CPU s": contoured - start}
    images = {name: bone.whole(name, scan.voxels.shape).view(np.uint8) for name in COMPARTMENTS}
    images["density"] = scan.units.to_density(scan.voxels.astype(np.float32))
    with tempfile.TemporaryDirectory() as folder:
        for name, voxels in images.items():
            write_scan(Scan(voxels, scan.affine), Path(folder) / f"{name}.nii")
        output = subprocess.check_output([peer_python, Path(__file__).with_name("ormir_peer.py"), folder], text=True)
    theirs = json.loads(output.splitlines()[-1])
    return {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("--slices", type=int, help="use only the first so many")
    arguments = parser.parse_args()
    whole = read_bone(arguments.scan)
    figures = compare(replace(whole, voxels=whole.voxels[: arguments.slices]), arguments.peer_python)
    print("| | stillscan | ormir-xct |\n|---|---|---|")
    for name, pair in figures.items():
        print(f"| {name} | " + " | ".join("" if value is None else f"{value:.4g}" for value in pair) + " |")
