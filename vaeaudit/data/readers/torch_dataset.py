"""Read a torch Dataset, or the one behind a DataLoader."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data

from vaeaudit.common.text import counted
from vaeaudit.data.arrays.images import channels_first, leaves_unit_range, white_of
from vaeaudit.data.arrays.keys import input_keys, label_key
from vaeaudit.data.arrays.stored import Array, StoredArray, as_float
from vaeaudit.data.labels import Labels
from vaeaudit.data.readers.fitting import oriented
from vaeaudit.data.readers.image_files import decode
from vaeaudit.data.source import NotedBatch, Request, Source, chunks, listed
from vaeaudit.errors import InputError

#: An iterable dataset cannot be read out of order, so its start is held in memory.
MAX_ITERATED_ITEMS, MAX_ITERATED_VALUES = 100_000, 2**28
#: Items, spread over the data, that show its units and whether its `targets` are its labels.
_PROBED = 64
# They change the order or the frequency of items, but not which ones are the data.
_WHOLE_SAMPLERS = (
    torch_data.SequentialSampler,
    torch_data.RandomSampler,
    torch_data.WeightedRandomSampler,
    torch_data.DistributedSampler,
)

#: An input and its label, which may be None.
Item = tuple[Array | Image, Any]


def read(data: Any, labels: Any, request: Request) -> Source:
    loader = data if isinstance(data, torch_data.DataLoader) else None
    dataset = data if loader is None else loader.dataset
    if isinstance(dataset, torch_data.IterableDataset):
        items, notes = _iterated(dataset, loader, request)
        return _Items(items.__getitem__, range(len(items)), labels, None, request, notes)

    def item(position: int) -> Item:
        with _users_code(f"data[{position}]", seed=position):
            return _split(_collated(dataset[position], loader), request)

    with _users_code("the Dataset's length", seed=0):
        positions = _positions(dataset, loader)
    return _Items(item, positions, labels, _listed_labels(dataset), request, [])


class _Items(Source):
    """The items at `positions` of a dataset. `listed_labels` may be those of all its items."""

    def __init__(
        self,
        item: Callable[[int], Item],
        positions: Sequence[int],
        labels: Any,
        listed_labels: Sequence[Any] | None,
        request: Request,
        notes: list[str],
    ) -> None:
        super().__init__(Labels.from_array(labels, len(positions), "data"), notes)
        self._item, self._positions, self._request = item, positions, request
        if not len(positions):
            raise InputError("The Dataset holds no items. Give one that has some.")
        probed = positions[:: math.ceil(len(positions) / _PROBED)]
        # Of each probed item only its range is kept, since images may be large.
        self._white, seen = 1, []
        for position in probed:
            x, label = item(position)
            seen.append(_plain_label(label))
            if request.spec.is_image and not isinstance(x, Image):
                stored = StoredArray(f"data[{position}]", x[None])
                self._white = max(self._white, white_of(stored))
                self.in_model_units |= "float" in stored.type_name and leaves_unit_range(x[None])
        if self.in_model_units:
            self.notes.append(
                "The items leave [0, 1], so they are taken to be in the model's units."
            )
        if self.labels is None and any(found is not None for found in seen):
            known = listed_labels or []
            if len(known) > positions[-1] and [_plain_label(known[at]) for at in probed] == seen:
                every = (known[at] for at in positions)
            else:
                every = (item(at)[1] for at in positions)
            plain = np.array([_plain_label(each) for each in every], object)
            self.labels = Labels.from_array(plain, len(self), "data")

    def __len__(self) -> int:
        return len(self._positions)

    def name(self, index: int) -> str:
        return f"data[{self._positions[index]}]"

    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        spec = self._request.spec
        if spec.is_image:
            yield from map(self._one, indices.tolist())
            return
        for run in chunks(len(indices), math.prod(spec.input_shape)):
            batches, notes = zip(*map(self._one, indices[run].tolist()), strict=True)
            if len({batch.shape for batch in batches}) == 1:
                yield torch.cat(batches), notes[0]
            else:
                yield from zip(batches, notes, strict=True)

    def _one(self, index: int) -> NotedBatch:
        x, name, spec = self._item(self._positions[index])[0], self.name(index), self._request.spec
        if isinstance(x, Image):
            return decode(x, name, self._request.channels(name))
        stored = StoredArray(name, x[None])
        if spec.is_image:
            return as_float(channels_first(stored, spec.input_shape)).div_(self._white), []
        values, turned = oriented(stored, spec)
        return as_float(values), ["Read as (time, channels)"] if turned else []


@contextmanager
def _users_code(what: str, seed: int) -> Iterator[None]:
    """Make torch's random transforms repeatable, and name what could not be read."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Reading {what} failed with {type(error).__name__}: {error}. Mend the Dataset."
        ) from error


