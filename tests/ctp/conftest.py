import numpy as np
import pytest

from stillscan import ctp
from stillscan.ctp.grid import Grid
from stillscan.ctp.simulation.study import acquire, phantom_for


@pytest.fixture(scope="session")
def small_grid():
    return Grid((6, 80, 84), (5.0, 2.2, 2.1))


@pytest.fixture(scope="session")
def subject(small_grid):
    return phantom_for(0, small_grid, margin_mm=10.0)


@pytest.fixture(scope="session")
def still_study(subject):
    """A motion-free series with uneven frame times. Its noise is that of 40 mA, averaged over these large pixels."""
    times_s = np.cumsum([0, *[1.5, 1.0, 2.0] * 7, 3.0]).tolist()
    return acquire(subject, times_s, np.random.default_rng(0), slices=6, thickness_mm=5.0, motion="none", noise_hu=12.0)


@pytest.fixture(scope="session")
def breathing_case(tmp_path_factory):
    """The folder of a small simulation."""
    settings = {"size": 84, "slices": 8, "frames": 14, "interval_s": 2.2, "dose_ma": 320, "largest_mm": 7.0}
    return ctp.simulate(None, tmp_path_factory.mktemp("simulated"), **settings)[0].folder
