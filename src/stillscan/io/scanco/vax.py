"""VAX floating point: IEEE's layout with the 16-bit words in reverse order, and a value four times smaller."""

import numpy as np


def _reverse_words(values: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(values).view("<u2").reshape(-1, values.itemsize // 2)
    return words[:, ::-1].copy().view(values.dtype).reshape(values.shape)


def from_vax(stored: np.ndarray) -> np.ndarray:
    """The values of VAX floats whose bytes were read as little-endian IEEE floats of the same size."""
    with np.errstate(invalid="ignore"):
        return _reverse_words(stored) / 4


def to_vax(values: np.ndarray) -> np.ndarray:
    """The inverse of ``from_vax``. Adding zero removes -0, which a VAX traps on."""
    return _reverse_words(values * 4 + 0)
