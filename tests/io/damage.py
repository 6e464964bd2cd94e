"""Damages and cuts one file of each format many times, and reads it under caps on memory and time.

Run as a program, it prints what came of each kind of damage as JSON.
"""

import json
import resource
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from stillscan.errors import InputError
from stillscan.io.reading import read_bone, read_series

EXTREMES = (b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\0\0\xc0\x7f", b"9999", b"-1  ")


def damaged(content, header_bytes, rng):
    if rng.random() < 0.3:
        return "cut", content[: rng.integers(len(content))]
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        patch = rng.bytes(1) if rng.random() < 0.6 else EXTREMES[rng.integers(len(EXTREMES))]
        at = rng.integers(header_bytes - len(patch))
        data[at : at + len(patch)] = patch
    return "header", bytes(data)


def verdict(read, path, original, damage):
    try:
        scan = read(path)
    except InputError as error:
        return "refused" if str(error).startswith(str(path)) and "\n" not in str(error) else f"unclear: {error}"
    if damage == "cut":
        right = np.array_equal(scan.hu(), original.hu()) and np.array_equal(scan.affine, original.affine)
    else:  # a header may now validly state another sign or rescaling, but each voxel must be the one that was stored
        same_bits = scan.voxels.tobytes() == original.voxels.tobytes()
        right = scan.voxels.shape == original.voxels.shape and (same_bits or is_restated(scan, original))
    return "read" if right else "garbage"


def is_restated(scan, original):
    """Whether each plane is the original one, rescaled or with another number of significant bits."""
    planes = (each.voxels.reshape(-1, np.prod(each.voxels.shape[-2:])).astype(float) for each in (scan, original))
    return all(
        not ((new - old) % 2).any() or np.corrcoef(new, old)[0, 1] > 0.9999 for new, old in zip(*planes, strict=True)
    )


def main(cases, trials, seed):
    verdicts = Counter()
    for scan, file, header_bytes in cases:
        read, file = read_series if "series" in Path(scan).name else read_bone, Path(file)
        original, content, rng = read(scan), file.read_bytes(), np.random.default_rng(seed)
        for _ in range(trials):
            damage, data = damaged(content, header_bytes, rng)
            file.write_bytes(data)
            verdicts[f"{Path(scan).name}: {verdict(read, scan, original, damage)}"] += 1
        file.write_bytes(content)
    print(json.dumps(verdicts))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    main(*json.loads(sys.argv[1]))
