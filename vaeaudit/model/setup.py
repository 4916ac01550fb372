"""The model under audit: set up for speed, and measured so that defaults fit its size."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from vaeaudit.adapters.loading import describe_failure, users_code
from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.space import valid_range
from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.interface import on_trial, require_interface
from vaeaudit.model.pipeline import infer
from vaeaudit.model.spec import input_spec
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.hardware import choose_device, free_memory, has_native_bfloat16
from vaeaudit.runtime.torch_state import exact_cudnn, plain_torch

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
    settings: ScoreSettings

    @cached_property
    def footprint(self) -> Footprint:
        with users_code(f"Adapter {type(self.adapter).__name__}: a gradient of one input"):
            return _footprint(self.adapter, self.device)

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
    # cuDNN's recurrent layers have no backward pass in eval mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in adapter.modules())
    with (
        plain_torch(),
        exact_cudnn(chosen, enabled=not recurrent),
        _restored(adapter),
        on_trial(adapter),
    ):
        adapter.float().to(chosen)
        require_interface(adapter)
        _choose_layout(adapter, chosen, own_score=settings.score == "adapter")
        try:
            yield Subject(adapter, chosen, settings)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or not _raised_by_the_model(error):
                raise
            raise AdapterError(
                f"Adapter {type(adapter).__name__} failed{describe_failure(error)}. "
                "`vaeaudit adapter check` may say how to mend it."
            ) from error


def _raised_by_the_model(error: Exception) -> bool:
    """Say whether `error` arose in a backward pass, or in a call that an adapter's code made."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner, module = frame.f_locals.get("self"), frame.f_globals.get("__name__", "")
        users = isinstance(owner, Adapter) and not module.startswith("vaeaudit.")
        if users or module.startswith("torch.autograd"):
            return True
    return False


def _choose_layout(adapter: Adapter, device: torch.device, *, own_score: bool) -> None:
    """Store kernels channels-last, which is faster, unless the model needs the usual layout."""
    kernels = [(p, p.data) for p in adapter.parameters() if p.ndim == 4]
    x = _blank(adapter, device)
    try:
        for kernel, values in kernels:
            kernel.data = values.to(memory_format=torch.channels_last)
        infer(adapter, x).reconstruction()
        if own_score:
            adapter.score(x)
    except Exception:
        # It calls .view() on a convolution's output, or has a fault that the next pass names.
        for kernel, values in kernels:
            kernel.data = values
        if own_score:
            with users_code(f"Adapter {type(adapter).__name__}: score()"):
                adapter.score(x)


def _blank(adapter: Adapter, device: torch.device) -> Tensor:
    return (
        torch.full((1, *adapter.input_shape), 0.5)
        .clamp(*valid_range(input_spec(adapter)))
        .to(device)
    )


def _footprint(adapter: Adapter, device: torch.device) -> Footprint:
    weights = [*adapter.parameters(), *adapter.buffers()]
    own = {weight.untyped_storage().data_ptr() for weight in weights}
    kept: dict[int, int] = {}

    def note(saved: Tensor) -> Tensor:
        storage = saved.untyped_storage()
        if storage.data_ptr() not in own:
            kept[storage.data_ptr()] = storage.nbytes()
        return saved.detach()

    x = _blank(adapter, device)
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
    """Let the audit work on stand-ins for the weights, which it may freeze, cast and move."""
    stand_ins: dict[int, Tensor] = {}

    def stand_in(tensor: Tensor) -> Tensor:
        # What was made under inference_mode can never take part in a gradient.
        values = tensor.clone() if tensor.is_inference() else tensor.detach()
        is_weight = isinstance(tensor, nn.Parameter)
        return nn.Parameter(values, requires_grad=False) if is_weight else values

    held = [
        (module, name, tensor)
        for module in adapter.modules()
        for name, tensor in (
            *module.named_parameters(recurse=False, remove_duplicate=False),
            *module.named_buffers(recurse=False, remove_duplicate=False),
            *((n, t) for n, t in vars(module).items() if torch.is_tensor(t) and t.is_inference()),
        )
    ]
    try:
        for module, name, tensor in held:
            setattr(module, name, stand_ins.setdefault(id(tensor), stand_in(tensor)))
        yield
    finally:
        for module, name, tensor in held:
            setattr(module, name, tensor)
