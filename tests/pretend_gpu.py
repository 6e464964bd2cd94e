"""A stand-in for a CUDA device. It computes on the CPU, but tracks where each tensor would lie.

Code takes its branches for CUDA, and fails where CUDA would: on tensors of both places in one operation, and on NumPy's
view of the device. It says nothing of CUDA's own kernels, their precision or their speed.
"""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
WAITS = {"item", "tolist", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}
MAY_MIX = {"copy_", "view_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(result, gpu):
    for tensor in tensors_in(result) if gpu else ():
        tensor.untyped_storage().on_gpu = True
    return result


class PretendGpu(TorchFunctionMode):
    """``waits`` counts, by name, the calls that make the host wait for the device."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.waits = Counter()
        for name, answer in {"is_available": True, "device_count": 1, "is_bf16_supported": True}.items():
            monkeypatch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        for name in ("set_device", "synchronize"):
            monkeypatch.setattr(torch.cuda, name, lambda *args: None)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        given = tensors_in(args, kwargs)
        gpu = any(map(on_gpu, given))
        if name == "__get__" and gpu and func.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name in ("to", "cpu"):
            return self.moved(*args, **kwargs) if name == "to" else self.moved(args[0], CPU)
        if kwargs.get("device") is not None:
            wanted = torch.device(kwargs["device"]).type == "cuda"
            result = func(*args, **{**kwargs, "device": CPU})
            return placed(result.clone() if name == "as_tensor" and wanted != gpu else result, wanted)
        if gpu:
            self.check(name, args, given)
        result = func(*args, **kwargs)
        return placed(result, on_gpu(given[0]) if name in MAY_MIX and given else gpu)

    def check(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot see a tensor on the GPU")
        if name in ("__getitem__", "__setitem__"):
            mixed = not on_gpu(args[0]) and any(on_gpu(index) and index.ndim for index in tensors_in(args[1]))
        else:
            mixed = name not in MAY_MIX and any(tensor.ndim and not on_gpu(tensor) for tensor in given)
        if mixed:
            raise RuntimeError(f"{name} was given tensors on the CPU and on the GPU")
        if name in WAITS or (name in ("copy_", "__setitem__") and not on_gpu(args[0])):
            self.waits[name] += 1

    def moved(self, tensor, *args, **kwargs):
        wanted = on_gpu(tensor)
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor | torch.device | str):
                wanted = on_gpu(value) if isinstance(value, torch.Tensor) else torch.device(value).type == "cuda"

        def local(value):
            return CPU if isinstance(value, torch.device | str) else value

        result = tensor.to(*map(local, args), **{key: local(value) for key, value in kwargs.items()})
        self.waits["to"] += on_gpu(tensor) and not wanted
        return placed(result if wanted == on_gpu(tensor) else result.clone(), wanted)
