"""The ways in which a module may be called on a batch, from the likeliest."""

import copy
import inspect
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.overrides import TorchFunctionMode

from vaeaudit.adapters.plain.conventions import POINT, SPREADS
from vaeaudit.adapters.plain.graph import Unreadable
from vaeaudit.adapters.plain.recording import Recording, parts_of

#: How a batch is handed over, and whether that puts the channels last.
LAYOUTS = ("as it is", "flat", "with the channels last", "without a channel axis")
#: Stands for a method's name where the module's encoder and decoder are joined by us.
JOINED = "encoder and decoder"
# Other methods are never called: one might train the model or write a file.
_WHOLE_PASS = re.compile(r"forward|reconstruct|auto_?encode|loss|elbo|^_?(\w+_)?step$")
_ENCODERS, _DECODERS = ("encode", "encoder", "enc"), ("decode", "decoder", "dec")
_SAMPLING_FLAG = re.compile(r"sampl|determin|stochas|train|noise|use_m(ean|u)|reparam")
_DRAWS = re.compile(r"[kl]|\w*(samples?|particles)", re.IGNORECASE)
_MOST_CLASSES = 100


@dataclass(frozen=True)
class Call:
    method: str
    layout: str = LAYOUTS[0]
    #: None for no condition, 0 for whole labels, or else the number of float columns.
    condition: int | None = None
    #: The batch is a tuple of inputs and labels, as Lightning's steps take it.
    paired: bool = False
    #: A flag of the method that is given the other value, to make it sample.
    flipped: str | None = None
    training: bool = False
    posterior: tuple[str, ...] | None = None

    @property
    def name(self) -> str:
        return f"its {JOINED}" if self.method == JOINED else f"its {self.method}()"

    def arranged(self, x: Tensor) -> Tensor:
        if self.layout == "flat":
            return x.flatten(1)
        if self.layout == "with the channels last":
            return x.movedim(1, -1)
        return x[:, 0] if self.layout == "without a channel axis" else x

    def blank_condition(self, batch: int) -> Tensor | None:
        if self.condition is None:
            return None
        classes = torch.arange(batch) % min(self.condition or 2, 2)
        return torch.eye(self.condition)[classes] if self.condition else classes

    def record(self, module: nn.Module, x: Tensor, y: Tensor | None) -> Recording:
        """Run the module on a batch of the audit's own shape."""
        for part in module.modules():
            # torch's own layers, such as batch norm, stay as they are deployed.
            own = not any(kind.__module__.startswith("torch.nn") for kind in _layer_kinds(part))
            part.training = self.training and own
        x = self.arranged(x).clone(memory_format=torch.contiguous_format)
        recording = Recording(module, x, y)
        validating = Distribution._validate_args
        Distribution.set_default_validate_args(False)
        try:
            with (
                recording,
                warnings.catch_warnings(action="ignore"),
                redirect_stdout(io.StringIO()),
            ):
                recording.returned = list(parts_of(self._run(module, x, y)))
        finally:
            Distribution.set_default_validate_args(validating)
        return recording

    def _run(self, module: nn.Module, x: Tensor, y: Tensor | None) -> Any:
        if self.method == JOINED:
            return _joined(module, x, y, self.posterior)
        method = getattr(module, self.method)
        flags: dict[str, int] = {
            p.name: 1
            for p in _parameters(method)
            if type(p.default) is int and _DRAWS.fullmatch(p.name)
        }
        flags |= {self.flipped: not _flags(method)[self.flipped]} if self.flipped else {}
        if _takes_batch(method):
            labels = torch.zeros(len(x), dtype=torch.int64) if y is None else y
            return method((x, labels) if self.paired else x, *[0] * (_required(method) - 1))
        method = module if self.method == "forward" else method
        return method(x, **flags) if y is None else method(x, y, **flags)

    def sampling_variants(self, module: nn.Module) -> Iterator[Call]:
        """Yield this call as it may be made to sample."""
        if self.method != JOINED:
            yield from (replace(self, flipped=f) for f in _flags(getattr(module, self.method)))
        yield replace(self, training=True)


def methods(module: nn.Module) -> list[str]:
    """Return the methods that may lead from an input to its reconstruction."""
    joined = [JOINED] if encoder_of(module) and _member(module, _DECODERS) else []
    written = [
        name
        for kind in type(module).__mro__
        if not re.match(r"(torch|lightning|pytorch_lightning)\.", kind.__module__)
        for name, member in vars(kind).items()
        if inspect.isfunction(member) and _WHOLE_PASS.search(name)
    ]
    forward = ["forward"] if type(module).forward is not nn.Module.forward else []
    return [*dict.fromkeys(forward + written), *joined]


