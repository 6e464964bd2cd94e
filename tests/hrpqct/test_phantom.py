import numpy as np
import pytest
import torch

from stillscan.errors import InputError
from stillscan.hrpqct.phantom import ANATOMY, draw_phantom
from stillscan.io.reading import read_bone


@pytest.mark.parametrize("site", ANATOMY)
def test_a_seed_is_a_subject(site):
    first, again, other = (draw_phantom(site, seed=seed, slices=2, voxel_mm=0.25, size=(90, 80)) for seed in (1, 1, 2))
    assert torch.equal(first.hu, again.hu)
    assert not torch.equal(first.hu, other.hu)


def test_a_shaft_has_a_dense_cortex_around_marrow():
    phantom = draw_phantom("diaphyseal_radius", slices=3, voxel_mm=0.12)
    assert 2000 < phantom.hu[phantom.cortical].median() < 2700
    assert -150 < phantom.hu[phantom.trabecular].median() < 150
    assert 70 < phantom.periosteal[1].sum() * 0.12**2 < 170


def test_trabecular_bone_has_the_grey_values_of_a_real_scan(sample_data):
    real = read_bone(sample_data / "bone/scanco/trabecular.AIM").hu()
    drawn = [draw_phantom("distal_radius", seed=seed, slices=5, size=(260, 260)) for seed in range(6)]
    values = torch.cat([phantom.hu[phantom.trabecular] for phantom in drawn]).numpy()
    shares = [10, 25, 50, 75, 90, 99]
    assert np.percentile(values, shares) == pytest.approx(np.percentile(real, shares), abs=200)


def test_an_unknown_site_is_refused_with_the_choices():
    with pytest.raises(InputError, match="distal_radius"):
        draw_phantom("femur")
