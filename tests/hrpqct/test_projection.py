import numpy as np
import pytest
import torch

from stillscan.hrpqct.projection import Projector

CPU = torch.device("cpu")


def blob(shape, row, column, sigma):
    y, x = (torch.arange(n) - (n - 1) / 2 for n in shape)
    return torch.exp(-((y[:, None] - row) ** 2 + (x - column) ** 2) / (2 * sigma**2))


@pytest.mark.parametrize("shape", [(48, 48), (41, 60), (57, 39)])
def test_a_gaussian_projects_to_its_analytic_profile(shape):
    projector = Projector(shape, 30, CPU)
    sinogram = projector.project(blob(shape, 6.0, -4.5, 2.0)[..., None])[..., 0]
    angle = projector.angle_rad[:, None]
    offset = torch.arange(projector.cells) - (projector.cells - 1) / 2 - (6.0 * angle.cos() + 4.5 * angle.sin())
    assert torch.allclose(sinogram, np.sqrt(2 * np.pi) * 2 * torch.exp(-(offset**2) / 8), atol=0.01)


def test_reconstruction_inverts_projection_and_keeps_paired_slices_apart():
    shape = (50, 45)
    images = torch.stack([blob(shape, *at, 1.5) - blob(shape, 0, 0, 1.5) for at in ((9, 3), (-7, 8), (2, -11))], -1)
    projector = Projector(shape, 80, CPU)
    assert torch.allclose(projector.reconstruct(projector.project(images)), images, atol=0.004)


def test_reconstruction_is_the_adjoint_of_ramp_filtered_projection():
    generator = torch.Generator().manual_seed(0)
    projector = Projector((20, 27), 24, CPU)
    image, sinogram = (
        torch.randn(20, 27, 2, generator=generator),
        torch.randn(24, projector.cells, 2, generator=generator),
    )
    forward = (projector.project(image, projector.ramp) * sinogram).sum() * np.pi / 24
    assert forward.item() == pytest.approx((projector.reconstruct(sinogram) * image).sum().item(), rel=1e-3)
