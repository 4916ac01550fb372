"""A GPU's rules on the CPU's arithmetic, to find tensors on the wrong device without one.

Meta and fake tensors hold no values, so no search can run on them. Here a storage is only marked
as being on "cuda", and an operation that mixes marked and other tensors fails as it would there.
"""

import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
_TAKE_ANY_DEVICE = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "__set__"}


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._storages = weakref.WeakSet()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        tensors = _tensors((*args, *kwargs.values()))
        there = any(map(self._holds, tensors))
        if name == "__get__" and there:
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (answer := answers.get(getattr(func.__self__, "__name__", ""))) is not None:
                return answer
        if name in ("to", "cpu", "type_as"):
            return self._moved(name, *args, **kwargs)
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert a cuda tensor to numpy")
        if there and name not in _TAKE_ANY_DEVICE:
            self._require_one_device(name, args, tensors)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        if there and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: a CPU generator for a cuda tensor")
        result = func(*args, **kwargs)
        if there and name != "copy_":
            self._storages.update(tensor.untyped_storage() for tensor in _tensors(result))
        return result

    def _holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def _require_one_device(self, name, args, tensors):
        # Indices, single numbers and what is copied into a slice may stay on the host.
        if name == "__setitem__" and not _tensors(args[1]):
            return
        if name in ("__getitem__", "__setitem__"):
            tensors = [t for t in (args[0], *args[2:]) if isinstance(t, Tensor)]
        if any(tensor.ndim and not self._holds(tensor) for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors on one device, found cuda and cpu")

    def _moved(self, name, tensor, *args, device=None, **kwargs):
        there, rest = self._holds(tensor) and name != "cpu", []
        for argument in (*args, device):
            if isinstance(argument, Tensor):
                there, rest = self._holds(argument), [argument.dtype]
            elif isinstance(argument, str | torch.device):
                there = torch.device(argument).type == "cuda"
            elif isinstance(argument, torch.dtype):
                rest = [argument]
        kwargs["copy"] = kwargs.get("copy") or there != self._holds(tensor)
        moved = tensor.to("cpu", *rest, **kwargs)
        if there:
            self._storages.add(moved.untyped_storage())
        return moved
