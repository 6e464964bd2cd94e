import pytest
import torch

from stillscan.hrpqct.padding import find_padding, level_beside


def test_padding_of_any_value_is_found_and_saturated_bone_is_not():
    image = (30 + 150 * torch.randn(2, 40, 50, generator=torch.Generator().manual_seed(0))).short()
    expected = torch.zeros_like(image, dtype=torch.bool)
    image[:, :, :9], image[1, 30:, 40:], image[:, 15:20, 20:25] = -1000, 0, 3000
    expected[:, :, :9], expected[1, 30:, 40:] = True, True
    padding = find_padding(image, below=1500)
    assert torch.equal(padding, expected)
    assert level_beside(image, padding) == pytest.approx(30, abs=40)
