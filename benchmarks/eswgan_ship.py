"""Turns trained ESWGAN-GP weights into the shipped ones: half the correction, stored in half precision.

    python benchmarks/eswgan_ship.py runs/second/model.pt bundles/hrpqct_motion_correction/models/model.pt

A generator that has seen only phantoms smooths real bone too much. Both of its branches end in a linear layer, so
halving those layers halves what it changes.
"""

import sys

import torch

LAST_LAYERS = ("head.", "edges.layers.4.")

if __name__ == "__main__":
    trained = torch.load(sys.argv[1], weights_only=True)
    halved = {name: tensor / 2 if name.startswith(LAST_LAYERS) else tensor for name, tensor in trained.items()}
    torch.save({name: tensor.half() for name, tensor in halved.items()}, sys.argv[2])
