"""Inputs as they were before any preparation, on which a later release's own is tested."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vaeaudit.auditing.cases import roles_of
from vaeaudit.data.inputs import Draw, Space
from vaeaudit.data.prepare import Preparation
from vaeaudit.data.space import within
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError
from vaeaudit.result import Result
from vaeaudit.result.comparable import INPUT_TOLERANCE

#: No more originals are kept once they take this much room.
MAX_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Original:
    #: Of the tensor `clean`.
    row: int
    name: str
    #: None if preparing it changed nothing.
    packed: np.ndarray | None
    in_model_units: bool

    @classmethod
    def of(cls, row: int, name: str, x: Tensor, clean: Tensor, in_model_units: bool) -> Original:
        packed = None
        if not torch.equal(x, clean):
            pixels = (x * 255).round().to(torch.uint8)
            packed = np.ascontiguousarray(pixels if torch.equal(pixels / 255, x) else x)
        return cls(row, name, packed, in_model_units)

    @property
    def tensor_name(self) -> str:
        return _tensor_name(self.row)

    def values(self, clean: Tensor) -> Tensor:
        if self.packed is None:
            return clean[self.row]
        x = torch.tensor(self.packed)
        return x / 255 if x.dtype == torch.uint8 else x

    def becomes(self, clean: Tensor, wanted: Tensor, prepare: Preparations, space: Space) -> bool:
        """Say whether `prepare` turns this input of `clean` into its row of `wanted`."""
        x = self.values(clean)[None].clone()
        prepared = prepare[self.in_model_units](x, [self.name])[0][0]
        try:
            prepared = within(prepared[None], space.low, space.high, [self.name], space.features)[0]
        except InputError:
            return False
        return are_same(prepared, wanted[self.row], space)


#: By whether the input is in the model's units.
Preparations = dict[bool, Preparation]


def preparations(spec: InputSpec) -> Preparations:
    return {units: Preparation(spec, in_model_units=units) for units in (False, True)}


def are_same(one: Tensor, other: Tensor, space: Space) -> bool:
    """Say whether prepared inputs differ by no more than rounding."""
    if one.shape != other.shape:
        return False
    slack = INPUT_TOLERANCE * space.scale + 1e-6 * other.abs()
    return bool(((one - other).abs() <= slack).all())


def clean_inputs(draw: Draw) -> Tensor:
    return torch.cat([inputs.values for inputs in roles_of(draw).values()])


def read_originals(spec: InputSpec, draw: Draw) -> list[Original]:
    """Read the drawn inputs again, and return the originals that fit and that reproduce them."""
    if draw.generated:
        return []
    return _capped(_reproducing(spec, draw))


def stored_originals(result: Result) -> list[Original]:
    tensors = result.tensors()
    return [
        Original(row, info.name, tensors.get(_tensor_name(row)), info.in_model_units)
        for row, info in enumerate(result.record.inputs)
        if info.original
    ]


def rebased(originals: list[Original], old: Tensor, new: Tensor) -> list[Original]:
    """Return the originals of the inputs `old` as those of the same inputs in another range."""
    return _capped(
        Original.of(o.row, o.name, o.values(old), new[o.row], o.in_model_units) for o in originals
    )


def _reproducing(spec: InputSpec, draw: Draw) -> Iterator[Original]:
    clean, prepare = clean_inputs(draw), preparations(spec)
    sets = roles_of(draw).values()
    readers = [pair for each in sets for pair in zip(each.names, each.originals, strict=False)]
    for row, (name, read) in enumerate(readers):
        x = read()
        for in_model_units in (False, True):
            original = Original.of(row, name, x, clean[row], in_model_units)
            try:
                if original.becomes(clean, clean, prepare, draw.space):
                    yield original
                    break
            except InputError:
                continue


def _capped(originals: Iterable[Original]) -> list[Original]:
    kept, size = [], 0
    for original in originals:
        kept.append(original)
        size += 0 if original.packed is None else original.packed.nbytes
        if size >= MAX_BYTES:
            break
    return kept


def _tensor_name(row: int) -> str:
    return f"original_{row}"
