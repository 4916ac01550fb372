"""What a module's code does not say of itself: given as options, or found and then recorded."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from vaeaudit.errors import InputError

#: The standard deviation, from each thing that an encoder may give for it.
SPREADS: dict[str, Callable[[Tensor], Tensor]] = {
    "logvar": lambda values: torch.exp(0.5 * values),
    "logstd": torch.exp,
    "std": lambda values: values,
    "var": torch.sqrt,
    "softplus": softplus,
}
POINT = ("point",)
OUTPUTS = ("mean", "logits", "probabilities", "tanh")


@dataclass(frozen=True)
class Range:
    """The values of black and white that a model was trained on: one, or one a channel."""

    black: tuple[float, ...]
    white: tuple[float, ...]
    text: str

    @classmethod
    def of(cls, text: str) -> Self:
        """Read `-1:1`, or `mean=0.5,0.4,0.3;std=0.2,0.2,0.2` as torchvision's Normalize."""
        text = re.sub(r"[\s()\[\]]", "", text)
        try:
            if given := re.fullmatch(r"mean=(.+?)[;,]+std=(.+?),?", text):
                mean, std = ([float(n) for n in part.split(",")] for part in given.groups())
                ends = [(-m / s, (1 - m) / s) for m, s in zip(mean, std, strict=True)]
            else:
                low, high = map(float, re.split("[:,]", text))
                ends, text = [(low, high)], f"{low:.9g}:{high:.9g}"
            if all(-math.inf < low < high < math.inf for low, high in ends):
                return cls(tuple(low for low, _ in ends), tuple(high for _, high in ends), text)
        except ValueError, ZeroDivisionError:
            pass
        raise InputError(
            f"Cannot use {text!r} as --input-range. Give black and white, as -1:1, or the "
            "normalisation, as mean=0.5,0.4,0.3,std=0.2,0.2,0.2."
        )

    def ends(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return black and the way to white, to broadcast with a batch of images."""
        if len(self.black) not in (1, like.shape[1]):
            raise InputError(
                f"--input-range has {len(self.black)} channels, but the images have "
                f"{like.shape[1]}. Give one value, or one for each."
            )
        black, white = torch.tensor([self.black, self.white], device=like.device)[..., None, None]
        return black, white - black

    def from_unit(self, x: Tensor) -> Tensor:
        if self == UNIT:
            return x
        black, width = self.ends(x)
        return black + width * x

    def to_unit(self, x: Tensor) -> Tensor:
        if self == UNIT:
            return x
        black, width = self.ends(x)
        return (x - black) / width


UNIT = Range.of("0:1")


@dataclass(frozen=True)
class Output:
    """Which of a module's outputs of the input's size is the reconstruction, and in what units."""

    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.kind}:{self.index + 1}" if self.index else self.kind

    def mean(self, values: Tensor, inputs: Range) -> Tensor:
        """Return the reconstruction in the units of the audit's data."""
        if self.kind == "mean":
            return inputs.to_unit(values)
        if self.kind == "tanh":
            return (values + 1) / 2
        return values.sigmoid() if self.kind == "logits" else values


@dataclass(frozen=True)
class Conventions:
    """None is not yet known. Only `posterior` may stay so."""

    input_shape: tuple[int, ...] | None = None
    input_range: Range | None = None
    output: Output | None = None
    #: What the encoder's results are, in order, or POINT.
    posterior: tuple[str, ...] | None = None

    @classmethod
    def of(cls, input_shape: Any, input_range: Any, output: Any, posterior: Any) -> Self:
        """Read the options, as text or as sequences."""
        return cls(
            None if input_shape is None else _shape(str(input_shape)),
            None if input_range is None else Range.of(str(input_range)),
            None if output is None else _output(str(output)),
            None if posterior is None else _posterior(str(posterior)),
        )

    def as_options(self) -> dict[str, int | bool | str]:
        options = {
            "input_shape": ",".join(map(str, self.input_shape or ())),
            "input_range": self.input_range.text if self.input_range else "",
            "output": str(self.output or ""),
            "posterior": ",".join(self.posterior or ()),
        }
        return {name: value for name, value in options.items() if value}


def _shape(text: str) -> tuple[int, ...]:
    sides = re.split(r"[\s,x×]+", text.removeprefix("torch.Size").strip("()[], "))
    if len(sides) > 3 or not all(side.isdecimal() and int(side) for side in sides):
        raise InputError(
            f"Cannot use {text!r} as --input-shape. Give channels,height,width for images, the "
            "number of features for rows, or channels,time for windows."
        )
    return tuple(map(int, sides))


def _output(text: str) -> Output:
    given = re.fullmatch(rf"({'|'.join(OUTPUTS)})(?::([1-9]))?", text.strip().lower())
    if not given:
        raise InputError(f"Cannot use {text!r} as --output. Give one of {', '.join(OUTPUTS)}.")
    return Output(given[1], int(given[2] or 1) - 1)


def _posterior(text: str) -> tuple[str, ...]:
    parts = tuple(re.findall(r"\w+", text.lower()))
    named = {part for part in parts if part != "_"}
    is_pair = len(parts) - parts.count("_") == 2 and "mean" in named and named & SPREADS.keys()
    if not is_pair and parts != POINT:
        raise InputError(
            f"Cannot use {text!r} as --posterior. Name the encoder's results in order, as "
            f"mean,logvar: one mean, one of {', '.join(SPREADS)}, and _ for any other. A plain "
            "autoencoder is point."
        )
    return parts
