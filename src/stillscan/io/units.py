"""What a scan's stored numbers mean: linear maps to HU and to mineral density."""

from dataclasses import dataclass
from typing import Any

from stillscan.errors import InputError

UNIT_NAMES = ("hu", "native", "mgha")


@dataclass(frozen=True)
class Calibration:
    """A Scanco scanner's constants: µ = native / mu_scaling in 1/cm, and mgHA/cm³ = slope µ + intercept."""

    mu_scaling: float
    mu_water: float
    slope: float
    intercept: float


TYPICAL_XTREMECT_II = Calibration(mu_scaling=8192.0, mu_water=0.2366, slope=1662.52405, intercept=-398.609009)


@dataclass(frozen=True)
class Units:
    """The unit of a scan's voxels. The conversions take numbers, arrays or tensors, and make a float copy.

    Attributes:
        name: ``hu``, ``native`` or ``mgha``.
        calibration: the file's own constants. Where it has none, typical XtremeCT II constants stand in.
        slope, intercept: the file's rescaling, such that ``slope * stored + intercept`` is in the named unit.
    """

    name: str = "hu"
    calibration: Calibration | None = None
    slope: float = 1.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in UNIT_NAMES:
            raise InputError(f"unknown units {self.name!r}: choose from {', '.join(UNIT_NAMES)}")

    @property
    def hu_map(self) -> tuple[float, float]:
        """``(a, b)`` such that HU = a * stored + b."""
        return self.map_to("hu")

    @property
    def density_map(self) -> tuple[float, float]:
        """``(a, b)`` such that mgHA/cm³ = a * stored + b."""
        return self.map_to("mgha")

    def to_hu(self, stored: Any) -> Any:
        a, b = self.hu_map
        return stored * a + b

    def from_hu(self, hu: Any) -> Any:
        a, b = self.hu_map
        return (hu - b) / a

    def to_density(self, stored: Any) -> Any:
        a, b = self.density_map
        return stored * a + b

    def map_to(self, target: str) -> tuple[float, float]:
        """``(a, b)`` such that a * stored + b is in the unit named ``target``."""
        if target == self.name:
            return float(self.slope), float(self.intercept)
        constants = self.calibration or TYPICAL_XTREMECT_II
        from_mu = {
            "hu": (1000 / constants.mu_water, -1000.0),
            "native": (constants.mu_scaling, 0.0),
            "mgha": (constants.slope, constants.intercept),
        }
        (own_gain, own_offset), (gain, offset) = from_mu[self.name], from_mu[target]
        ratio = gain / own_gain
        return self.slope * ratio, (self.intercept - own_offset) * ratio + offset
