"""Set a model up for an audit, and afterwards put it back as it was."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.interface import require_declarations, require_interface
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.runtime.hardware import choose_device
from vaeaudit.runtime.torch_state import exact_cudnn, plain_torch
from vaeaudit.runtime.user_code import describe_failure, users_code


@contextmanager
def set_up(adapter: Adapter, settings: ScoreSettings, device: str) -> Iterator[Pipeline]:
    """Yield the pipeline of `adapter`, frozen in eval mode and float32 on `device`."""
    chosen = choose_device(device)
    require_declarations(adapter)
    # cuDNN's recurrent layers have no backward pass in eval mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in adapter.modules())
    with plain_torch(), exact_cudnn(chosen, enabled=not recurrent), _restored(adapter):
        pipeline = Pipeline(adapter.eval().float().to(chosen), settings, chosen)
        require_interface(adapter, pipeline)
        _choose_layout(adapter, pipeline, own_score=settings.score == "adapter")
        try:
            yield pipeline
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or not _raised_by_the_model(error):
                raise
            raise AdapterError(
                f"Adapter {pipeline.name} failed{describe_failure(error)}. "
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


def _choose_layout(adapter: Adapter, pipeline: Pipeline, *, own_score: bool) -> None:
    """Store kernels channels-last, which is faster, unless the model needs the usual layout."""
    kernels, x = [(p, p.data) for p in adapter.parameters() if p.ndim == 4], pipeline.blank()
    try:
        for kernel, values in kernels:
            kernel.data = values.to(memory_format=torch.channels_last)
        pipeline.infer(x).reconstruction()
        if own_score:
            pipeline.own_score(x)
    except Exception:
        # It calls .view() on a convolution's output, or has a fault that the next pass names.
        for kernel, values in kernels:
            kernel.data = values
        if own_score:
            with users_code(f"Adapter {pipeline.name}: score()"):
                pipeline.own_score(x)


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
    modes = [(module, module.training) for module in adapter.modules()]
    validating = Distribution._validate_args
    try:
        # Otherwise a NaN raises inside torch.distributions before anything can name it.
        Distribution.set_default_validate_args(False)
        for module, name, tensor in held:
            setattr(module, name, stand_ins.setdefault(id(tensor), stand_in(tensor)))
        yield
    finally:
        Distribution.set_default_validate_args(validating)
        for module, training in modes:
            module.training = training
        for module, name, tensor in held:
            setattr(module, name, tensor)