def calls(
    module: nn.Module, method: str, shape: tuple[int, ...], posterior: tuple[str, ...] | None
) -> Iterator[Call]:
    """Yield the calls of `method` that are worth trying on inputs of `shape`."""
    function = encoder_of(module) if method == JOINED else getattr(module, method)
    layouts = [LAYOUTS[0], *(LAYOUTS[1 : 4 if shape[0] == 1 else 3] if len(shape) > 1 else ())]
    widths = [0, *(k for k in range(1, _MOST_CLASSES + 1) if _may_be_width(module, k))]
    takes_batch, required = _takes_batch(function), _required(function)
    conditions: list[int | None] = [None] if required < 2 or takes_batch else []
    if not takes_batch and (required == 2 or _optional_tensor(function)):
        conditions += widths
    for condition in conditions:
        for layout in layouts:
            call = Call(method, layout, condition, posterior=posterior)
            yield from (replace(call, paired=True), call) if takes_batch else (call,)


def encoder_of(module: nn.Module) -> Callable[..., Any] | None:
    return _member(module, _ENCODERS)


def copied(module: nn.Module) -> nn.Module:
    """Return a float32 copy on the CPU, in eval mode."""
    return duplicated(module).float().cpu().eval()


def duplicated(module: nn.Module) -> nn.Module:
    """Return a copy. Training leaves tensors behind that deepcopy refuses."""

    class Detaching(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
        ) -> Any:
            if func is Tensor.__deepcopy__:
                return args[1].setdefault(id(args[0]), args[0].detach().to("cpu", copy=True))
            return func(*args, **kwargs or {})

    with Detaching():
        return copy.deepcopy(module)


def _joined(
    module: nn.Module, x: Tensor, y: Tensor | None, posterior: tuple[str, ...] | None
) -> Any:
    encode, decode = encoder_of(module), _member(module, _DECODERS)
    assert encode and decode
    parts = list(parts_of(encode(x) if y is None else encode(x, y)))
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if posterior and posterior != POINT:
        tensors = list(tensors[0].chunk(2, dim=1)) if len(tensors) == 1 else tensors
        named = dict(zip(posterior, tensors, strict=False))
        (spread,) = SPREADS.keys() & named.keys()
        z = Normal(named["mean"], SPREADS[spread](named[spread])).rsample()
    elif len(parts) == 1:
        z = tensors[0] if tensors else parts[0].rsample()  # type: ignore[union-attr]
    else:
        raise Unreadable(UNSAMPLED)
    condition = [y] if y is not None and _required(decode) > 1 else []
    try:
        return decode(z, *condition)
    except RuntimeError:
        if posterior:
            raise
        decode(z.chunk(2, dim=1)[0], *condition)
        raise Unreadable(UNSAMPLED) from None


UNSAMPLED = (
    "its encoder gives more than the decoder takes, and no method was seen to sample from that. "
    "Say what the encoder's results are: --posterior mean,logvar or mean,logstd or mean,std, or "
    "--posterior point for a plain autoencoder"
)


def _member(module: nn.Module, names: tuple[str, ...]) -> Callable[..., Any] | None:
    return next((m for name in names if callable(m := getattr(module, name, None))), None)


def _layer_kinds(module: nn.Module) -> list[type]:
    return [kind for kind in type(module).__mro__ if kind not in (nn.Module, nn.Sequential)]


def _parameters(function: Any) -> list[inspect.Parameter]:
    function = function.forward if isinstance(function, nn.Module) else function
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _required(function: Any) -> int:
    return sum(p.default is p.empty for p in _parameters(function))


def _optional_tensor(function: Any) -> bool:
    return any(p.default is None for p in _parameters(function)[1:2])


def _takes_batch(function: Any) -> bool:
    return any("batch" in p.name for p in _parameters(function)[:1])


def _flags(function: Any) -> dict[str, bool]:
    return {
        p.name: p.default
        for p in _parameters(function)
        if isinstance(p.default, bool) and _SAMPLING_FLAG.search(p.name)
    }


def _may_be_width(module: nn.Module, columns: int) -> bool:
    """Say whether some layer takes that many values, alone or beside another layer's results."""
    sides = {side for weight in module.parameters() for side in weight.shape[:2]}
    return any(side - columns in {0, 1, 3, *sides, *(s // 2 for s in sides)} for side in sides)
