import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)

import vaeaudit
from tests.data.helpers import drawn, everything, model, opened, pixels, unit, values
from tests.models import LinearVAE
from vaeaudit import InputError
from vaeaudit.data.readers import torch_dataset

PIXELS = pixels(20, 8, 8, 3)
X, Y = torch.tensor(unit(PIXELS)), torch.arange(20) % 4 + 2
MODEL = model(3, 8, 8)


class Items(Dataset):
    def __init__(self, item, count=20, **members):
        vars(self).update(item=item, count=count, reads=0, **members)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        return self.item(index)


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(X, Y),
        Items(lambda i: (Image.fromarray(PIXELS[i]), int(Y[i]))),
        Items(lambda i: [PIXELS[i], torch.eye(6)[Y[i]], "extra"]),
        Items(lambda i: {"pixel_values": X[i], "id": f"a{i}", "label": Y[i]}),
        Items(lambda i: (X[i], Y[i]), targets=(Y + 1).tolist()),
        Stream(list(zip(X, Y, strict=True))),
    ],
)
def test_a_dataset_and_its_loaders_draw_like_the_tensors(dataset):
    expected = drawn(MODEL, (X, Y), 6).references
    shuffle = not isinstance(dataset, Stream)
    for data in (dataset, DataLoader(dataset, 3, shuffle), DataLoader(dataset, None)):
        found = drawn(MODEL, data, 6).references
        assert found.values.equal(expected.values)
        assert (found.names, found.labels) == (expected.names, expected.labels)


def test_a_loaders_sampler_and_collate_function_are_honoured():
    def collate(items):
        return 1 - torch.stack([x for x, _ in items]), [y for _, y in items]

    sampler = SubsetRandomSampler([9, 2, 4])
    loader = DataLoader(TensorDataset(X, Y), 2, sampler=sampler, collate_fn=collate)
    inputs = everything(opened(MODEL, loader))
    assert_array_equal(inputs.values, 1 - X[[2, 4, 9]])
    assert (inputs.names[2], inputs.labels) == ("data[9]", ["4", "2", "3"])


def test_a_large_dataset_is_read_lazily_and_its_random_transforms_repeat():
    def item(index):
        return torch.rand(3, 8, 8), index % 5

    for dataset in (
        Items(lambda i: item(i)[0], 9000),
        Items(item, 9000, targets=[*range(5)] * 1800),
    ):
        first, second = (drawn(MODEL, Subset(dataset, range(1, 9000)), 5) for _ in range(2))
        assert first.references.values.equal(second.references.values)
        assert dataset.reads < 150


@pytest.mark.parametrize("members", [{"bounds": (-1, 1)}, {"prepare": lambda _, x: 2 * x - 1}])
def test_items_are_normalised_exactly_once(members):
    for x in (X, 2 * X - 1):
        assert_allclose(
            values(model(3, 8, 8, **members), TensorDataset(x, x)), 2 * X - 1, atol=1e-6
        )


def test_an_endless_stream_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr(torch_dataset, "MAX_ITERATED_ITEMS", 7)
    dataset = opened(MODEL, Stream(itertools.cycle(X)))
    assert_array_equal(everything(dataset).values, X[:7])
    assert "first 7 items" in dataset.notes[0]


def test_rows_and_windows_score_like_the_tensor():
    vae = LinearVAE()
    rows = vae.data(40)
    loader = DataLoader(TensorDataset(rows), 8, shuffle=True)
    ours, theirs = (vaeaudit.score(vae, x, x, anomaly_samples=4) for x in (loader, rows))
    assert ours.table.equals(theirs.table)
    windows = rows.view(40, 4, 2)
    assert_array_equal(values(model(2, 4), TensorDataset(windows)), windows.mT)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Items(lambda i: 1 / 0), r"data\[0\] failed with ZeroDivisionError"),
        (Items(lambda i: X[i], 0), "no items"),
        (Items(lambda i: {"noisy": X[i], "clean": X[i]}), "which of the items' keys"),
        (Items(lambda i: "a.png"), "values of type"),
        (Items(lambda i: np.zeros(5)), "the model takes images"),
        (TensorDataset(2 * X - 1), "outside the valid range"),
    ],
)
def test_an_unusable_dataset_is_refused_with_the_cause(dataset, message):
    with pytest.raises(InputError, match=message):
        values(MODEL, dataset)
