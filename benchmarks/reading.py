"""Times stillscan's readers beside MONAI's. ``python benchmarks/reading.py`` reads 2,240 DICOM files of 512²."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from monai.data import NibabelReader, PydicomReader
from monai.transforms import LoadImage

from stillscan.io.reading import read_series
from stillscan.io.scan import Scan
from stillscan.io.writing import write_scan


def seconds(job: Callable[[], object], repeats: int = 2) -> float:
    """The fastest of a few runs, so that every reader finds the files in the system's cache."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def time_reading(extension: str = "dicom", shape: tuple[int, int, int, int] = (40, 56, 512, 512)) -> dict[str, float]:
    """Seconds to write a series of ``shape`` as ``dicom`` or ``nii.gz``, and for each reader to read it.

    PydicomReader returns the frames as one tall volume, and orders nothing by time.
    """
    frame = np.random.default_rng(0).normal(40, 30, shape[1:]).astype(np.int16)
    series = Scan.from_array(np.broadcast_to(frame, shape), (2.5, 0.5, 0.5), times_s=tuple(np.arange(shape[0]) * 1.5))
    peer = LoadImage(PydicomReader() if extension == "dicom" else NibabelReader(), dtype=None)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / f"series.{extension}"
        return {
            "write": seconds(lambda: write_scan(series, path), repeats=1),
            "stillscan": seconds(lambda: read_series(path)),
            "monai": seconds(lambda: peer(path)),
        }


if __name__ == "__main__":
    for extension in ("dicom", "nii.gz"):
        print(extension, {name: round(value, 2) for name, value in time_reading(extension).items()})
