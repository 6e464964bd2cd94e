import math

import numpy as np
import pytest

from stillscan.hrpqct.evaluation.scoring import mask_overlap


def test_overlap_of_two_boxes():
    found, truth = np.zeros((2, 6, 20, 20), bool)
    found[1:5, 2:12, 2:12] = truth[1:5, 5:15, 6:16] = True
    expected = {"dice": 2 * 42 / 200, "jaccard": 42 / 158, "hausdorff_mm": 0.1 * math.hypot(3, 4)}
    assert mask_overlap(found, truth, 0.1) == pytest.approx(expected)
    assert mask_overlap(truth, truth, 0.1) == {"dice": 1, "jaccard": 1, "hausdorff_mm": 0}


def test_a_lost_cortex_has_no_overlap_and_no_distance():
    truth = np.eye(5, dtype=bool)[None]
    scores = mask_overlap(truth & False, truth, 0.1)
    assert scores["dice"] == 0
    assert math.isnan(scores["hausdorff_mm"])
