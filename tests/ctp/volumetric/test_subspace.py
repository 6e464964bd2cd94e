import torch

from stillscan.ctp.volumetric.subspace import leading_eigenvectors


def test_matches_a_full_decomposition():
    rotations = torch.linalg.qr(torch.randn(50, 12, 12, generator=torch.Generator().manual_seed(0))).Q
    spectrum = torch.tensor([1e4, 300.0, 20.0, *[1.0] * 9])
    values, vectors = leading_eigenvectors((rotations * spectrum) @ rotations.mT, 3)
    torch.testing.assert_close(values, spectrum[:3].expand(50, -1), rtol=0.01, atol=0)
    assert ((vectors * rotations.mT[:, :3]).sum(2).abs() > 0.99).all()


def test_a_matrix_of_low_rank_still_gives_orthonormal_vectors():
    curve = torch.linspace(1, 2, 8)
    values, vectors = leading_eigenvectors(torch.stack([1e3 * curve.outer(curve), torch.zeros(8, 8)]), 3)
    torch.testing.assert_close(vectors @ vectors.mT, torch.eye(3).expand(2, -1, -1), atol=0.02, rtol=0)
    assert values[:, 1:].abs().max() < 1e-3 * values[0, 0]
