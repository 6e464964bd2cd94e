import numpy as np
import pytest

from stillscan.errors import InputError
from stillscan.hrpqct.simulator.protocols import PaperProtocol, protocol_named


@pytest.mark.parametrize("seed", range(10))
def test_the_paper_turns_200_consecutive_views_by_one_angle(seed):
    poses = PaperProtocol().draw(np.random.default_rng(seed)).poses[:1800]
    moved = np.flatnonzero(poses[:, 3])
    assert len(moved) == np.ptp(moved) + 1 == 200
    (angle,) = np.radians(np.unique(poses[moved, 3]))
    assert -np.pi / 20 <= angle <= np.pi / 120
    assert not poses[:, :3].any()


def test_a_given_size_is_the_size_of_the_step():
    path = protocol_named("scanner", motion="step", shift_mm=0.8, angle_deg=0).draw(np.random.default_rng(0))
    assert np.linalg.norm(path.shift_mm[-1] - path.shift_mm[0]) == pytest.approx(0.8)
    assert not path.angle_deg.any()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cone", {}, "unknown protocol"),
        ("paper", {"shift_mm": 1.0}, "no setting shift_mm"),
        ("paper", {"motion": "tremor"}, "unknown motion"),
        ("scanner", {"shift_mm": float("nan")}, "shift_mm must lie"),
        ("scanner", {"views": 0}, "views must lie"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(InputError, match=message):
        protocol_named(name, **settings)
