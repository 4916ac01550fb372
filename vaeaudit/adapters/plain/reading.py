"""Try the ways to call a module until one shows an encoder, a code and a decoder."""

import math
from contextlib import suppress

import torch
from torch import Tensor, nn

from vaeaudit.adapters.plain import codes
from vaeaudit.adapters.plain.calls import JOINED, UNSAMPLED, Call, calls, encoder_of, methods
from vaeaudit.adapters.plain.conventions import POINT
from vaeaudit.adapters.plain.graph import Graph, Unreadable
from vaeaudit.adapters.plain.network import Network, agree, heads
from vaeaudit.adapters.plain.recording import Recording, X, Y, parts_of
from vaeaudit.runtime.user_code import describe_failure

_BATCH = 2


def read(module: nn.Module, shape: tuple[int, ...], posterior: tuple[str, ...] | None) -> Network:
    """Return the proved parts of `module`, for inputs of `shape`. It may change `module`."""
    faults: list[Unreadable] = []
    unsampled: Network | None = None
    stated = posterior not in (None, POINT)
    for method in methods(module):
        # What forward() showed stands, unless the user says what the encoder gives.
        settled = any(_is_final(fault) for fault in faults) or (unsampled and method == JOINED)
        if settled and not (stated and method == JOINED):
            continue
        for call in calls(module, method, shape, posterior):
            try:
                network = _read_call(module, call, shape)
            except Unreadable as fault:
                faults.append(fault)
                if fault.found_code:
                    break
            else:
                if network.code.noise is not None or network.code.tokens or posterior == POINT:
                    return network
                # Another method, such as the loss, may still sample.
                unsampled = unsampled or network
                break
    if unsampled and not stated and not any(_is_final(fault) for fault in faults):
        return unsampled
    none = "it has neither a forward() nor an encoder and a decoder by those names"
    raise max(faults or [Unreadable(none)], key=lambda fault: fault.found_code)


def _is_final(fault: Unreadable) -> bool:
    return fault.found_code and str(fault) != UNSAMPLED


def _read_call(module: nn.Module, call: Call, shape: tuple[int, ...]) -> Network:
    try:
        graph, seen = _traced(module, call, shape)
    except Unreadable:
        raise
    except Exception as error:
        reason = f"{call.name} failed{describe_failure(error)}"
        raise Unreadable(reason, found_code=False) from error
    network = _gaussian(module, call, graph, seen, shape)
    network = network or _deterministic(module, call, graph, seen, shape)
    x = torch.rand(_BATCH + 2, *shape)
    network.prove(module, x, call.blank_condition(len(x)))
    return network


def _traced(module: nn.Module, call: Call, shape: tuple[int, ...]) -> tuple[Graph, Recording]:
    first, second = (
        call.record(module, torch.rand(batch, *shape), call.blank_condition(batch))
        for batch in (_BATCH, _BATCH + 1)
    )
    return Graph(first, second), first


def _gaussian(
    module: nn.Module, call: Call, graph: Graph, seen: Recording, shape: tuple[int, ...]
) -> Network | None:
    if not (code := codes.drawn_code(graph, module, seen)):
        return None
    decoder = graph.after([code.z]) - {code.z}
    found = heads(graph, seen, decoder, math.prod(shape))
    # Beside the mean, a module may return a draw from p(x|z), or each value's loss.
    others = [at for at, step in enumerate(graph.steps) if not step.function and at != Y]
    pure = decoder - graph.after(others, avoiding=[code.z])
    if not found:
        raise _no_reconstruction(call)
    return Network(call, graph, code, [head for head in found if head.step in pure] or found, shape)


def _deterministic(
    module: nn.Module, call: Call, graph: Graph, seen: Recording, shape: tuple[int, ...]
) -> Network:
    found = heads(graph, seen, codes.learned(graph), math.prod(shape))
    if not found:
        raise _no_reconstruction(call)
    output = found[0].step
    graph.plan([output], [X])
    if code := codes.quantised_code(graph, output):
        return Network(call, graph, code, found, shape)
    x, y = seen.values[X], seen.values[Y]
    encoded = [*seen.returned]
    with suppress(Exception):
        encode = encoder_of(module)
        assert encode
        encoded = [*parts_of(encode(x) if y is None else encode(x, y)), *encoded]
    tensors = [part for part in encoded if isinstance(part, Tensor)]
    point = Network(
        call, graph, codes.point_code(graph, output, seen.values, tensors), found, shape
    )
    if call.posterior == POINT:
        return point
    for variant in call.sampling_variants(module):
        if sampling := _sampling(module, variant, point, shape):
            return sampling
    # Eval mode again, which trying the variants left.
    module.eval()
    matrices = {name for name, weight in module.named_parameters() if weight.ndim > 1}
    if codes.has_spare_head(graph, output, matrices):
        raise Unreadable(UNSAMPLED)
    return point


def _sampling(
    module: nn.Module, call: Call, deployed: Network, shape: tuple[int, ...]
) -> Network | None:
    """Return the VAE that `call` shows, if without noise it is the `deployed` network."""
    state = {name: tensor.clone() for name, tensor in module.named_buffers()}
    try:
        graph, seen = _traced(module, call, shape)
    except Exception:
        return None
    finally:
        module.load_state_dict(state, strict=False)
    if not (network := _gaussian(module, call, graph, seen, shape)):
        return None
    x, y = torch.rand(_BATCH, *shape), call.blank_condition(_BATCH)
    # Noise of a fixed size, in training only, is a denoising autoencoder's.
    spread = network.encode(module, x, y)[1]
    assert spread is not None
    fixed = network.weights == deployed.weights
    if fixed and agree(spread, spread.flatten()[0].expand_as(spread)):
        return None
    if not agree(network.reconstruct(module, x, y, 0), deployed.reconstruct(module, x, y, 0)):
        raise Unreadable("it computes its reconstruction in another way when it samples")
    return network


def _no_reconstruction(call: Call) -> Unreadable:
    return Unreadable(f"{call.name} gave nothing of the input's size", found_code=False)
