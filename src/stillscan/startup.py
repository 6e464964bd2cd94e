"""Makes the work start and run faster. A program that calls stillscan gets its process back as it was."""

import ctypes
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# MONAI loads each of these if it can, which doubles its start-up (docs/benchmarks.md). It has no switch for that.
# The shipped pipelines use none of them through MONAI.
_MONAI_EXTRAS = (
    "huggingface_hub",
    "ignite",
    "jsonschema",
    "matplotlib",
    "mlflow",
    "nrrd",
    "pandas",
    "scipy.signal",
    "skimage",
    "tensorboard",
    "tifffile",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSING, _USUAL = 2**29, 2**25
"""The bytes from which glibc maps a block afresh. The second is where its own threshold ends up with large arrays."""

_own_process = _reusing = False


def _map_from(size: int) -> None:
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        library = ctypes.CDLL(None)
        # glibc before 2.35 refuses a high one. The second setting alone would then fix the first at its lowest.
        if library.mallopt(_M_MMAP_THRESHOLD, size):
            library.mallopt(_M_TRIM_THRESHOLD, 2 * size)
            library.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Meanwhile glibc reuses the memory of large temporaries, which saves up to half of the time."""
    global _reusing
    if _reusing:
        yield
        return
    _reusing = True
    _map_from(_REUSING)
    try:
        yield
    finally:
        _reusing = False
        _map_from(_USUAL)


def tune_process() -> None:
    """For the rest of a command's own process, reuses memory and collects garbage less often."""
    global _own_process, _reusing
    _own_process = _reusing = True
    gc.set_threshold(200_000)
    _map_from(_REUSING)


def import_monai_alone() -> None:
    """After ``tune_process``, imports MONAI as if its optional packages were absent. They stay importable."""
    if not _own_process:
        return
    hidden = [name for name in _MONAI_EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("monai.bundle")
    finally:
        for name in hidden:
            del sys.modules[name]
    gc.freeze()
