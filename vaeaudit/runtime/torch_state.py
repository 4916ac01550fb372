"""torch's global switches: set as an audit needs them, whatever the caller had, and put back."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

# A switch that is "none" reads as the one above it, so they are cleared from the top down.
_PRECISIONS = (
    ("generic", "all"),
    ("mkldnn", "all"),
    ("cuda", "all"),
    *(("mkldnn", operation) for operation in ("matmul", "conv", "rnn")),
    ("cuda", "matmul"),
)
_CUDNN_PRECISIONS = (("cuda", "conv"), ("cuda", "rnn"))


@contextmanager
def plain_torch() -> Iterator[None]:
    """Compute in true float32, with new tensors on the CPU and no gradients unless asked for."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            stack.enter_context(torch.autocast(device, enabled=False))
        # It would raise at a NaN that the checks are there to name.
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        _clear(_PRECISIONS, stack)
        stack.enter_context(warnings.catch_warnings())
        # Reentrant checkpoints say this of every pass that needs no gradient.
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
        yield


@contextmanager
def exact_cudnn(device: torch.device, *, enabled: bool) -> Iterator[None]:
    """Turn off cuDNN's TF32, and its kernels whose result changes from run to run."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        if device.type == "cuda":
            try:
                stack.enter_context(cudnn.flags(enabled, deterministic=True, allow_tf32=False))
            except RuntimeError:
                # flags() refuses to work once the caller has used fp32_precision.
                _clear(_CUDNN_PRECISIONS, stack)
                switches = {"enabled": enabled, "benchmark": False, "deterministic": True}
                for name, value in switches.items():
                    stack.callback(setattr, cudnn, name, getattr(cudnn, name))
                    setattr(cudnn, name, value)
        yield


def _clear(switches: tuple[tuple[str, str], ...], stack: ExitStack) -> None:
    # Not through torch.backends, whose mkldnn.fp32_precision sets the generic switch instead.
    for switch in switches:
        if (precision := torch._C._get_fp32_precision_getter(*switch)) not in ("none", "ieee"):
            stack.callback(torch._C._set_fp32_precision_setter, *switch, precision)
            torch._C._set_fp32_precision_setter(*switch, "none")
