import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import ndimage
from torch import nn

from stillscan.errors import InputError
from stillscan.hrpqct.eswgan.critic import PatchCritic, UNetCritic
from stillscan.hrpqct.eswgan.generator import CircleGenerator, EdgeBranch, Generator, SelfAttention
from stillscan.hrpqct.eswgan.losses import gradient_penalty, histogram_error, joint_sparsity, score
from stillscan.hrpqct.eswgan.perceptual import PerceptualLoss


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.rand(2, 1, 21, 34)


def test_the_default_generator_has_the_papers_size():
    assert sum(parameter.numel() for parameter in Generator().parameters()) == pytest.approx(3.6e6, rel=0.01)


def test_generators_start_as_the_identity_and_script(images):
    assert torch.equal(CircleGenerator([4, 4])(images), images)
    generator = Generator([4, 8, 8, 8], key_step=4, residual_blocks=1)
    assert torch.equal(generator(images), images)
    for parameter in generator.parameters():
        nn.init.normal_(parameter, std=0.2)
    assert torch.allclose(torch.jit.script(generator)(images), generator(images), atol=1e-5)


def test_attention_is_the_plain_softmax_product():
    torch.manual_seed(0)
    block, features = SelfAttention(256), torch.randn(1, 256, 5, 7)
    nn.init.ones_(block.gate)
    query, key, value = (layer(features)[0].flatten(1) for layer in (block.query, block.key, block.value))
    attended = (value @ (query.T @ key).softmax(1).T).view(1, -1, 5, 7)
    assert torch.allclose(block(features), features + block.mix(attended), atol=1e-5)


def test_the_edge_map_is_the_sobel_magnitude(images):
    wanted = np.hypot(*(ndimage.sobel(images[1, 0].numpy(), axis, mode="nearest") for axis in (0, 1))) / 4
    assert np.allclose(EdgeBranch(4).magnitude(images)[1, 0], wanted, atol=1e-4)


def test_the_penalty_of_a_linear_critic_is_known(images):
    critic = nn.Conv2d(1, 1, 1)
    nn.init.constant_(critic.weight, 3 * (21 * 34) ** 0.5)
    assert gradient_penalty(critic, images, 1 - images).item() == pytest.approx((3 - 1) ** 2, rel=1e-4)


@pytest.mark.parametrize("kind", [PatchCritic, UNetCritic])
def test_critics_score_each_image_alone_and_learn_from_the_penalty(images, kind):
    critic = kind([4, 8])
    assert torch.allclose(score(critic, images)[:1], score(critic, images[:1]), atol=1e-6)
    gradient_penalty(critic, images, 1 - images).backward()
    assert next(critic.parameters()).grad.abs().sum() > 0


def test_the_histogram_error_sees_how_much_bone_there_is_and_not_where():
    plates = (torch.arange(64) % 16 // 4 == 1).float().expand(1, 1, 64, 64)
    assert histogram_error(plates.mT, plates) == pytest.approx(0, abs=1e-5)
    assert histogram_error(plates + 0.1, plates) == pytest.approx(np.log1p(0.01 / 3e-4), rel=1e-4)
    assert histogram_error(torch.full_like(plates, 0.25), plates) > 5


def test_joint_sparsity_of_ramps():
    ramp = torch.arange(8.0).expand(1, 1, 8, 8)
    assert joint_sparsity(ramp, 4 * ramp) == 0.5 * 1 + 0.5 * 3


@pytest.mark.parametrize("last", [14, 16])
def test_the_perceptual_loss_reads_either_vgg_to_the_end_of_its_third_block(tmp_path, images, last):
    """Layers that pass the red channel on leave its normalised, twice pooled difference in one of 256 maps."""
    widths = {0: (64, 3), 2: (64, 64), 5: (128, 64), 7: (128, 128), 10: (256, 128)}
    layers = {}
    for index in (*widths, *range(12, last + 1, 2)):
        weight = torch.zeros(*widths.get(index, (256, 256)), 3, 3)
        weight[0, 0, 1, 1] = 2 if index == last else 1
        layers |= {f"features.{index}.weight": weight, f"features.{index}.bias": torch.zeros(len(weight))}
    save_file(layers, tmp_path / "vgg.safetensors")
    loss = PerceptualLoss(str(tmp_path / "vgg.safetensors"))
    assert loss(images + 1.1, images + 1).item() == pytest.approx(2 * 0.1 / 0.229 / 256, rel=1e-3)


def test_missing_vgg_weights_are_never_replaced_by_random_ones(tmp_path, monkeypatch):
    def offline(*names):
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.warns(match="uses VGG16"), pytest.raises(InputError, match="could not be downloaded"):
        PerceptualLoss("auto")
    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="neither VGG19 nor VGG16"):
        PerceptualLoss(str(tmp_path / "other.safetensors"))
