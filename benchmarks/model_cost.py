"""What an attack's passes through the model cost by themselves."""

from contextlib import contextmanager, nullcontext
from functools import cache, partial
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import timed
from vaeaudit.model.passes import infer
from vaeaudit.runtime.hardware import in_bfloat16


@contextmanager
def recorded_passes(adapter):
    """Collect (inputs, with a gradient, in bfloat16) for each batch that enters the model."""
    passes, bottom_up = [], adapter.bottom_up

    def noting(x):
        passes.append((len(x), x.requires_grad, torch.is_autocast_enabled(x.device.type)))
        return bottom_up(x)

    with patch.object(adapter, "bottom_up", noting):
        yield passes


def replayed_seconds(cell, passes, decodes):
    """Return the seconds of `passes` with no objective and no search around them."""
    return timed(lambda: [_bare_pass(cell, decodes, *one) for one in passes])[1]


def winograd_speed(cell, count, decodes):
    """Return how many times as fast a gradient of `count` inputs is with our convolutions."""
    plain, ours = (
        min(
            timed(partial(_bare_pass, cell, decodes, count, True, False, fast))[1] for _ in range(3)
        )
        for fast in (False, True)
    )
    return plain / ours


def floor_seconds(cell, passes, decodes, half):
    """Return the FLOPs of `passes` over the machine's rate for large matrix products."""
    flops = {}
    for gradient in (False, True):
        with FlopCounterMode(display=False) as counter:
            _bare_pass(cell, decodes, 1, gradient, False)
        flops[gradient] = counter.get_total_flops()
    total = sum(count * flops[gradient] for count, gradient, _ in passes)
    return total / matrix_rate(cell.pipeline.device, torch.bfloat16 if half else torch.float32)


@cache
def matrix_rate(device, dtype):
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(timed(lambda: matrix @ matrix)[1] for _ in range(5))


def _bare_pass(cell, decodes, count, gradient, half, winograd=True):
    inputs = cell.context.clean.inputs
    x = inputs[torch.arange(count) % len(inputs)].requires_grad_(gradient)
    kernels = cell.pipeline.winograd.in_use() if gradient and winograd else nullcontext()
    with torch.set_grad_enabled(gradient), kernels:
        with in_bfloat16(x.device, half):
            inference = infer(cell.adapter, x, cell.case.k_a)
            code = inference.code()
            total = (inference.reconstruction() if decodes else code.mean + code.std).sum()
        if gradient:
            total.backward()
