import numpy as np
import pytest
import torch
from scipy import ndimage
from sewar.full_ref import vifp
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from stillscan.hrpqct.image_quality import BEST_PSNR_DB, SMALLEST_SLICE, image_quality

RANGE = 4000.0


def textured(seed, shape=(2, 70, 91)):
    rng = np.random.default_rng(seed)
    reference = RANGE * (0.4 + ndimage.gaussian_filter(rng.normal(size=shape), (0, 2, 2)))
    reference[:, :25, :25] = 0
    return reference, rng


@pytest.mark.parametrize("fault", ["noise", "blur", "shift", "contrast", "negative"])
def test_matches_scikit_image_and_sewar(fault):
    reference, rng = textured(1)
    image = {
        "noise": reference + rng.normal(0, 150, reference.shape),
        "blur": ndimage.gaussian_filter(reference, (0, 1.5, 1.5)),
        "shift": np.roll(reference, 2, -1),
        "contrast": 1.3 * reference,
        "negative": RANGE - reference,
    }[fault]
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    pairs = list(zip(reference, image, strict=True))
    expected = {
        "psnr_db": np.mean([peak_signal_noise_ratio(a, b, data_range=RANGE) for a, b in pairs]),
        "ssim": np.mean([structural_similarity(a, b, data_range=RANGE, **window) for a, b in pairs]),
        "vif": np.mean([vifp(a * 255 / RANGE, b * 255 / RANGE) for a, b in pairs]),
    }
    found = image_quality(torch.from_numpy(image).float(), torch.from_numpy(reference).float(), RANGE)
    assert found == pytest.approx(expected, abs=1e-5)


def test_an_image_is_perfect_against_itself_down_to_the_smallest_size():
    reference = torch.from_numpy(textured(2, (1, SMALLEST_SLICE, SMALLEST_SLICE))[0])
    assert image_quality(reference, reference, RANGE) == pytest.approx({"psnr_db": BEST_PSNR_DB, "ssim": 1, "vif": 1})
