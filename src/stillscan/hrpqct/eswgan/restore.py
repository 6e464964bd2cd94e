"""Corrects a stack with a trained generator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor, nn

from stillscan.hrpqct.framing import Framing
from stillscan.hrpqct.padding import find_padding
from stillscan.hrpqct.simulator.protocols import PaperProtocol
from stillscan.hrpqct.simulator.rescan import rescan, resized
from stillscan.hrpqct.trajectory import Trajectory

MARGIN = 48
"""Pixels around the bone that are corrected with it."""

OVERLAP = 32


def _tiled(network: nn.Module, slices: Tensor, tile: int) -> Tensor:
    """Apply the network in the fewest tiles of at most ``tile`` pixels a side, blended where they overlap."""
    counts = [max(1, math.ceil((size - OVERLAP) / (tile - OVERLAP))) for size in slices.shape[1:]]
    sides = [
        math.ceil((size + (n - 1) * OVERLAP) / n) + (n > 1) for size, n in zip(slices.shape[1:], counts, strict=True)
    ]
    with torch.autocast("cuda", torch.bfloat16, enabled=slices.is_cuda):
        blended = sliding_window_inference(
            slices[:, None],
            sides,
            32 if slices.is_cuda else 1,
            network,
            overlap=[OVERLAP / side if n > 1 else 0 for side, n in zip(sides, counts, strict=True)],
            mode="gaussian",
        )
    return blended[:, 0]  # type: ignore[call-overload]


def _fade(part: slice, size: int) -> Tensor:
    """Weights along one side of the box that fall to zero at its edges, unless those are the image's own."""
    place = torch.arange(size)[part] + 0.5
    rise, fall = place - (part.start or -math.inf), (part.stop if part.stop < size else math.inf) - place
    return (torch.minimum(rise, fall) / (MARGIN / 2)).clamp_max(1)


@torch.no_grad()
def restore(
    stack: Tensor,
    network: nn.Module,
    *,
    tile: int = 384,
    resize: int | None = None,
    blur_spacing_mm: Sequence[float] | None = None,
    progress: Callable[[int], object] | None = None,
) -> Tensor:
    """Correct a (z, y, x) stack slice by slice on the network's device. Returns float32 in the stack's own unit.

    Only a box around the bone is changed, and constant padding within it is not.

    Args:
        resize: the paper's protocol, for a network trained on it: the box is resized to this many pixels a side.
        blur_spacing_mm: the stack's spacing, to give it the blur of the paper's simulation first. A network that was
            trained on that simulation expects it, and a real scan lacks it.
        progress: is called with the number of slices just finished.
    """
    restored, framing = stack.to(torch.float32, copy=True), Framing.of(stack)
    if framing.span <= 0 or not framing.bone_map.any():
        return restored
    device = next(network.eval().parameters()).device
    box = framing.box(MARGIN)
    weights = torch.outer(*map(_fade, box[1:], stack.shape[1:])).to(device) * framing.span
    for chunk in restored[box].split(32 if device.type == "cuda" else 1):
        given = framing.grey(chunk.to(device))
        seen = rescan(given, blur_spacing_mm, Trajectory.still(), PaperProtocol()) if blur_spacing_mm else given
        if resize:
            seen = resized(_tiled(network, resized(seen, (resize, resize)), resize), given.shape[1:])
        else:
            seen = _tiled(network, seen, tile)
        chunk += ((seen - given).masked_fill_(find_padding(given), 0) * weights).to(chunk.device)
        if progress:
            progress(len(chunk))
    return restored
