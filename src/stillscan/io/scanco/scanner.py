"""What AIM and ISQ headers both say about the scanner."""

import math
from typing import BinaryIO

from stillscan.errors import InputError
from stillscan.io.units import TYPICAL_XTREMECT_II, Calibration, Units

# The length of a stack by the width of the field of view, in mm: XtremeCT I and II.
_STACK_MM = {126: 9.02, 140: 10.2}


def is_padding(file: BinaryIO) -> bool:
    """Whether the rest only fills its last block of 512 bytes, with anything, or further blocks, with zeros."""
    file.read(-file.tell() % 512)
    return not file.read(2**20).strip(b"\0") and not file.read(1)


def stack_slices(field_of_view_um: float | None, slice_mm: float) -> int | None:
    length = _STACK_MM.get(round((field_of_view_um or 0) / 1000))
    return round(length / slice_mm) if length and slice_mm > 0 else None


def native_units(
    mu_scaling: float | None, mu_water: float | None, slope: float | None, intercept: float | None
) -> tuple[Units, tuple[str, ...]]:
    """A file's units from those of its constants that it has, and a note on those that it lacks."""
    given = [value for value in (mu_scaling, mu_water, slope, intercept) if value is not None]
    if not all(map(math.isfinite, given)) or min(mu_scaling or 1, mu_water or 1, slope or 1) < 0:
        raise InputError("the header is damaged: its calibration constants are impossible")
    typical = TYPICAL_XTREMECT_II
    if not slope or intercept is None:
        units = Units("native", slope=typical.mu_scaling / (mu_scaling or typical.mu_scaling))
        return units, ("The file has no density calibration, so typical XtremeCT II constants stand in.",)
    calibration = Calibration(mu_scaling or typical.mu_scaling, mu_water or typical.mu_water, slope, intercept)
    notes = () if mu_scaling and mu_water else ("Typical XtremeCT II values stand in for Mu_Scaling or mu water.",)
    return Units("native", calibration), notes
