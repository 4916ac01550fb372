"""Tables and archives as people export them."""

import os
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from safetensors.numpy import save_file

from tests.data.helpers import chosen, drawn, everything, model, opened, pixels, spec, unit, values
from tests.data.test_arrays import COLOUR, write_lmdb
from vaeaudit import InputError
from vaeaudit.data.sets import open_sets
from vaeaudit.data.tables import cells

ROWS = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])
KINDS = np.arange(12) % 3


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
@pytest.mark.parametrize(
    ("arrays", "key", "labelled"),
    [
        ({"X_train": ROWS, "y_train": KINDS}, "", True),
        ({"trainX": ROWS + 1, "trainY": KINDS + 1, "testX": ROWS, "testY": KINDS}, "", True),
        ({"X_train": ROWS + 1, "X_valid": ROWS, "y_train": KINDS}, "", False),
        ({"readings": ROWS, "target": KINDS, "mean": ROWS[:1], "codes": np.eye(12)}, "", True),
        ({"arr_0": ROWS, "arr_1": KINDS}, "", False),
        ({"arr_0": ROWS, "arr_1": KINDS}, ":arr_0,arr_1", True),
        ({"x_test": ROWS + 1, "x_train": ROWS, "y_train": KINDS}, ":x_train", True),
        ({"x": ROWS, "y": ROWS + 1}, ":x,", False),
    ],
)
def test_the_inputs_are_found_among_named_arrays(tmp_path, name, arrays, key, labelled):
    path = tmp_path / name
    np.savez(path, **arrays) if name == "a.npz" else save_file(arrays, path)
    inputs = everything(opened(model(3), f"{path}{key}"))
    assert_array_equal(inputs.values, ROWS)
    assert inputs.labels == [str(kind) if labelled else None for kind in KINDS]


def test_arrays_that_leave_a_doubt_are_refused_with_the_way_to_choose(tmp_path):
    grey = pixels(5, 8, 8)
    np.savez(path := tmp_path / "a.npz", clean=grey, noisy=grey // 2, notes=np.array([{}]))
    with pytest.raises(InputError, match=r"several.*'clean' \(5, 8, 8\).*a\.npz:KEY"):
        opened(model(1, 8, 8), path)
    with pytest.raises(InputError, match="no array that fits"):
        opened(model(7), path)
    with pytest.raises(InputError, match="no array 'claen'"):
        opened(model(1, 8, 8), f"{path}:claen")
    assert_array_equal(values(model(1, 8, 8), f"{path}:clean"), unit(grey))


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("members", [{}, {"feature_names": ["ecg"]}])
def test_one_series_a_row_equals_the_array(tmp_path, header, members):
    FRAME.to_csv(tmp_path / "a.csv", header=header, index=False)
    FRAME.assign(**{"3": KINDS}).to_csv(tmp_path / "b.csv", header=header, index=False)
    for test in (tmp_path / "b.csv", np.c_[ROWS, KINDS], FRAME.assign(**{"3": KINDS})):
        settings = chosen(label_column="3")
        sets = open_sets(spec(model(1, 3, **members)), tmp_path / "a.csv", test, settings)
        for dataset in (sets.normal, sets.second):
            assert_array_equal(everything(dataset).values, ROWS[:, None])
        assert everything(sets.second).labels == [*map(str, KINDS)]
        assert sets.normal.space.scale.item() == pytest.approx(ROWS.std())


@pytest.mark.parametrize(
    ("top", "named"),
    [
        ("0,1,2,3", {}),
        ("1,2,3,4", {}),
        ("0,1,2,3", {"ignore": "d"}),
        ("9,7.5,0,2", {"ignore": "d"}),
    ],
)
def test_a_row_of_numbers_above_the_names_is_not_the_header(tmp_path, top, named):
    (tmp_path / "a.csv").write_text(f"{top}\n{FRAME.assign(d=KINDS).to_csv(index=False)}")
    dataset = opened(model(4 - len(named)), tmp_path, **named)
    assert_array_equal(everything(dataset).values[:, :3], ROWS)
    assert dataset.space.features[:3] == ["a", "b", "c"]


def test_an_ignored_column_need_be_in_only_one_table():
    wider = FRAME.assign(note="hot")
    for data, second in ((FRAME, wider), (wider, FRAME), (ROWS, wider)):
        assert len(drawn(model(3), data, 2, anomalies=second, ignore="note").anomalies.names) == 2
    with pytest.raises(InputError, match="Did you mean 'note'"):
        drawn(model(3), FRAME, 2, anomalies=wider, ignore="nose")


def test_rows_and_windows_keep_their_times(tmp_path):
    moments = pd.date_range("2024-01-05 23:55", periods=12, freq="min")
    times = [str(moment) for moment in moments]
    FRAME.set_index(moments).to_csv(tmp_path / "index.csv")
    split = FRAME.assign(day=moments.date, host="10.0.12.1", hour=moments.time)
    split.to_csv(tmp_path / "split.csv", index=False, sep=";", decimal=",")
    for data, ignore in [
        (FRAME.set_index(moments), ()),
        (tmp_path / "index.csv", ()),
        (split, "day,host,hour"),
        (tmp_path / "split.csv", "day,host,hour"),
    ]:
        assert opened(model(3), data, ignore=ignore).source.times == times
        assert opened(model(3, 4), data, ignore=ignore).source.times == times[3::4]
    assert opened(model(3), FRAME).source.times is None


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names")
def test_names_that_are_not_utf8_become_text(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    (root := tmp_path / odd).mkdir()
    (root / odd / odd).mkdir(parents=True)
    Image.fromarray(COLOUR[0]).save(root / odd / odd / f"{odd}.png")
    np.savez(root / f"{odd}.npz", images=COLOUR, other=KINDS)
    FRAME.to_csv(root / f"{odd}.csv", index=False)
    save_file({"images": COLOUR}, tmp_path / "a.safetensors")
    (tmp_path / "a.safetensors").rename(root / f"{odd}.safetensors")
    write_lmdb(tmp_path / "db", {"0": COLOUR[0].tobytes()})
    (tmp_path / "db").rename(root / f"{odd}.lmdb")
    for end in ("", ".npz", ".safetensors", ".lmdb", ".csv"):
        draw = drawn(model(3) if end == ".csv" else model(3, 32, 32), root / f"{odd}{end}", 1)
        assert draw.references.names[0].startswith("caf\\xe9")
        assert "".join([draw.name, *draw.notes, draw.references.labels[0] or ""]).isprintable()


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ","), ("\t", ".")])
def test_a_plain_table_is_read_by_pandas_alone(tmp_path, monkeypatch, separator, decimal):
    monkeypatch.delattr(cells, "_one_by_one")
    table = FRAME.assign(kind="ok").to_csv(sep=separator, decimal=decimal)
    (tmp_path / "a.csv").write_text(f"Report\n\n{table}\n\n", "utf-16", newline="\r\n")
    inputs = everything(opened(model(3), tmp_path, label_column="kind"))
    assert_array_equal(inputs.values, ROWS)
    assert (inputs.names[0], inputs.labels[-1]) == ("a.csv:4", "ok")


def test_a_late_accent_and_a_repeated_header_of_numbers_are_noticed(tmp_path):
    text = "0,1,2,3\n" + "5,6.5,7,x\n" * 2000 + "0,1,2,3\n5,6,8,é\n"
    (tmp_path / "a.csv").write_text(text, "cp1252")
    inputs = everything(opened(model(3), tmp_path, label_column="3"))
    assert inputs.labels == ["x"] * 2000 + ["é"]
