import numpy as np
import pytest
from scipy import ndimage

from stillscan.hrpqct.stacks import split_stacks
from stillscan.io.scan import Scan


def edges(slices, slice_mm, *, joins=(), **header):
    voxels = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(slices, 24, 24)), 1.5)
    for join in joins:
        voxels[join:] = np.roll(voxels[join:], 2, 1)
    parts = split_stacks(Scan.from_array(voxels, (slice_mm,) * 3, **header))
    return [part.start for part in parts] + [parts[-1].stop]


@pytest.mark.parametrize(
    ("slices", "slice_mm", "expected"),
    [(1, 0.0607, [0, 1]), (168, 0.0607, [0, 168]), (336, 0.0607, [0, 168, 336]), (250, 0.082, [0, 110, 220, 250])],
)
def test_stacks_have_the_scanners_length(slices, slice_mm, expected):
    assert edges(slices, slice_mm) == expected


def test_a_header_is_believed():
    assert edges(200, 0.0607, joins=[50], stack_slices=110, stack_offset=30) == [0, 80, 190, 200]


def test_a_join_is_found_in_a_cropped_or_flipped_scan():
    assert edges(250, 0.082, joins=[30]) == [0, 30, 140, 250]
    assert edges(90, 0.0607, joins=[41]) == [0, 41, 90]
