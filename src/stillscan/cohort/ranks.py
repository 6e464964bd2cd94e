"""Shares scans out over the processes that ``torchrun`` starts."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_first_rank() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def share_out(items: Sequence[Item], work: Callable[[Sequence[Item]], list[Result]]) -> list[Result]:
    """Gives each rank every n-th item to work on. Every rank gets all the results, in the items' order."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return work(items)
    import torch.distributed as dist

    # The ranks wait for the slowest, however long its scans take.
    dist.init_process_group("gloo", timeout=timedelta(days=30))
    try:
        size = dist.get_world_size()
        agreed = [items]
        dist.broadcast_object_list(agreed)
        shares: list = [None] * size
        dist.all_gather_object(shares, work(agreed[0][dist.get_rank() :: size]))
        return [shares[index % size][index // size] for index in range(len(agreed[0]))]
    finally:
        dist.destroy_process_group()
