import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from tests.data.helpers import drawn, everything, model, opened, pixels
from vaeaudit import InputError

# The first feature is the row's number.
ROWS = np.c_[np.arange(60.0), np.random.default_rng(0).normal(size=60)]
MODEL = model(2, conditional=True)


def parts(draw):
    return draw.references, draw.targets, draw.calibration, draw.anomalies


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [([0] * 5 + [1], [0] * 5 + [1]), ([10, 2.0, 7], [10, 2, 7]), (["good", "bad", "Z"], [2, 1, 0])],
)
def test_every_set_carries_its_classes_and_none_is_taken_for_anomalous(labels, numbers):
    data, numbers = (ROWS, np.resize(labels, 60)), np.resize(numbers, 60)
    draw = drawn(MODEL, data, 6, 3, 20, anomalies=(ROWS[1:2], labels[1:2]))
    assert draw.available == 60
    for part in parts(draw):
        assert part.conditions.dtype == torch.int64
        assert part.conditions.tolist() == numbers[part.values[:, 0].long().numpy()].tolist()


def test_folders_are_numbered_in_sorted_order_before_any_is_left_out(tmp_path):
    for name, image in zip(["dog", "Zebra", "cat"], pixels(3, 8, 8), strict=True):
        (tmp_path / name).mkdir()
        Image.fromarray(image).save(tmp_path / name / "a.png")
    adapter = model(1, 8, 8, conditional=True)
    draw = drawn(adapter, tmp_path, 1, anomalies=tmp_path, normal_label="dog,zebra")
    assert draw.available == 2 and draw.anomalies.conditions.tolist() == [1]
    assert "'Zebra = 0', 'cat = 1', 'dog = 2'" in " ".join(draw.notes)


def test_columns_are_the_condition_and_not_features(tmp_path):
    frame = pd.DataFrame({"age": ROWS[:, 0] / 2, "a": ROWS[:, 0], "b": ROWS[:, 1], "site": 7})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for data, names in [
        (frame, ("site", "age")),
        (tmp_path, ("site", "Age")),
        (frame.values, "30"),
    ]:
        for part in parts(drawn(MODEL, data, 4, 2, 5, anomalies=data, condition=tuple(names))):
            assert part.conditions.dtype == torch.float32
            assert part.conditions.tolist() == [[7, row / 2] for row in part.values[:, 0].tolist()]
        windows = opened(model(2, 4, conditional=True), data, condition=tuple(names))
        assert_array_equal(everything(windows).conditions[:, 1], ROWS[3::4, 0] / 2)


@pytest.mark.parametrize(
    ("adapter", "data", "options", "message"),
    [
        (MODEL, None, {}, "labelled inputs with --data"),
        (MODEL, ROWS, {}, "have no label.*--label-column.*--condition"),
        (MODEL, (ROWS, [None, 1] * 30), {}, "some inputs"),
        (MODEL, (ROWS, [0.5, 1] * 30), {}, "'0.5' is no class"),
        (MODEL, (ROWS, ["dog"] * 60), {"anomalies": (ROWS, ["cat"] * 60)}, "in doubt"),
        (MODEL, ROWS, {"condition": ("age",)}, "--condition names 'age'"),
        (MODEL, np.c_[ROWS, np.full(60, np.nan)], {"condition": ("2",)}, "missing"),
        (model(1), ROWS, {"condition": ("0",)}, "for conditional models"),
    ],
)
def test_a_condition_that_is_missing_or_in_doubt_is_refused(adapter, data, options, message):
    with pytest.raises(InputError, match=message):
        drawn(adapter, data, 2, **options)
