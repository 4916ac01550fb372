"""The model under audit: set up for speed, and measured so that defaults fit its size."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vaeaudit.adapter import Adapter
from vaeaudit.authoring.interface import on_trial, require_interface
from vaeaudit.batching import Batches
from vaeaudit.data.space import valid_range
from vaeaudit.hardware import choose_device, free_memory, has_native_bfloat16
from vaeaudit.passes import infer
from vaeaudit.settings import ScoreSettings

MIB = 2**20
#: Activations of one batch that a CPU's cache can keep, and that fill a GPU.
_BATCH_BYTES = {"cpu": 24 * MIB, "cuda": 8192 * MIB}
#: Smaller batches spend more on reading the weights than they save in cache.
_EFFICIENT_BATCH = 16
_LARGEST_BATCH = 8192
#: Most input values in a batch. A model of large images may compute its activations again in the
#: backward pass, and then needs many times the memory that it is seen to keep.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**22}
#: With fewer weights than this, a pass is mostly overhead, to which casting would add.
_WORTH_CASTING = 1_000_000


@dataclass(frozen=True)
class Footprint:
    """Bytes that one input's gradient keeps. Unlike a timing, this is the same in every run."""

    encoder: int
    model: int
    weights: int
    latents: tuple[int, ...]


@dataclass(frozen=True)
class Subject:
    adapter: Adapter
    device: torch.device
    footprint: Footprint
    settings: ScoreSettings

    @property
    def may_use_half(self) -> bool:
        """Whether bfloat16 is allowed and would be faster. Each use checks that it does no harm."""
        worth_it = self.footprint.weights >= _WORTH_CASTING
        return self.settings.precision == "auto" and worth_it and has_native_bfloat16(self.device)

    def batches(self, bytes_per_input: int, *, gradients: bool = True) -> Batches:
        if self.settings.batch_size:
            return Batches(self.settings.batch_size)
        cost = max(bytes_per_input, 1)
        wanted = max(_BATCH_BYTES.get(self.device.type, 24 * MIB) // cost, _EFFICIENT_BATCH)
        if not gradients:
            # Only a few layers' activations are alive at a time.
            cost = max(cost // 3, 1)
        # The backward pass and the allocator need about as much again as what is kept.
        fitting = min(free_memory(self.device) // 4, 16384 * MIB) // cost
        if self.device.type == "cpu":
            fitting = min(fitting, 1536 * MIB // cost)
        most = _BATCH_VALUES.get(self.device.type, 2**20) // math.prod(self.adapter.input_shape)
        return Batches(max(1, min(wanted, fitting, most, _LARGEST_BATCH)))


@contextmanager
def prepared(adapter: Adapter, settings: ScoreSettings, device: str) -> Iterator[Subject]:
    """Freeze `adapter` in float32 on `device`, and afterwards put it back as it was."""
    chosen = choose_device(device)
    if not isinstance(adapter, Adapter):
        require_interface(adapter)
    with ExitStack() as stack:
        stack.enter_context(_restored(adapter))
        stack.enter_context(on_trial(adapter))
        stack.enter_context(_exact_arithmetic(adapter))
        stack.enter_context(torch.no_grad())
        adapter.requires_grad_(False).float().to(chosen)
        require_interface(adapter)
        yield Subject(adapter, chosen, _in_fastest_layout(adapter, chosen), settings)


def _in_fastest_layout(adapter: Adapter, device: torch.device) -> Footprint:
    kernels = [(p, p.data) for p in adapter.parameters() if p.ndim == 4]
    try:
        for kernel, values in kernels:
            kernel.data = values.to(memory_format=torch.channels_last)
        return _footprint(adapter, device)
    except RuntimeError:
        # A model that calls .view() on a convolution's output needs the usual layout.
        for kernel, values in kernels:
            kernel.data = values
        return _footprint(adapter, device)


def _footprint(adapter: Adapter, device: torch.device) -> Footprint:
    weights = [*adapter.parameters(), *adapter.buffers()]
    own = {weight.untyped_storage().data_ptr() for weight in weights}
    kept: dict[int, int] = {}

    def note(saved: Tensor) -> Tensor:
        storage = saved.untyped_storage()
        if storage.data_ptr() not in own:
            kept[storage.data_ptr()] = storage.nbytes()
        return saved.detach()

    x = torch.full((1, *adapter.input_shape), 0.5).clamp(*valid_range(adapter)).to(device)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        inference = infer(adapter, x.requires_grad_())
        encoder = sum(kept.values())
        inference.reconstruction()
    return Footprint(
        encoder=encoder + x.nbytes,
        model=sum(kept.values()) + 2 * x.nbytes,
        weights=sum(weight.numel() for weight in weights),
        latents=tuple(posterior.loc.numel() for posterior in inference.posteriors),
    )


@contextmanager
def _restored(adapter: Adapter) -> Iterator[None]:
    parameters = [(p, p.data, p.requires_grad, p.grad) for p in adapter.parameters()]
    buffers = [(module, dict(module.named_buffers(recurse=False))) for module in adapter.modules()]
    for parameter, *_ in parameters:
        parameter.grad = None
    try:
        yield
    finally:
        for parameter, values, trained, gradient in parameters:
            parameter.data = values
            parameter.requires_grad_(trained).grad = gradient
        for module, named in buffers:
            for name, buffer in named.items():
                setattr(module, name, buffer)


@contextmanager
def _exact_arithmetic(adapter: Adapter) -> Iterator[None]:
    """Turn off TF32, and cuDNN's kernels whose result changes from run to run."""
    # cuDNN's recurrent layers have no backward pass in eval mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in adapter.modules())
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(not recurrent, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