def _positions(dataset: Any, loader: torch_data.DataLoader[Any] | None) -> Sequence[int]:
    """Return the items that `loader` serves, whatever its order."""
    if loader is not None:
        sampler, batches = loader.sampler, loader.batch_sampler
        if type(batches) is torch_data.BatchSampler:
            sampler = batches.sampler
        elif batches is not None:
            sampler = [index for batch in batches for index in batch]
        if not isinstance(sampler, _WHOLE_SAMPLERS):
            return sorted(set(map(int, sampler)))
    return range(len(dataset))


def _iterated(
    dataset: Any, loader: torch_data.DataLoader[Any] | None, request: Request
) -> tuple[list[Item], list[str]]:
    items: list[Item] = []
    held = 0
    with _users_code("the iterable Dataset", seed=0):
        for item in dataset:
            if len(items) == MAX_ITERATED_ITEMS or held >= MAX_ITERATED_VALUES:
                return items, [f"Read only the first {counted(len(items), 'item')} of the stream."]
            x, label = _split(_collated(item, loader), request)
            # A stream may fill one buffer again and again.
            items.append((x.clone() if isinstance(x, Tensor) else x.copy(), _plain_label(label)))
            held += math.prod(_shape(x))
    return items, []


def _collated(item: Any, loader: torch_data.DataLoader[Any] | None) -> Any:
    """Return `item` after the loader's own `collate_fn`, which may well normalise it."""
    usual = (torch_data.default_collate, torch_data.default_convert)
    if loader is None or loader.collate_fn in usual:
        return item
    if loader.batch_sampler is None:
        return loader.collate_fn(item)
    batch = loader.collate_fn([item])
    if isinstance(batch, Mapping):
        return {key: values[0] for key, values in batch.items()}
    if isinstance(batch, tuple | list) and not (len(batch) == 1 and batch[0] is item):
        return [values[0] for values in batch]
    return batch[0]


def _split(item: Any, request: Request) -> Item:
    x, label = item, None
    if isinstance(item, Mapping):
        shapes = {key: (_PROBED, *_shape(value)) for key, value in item.items()}
        if len(keys := input_keys(shapes, request)) != 1:
            raise InputError(
                f"Cannot tell which of the items' keys ({listed([*item])}) is the input of shape "
                f"{request.spec.input_shape}. Let the Dataset return x or (x, label)."
            )
        x, label = item[keys[0]], item.get(label_key(shapes, keys[0]))
    elif isinstance(item, tuple) or (isinstance(item, list) and not np.isscalar(item[0])):
        x, label = (*item, None)[:2]
    if isinstance(x, Tensor):
        return x.detach(), label
    return x if isinstance(x, Image) else np.asarray(x), label


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, Image):
        return value.height, value.width, len(value.getbands())
    return (len(value),) if isinstance(value, list) else tuple(getattr(value, "shape", ()))


def _plain_label(label: Any) -> Any:
    """Return a number or a text. None for what is no label, such as a mask or the input again."""
    if not isinstance(label, Tensor | np.ndarray):
        return label if np.isscalar(label) else None
    if math.prod(label.shape) == 1:
        return label.item()
    one_hot = label.ndim == 1 and (label != 0).sum() == 1 == label.sum()
    return int((label * 1).argmax()) if one_hot else None


def _listed_labels(dataset: Any) -> list[Any] | None:
    """Return the labels that a dataset lists, as torchvision's do, without reading its items."""
    if isinstance(dataset, torch_data.Subset):
        whole = _listed_labels(dataset.dataset)
        return whole and [whole[index] for index in dataset.indices]
    labels = getattr(dataset, "targets", getattr(dataset, "labels", None))
    if getattr(dataset, "target_transform", None) or not isinstance(labels, list | Array):
        return None
    return list(labels) if len(labels) == len(dataset) else None
