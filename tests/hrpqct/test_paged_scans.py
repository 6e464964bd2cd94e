import numpy as np
import pytest
from scanco_files import grey_volume, write_isq

from stillscan.hrpqct.inferer import BoneInferer
from stillscan.hrpqct.refocus.method import Status, Verdict
from stillscan.io import paging
from stillscan.io.reading import read_bone
from stillscan.io.scan import Scan


def add_the_stacks_length(stack, out, spacing_mm, *, progress):
    if out is not None:
        out += len(stack)
    return Verdict(Status.CORRECTED, 1.0, 0.0)


@pytest.mark.parametrize("check", [False, True])
def test_a_paged_scan_is_corrected_stack_by_stack(tmp_path, monkeypatch, check):
    voxels = grey_volume((340, 20, 20))
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", voxels.nbytes // 2)
    scan = read_bone(write_isq(tmp_path / "a.isq", voxels))
    assert not scan.voxels.flags.writeable
    corrected = Scan.from_tensor(BoneInferer(refocus=add_the_stacks_length, check=check)(scan.to_tensor(), None))
    assert np.array_equal(
        corrected.voxels, voxels + (not check) * np.repeat([168, 168, 4], [168, 168, 4])[:, None, None]
    )
