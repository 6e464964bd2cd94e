import numpy as np
import pytest
import torch
from torch import nn

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.hrpqct.eswgan.restore import restore
from stillscan.hrpqct.framing import Framing
from stillscan.hrpqct.phantom import draw_phantom
from stillscan.hrpqct.simulator.protocols import PaperProtocol
from stillscan.hrpqct.simulator.rescan import rescan
from stillscan.hrpqct.trajectory import Trajectory


@pytest.fixture(scope="module")
def bone():
    return draw_phantom("diaphyseal_radius", seed=1, slices=2, voxel_mm=0.15, size=(131, 150))


def pointwise(gain, offset):
    layer = nn.Conv2d(1, 1, 1)
    nn.init.constant_(layer.weight, gain)
    nn.init.constant_(layer.bias, offset)
    return layer


def test_the_levels_are_those_of_tissue_and_cortex_even_in_wide_air(bone):
    for stack in (bone.hu, nn.functional.pad(bone.hu, (200,) * 4, value=-1000)):
        framing = Framing.of(stack)
        assert framing.tissue == pytest.approx(0, abs=120)
        assert framing.bone == pytest.approx(bone.hu[bone.cortical].median().item(), rel=0.15)


@pytest.mark.parametrize("tile", [64, 100, 384])
def test_tiles_leave_no_trace(bone, tile):
    framing = Framing.of(bone.hu)
    wanted = bone.hu + framing.span * (0.5 * framing.grey(bone.hu) + 0.1)
    assert torch.allclose(restore(bone.hu, pointwise(1.5, 0.1), tile=tile), wanted, atol=0.05)


def test_any_linear_unit_gives_the_same_correction(bone):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.Tanh())
    assert torch.allclose(restore(2 * bone.hu + 1900, network), 2 * restore(bone.hu, network) + 1900, atol=0.1)


def test_padding_and_scans_without_bone_stay_as_they_are(bone):
    padded = nn.functional.pad(bone.hu.short(), (9, 9, 9, 9), value=-1000)
    changed = restore(padded, pointwise(1, 0.1)) != padded
    assert changed[:, 9:-9, 9:-9].all()
    assert changed.sum() == bone.hu.numel()
    assert not restore(torch.zeros(2, 40, 40), pointwise(1, 0.1)).any()


def test_the_papers_protocol_blurs_and_resizes_first(bone):
    blurred = rescan(bone.hu, bone.spacing_mm, Trajectory.still(), PaperProtocol())
    restored = restore(bone.hu, pointwise(1, 0), resize=256, blur_spacing_mm=bone.spacing_mm)
    assert (restored - blurred).std() < 0.1 * (bone.hu - blurred).std()


def test_the_shipped_weights_repair_the_papers_protocol(bone):
    generator = build(parse_config(HRPQCT, ["inference", "paper_protocol"], method="eswgan", device="cpu"), "network")
    protocol = PaperProtocol(angle_deg=-6.0)
    moved = rescan(bone.hu, bone.spacing_mm, protocol.draw(np.random.default_rng(0)), protocol)
    assert (restore(moved, generator, resize=256) - bone.hu).std() < 0.9 * (moved - bone.hu).std()
