"""The processing log of an AIM file: lines of a label and a value."""

import re

from stillscan import __version__
from stillscan.errors import InputError
from stillscan.io.scanco.scanner import native_units
from stillscan.io.units import TYPICAL_XTREMECT_II, Units

_RULE = "!" + "-" * 79 + "\n"
_CONSTANTS = ("Mu_Scaling", "HU: mu water", "Density: slope", "Density: intercept")


def logged_number(log: bytes, label: str) -> float | None:
    match = re.search(rb"^%s[ \t]+(\S+)" % re.escape(label.encode()), log, re.MULTILINE)
    try:
        return float(match[1]) if match else None
    except ValueError:
        raise InputError(f"the header is damaged: '{label}' is not a number") from None


def logged_units(log: bytes) -> tuple[Units, tuple[str, ...]]:
    return native_units(*(logged_number(log, label) for label in _CONSTANTS))


def _entry(lines: dict[str, object]) -> bytes:
    return ("".join(f"{label:<30}{value}\n" for label, value in lines.items()) + _RULE).encode()


def new_log(units: Units) -> bytes:
    """A log for a scan that comes from another format."""
    constants = units.calibration or TYPICAL_XTREMECT_II
    values = (f"{constants.mu_scaling:.0f}", constants.mu_water, constants.slope, constants.intercept)
    origin = "from the input's header" if units.calibration else "typical XtremeCT II constants, not measured"
    lines = {"Calibration Data": origin, "Density: unit": "mg HA/ccm", **dict(zip(_CONSTANTS, values, strict=True))}
    return f"!\n! Processing Log\n!\n{_RULE}".encode() + _entry(lines)


def with_our_entry(log: bytes) -> bytes:
    text = log.rstrip(b"\0")
    return text + b"\n" * (not text.endswith(b"\n")) + _entry({"Processed by": f"stillscan {__version__}"}) + b"\0"
