import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.data.helpers import everything, model, opened, spec, values
from vaeaudit import AdapterError, InputError
from vaeaudit.data.space import valid_range
from vaeaudit.data.tables import cells

CLEAN = "site,größe,load,label\nA,1.5,1200.25,ok\nB,-2,7,bad\nC,0.125,3000,ok\n"
VALUES = np.float32([[1.5, 1200.25], [-2, 7], [0.125, 3000]])
COLUMNS = {"label_column": "label", "ignore": "site"}


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200").replace("3000", "3.000"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "   "),
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("1200.25", '"$1,200.25"').replace("-2", "(2)"),
        CLEAN.replace("-2", "−2").replace("3000", "3.00E+03"),
        CLEAN.replace("A,", '"A, with\na break",').replace("B,", "B;1;2,"),
        CLEAN.replace("label", " Label").replace("site", "SITE"),
        "Plant report,,,\nExported,2024,,\n,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "Total,-0.375,4207.25,\n",
        CLEAN.replace("C,", "site,größe,load,label\nC,"),
        ",site,größe,load,label\n0,A,1.5,1200.25,ok\n1,B,-2,7,bad\n2,C,0.125,3000,ok",
    ],
)
def test_a_table_as_spreadsheets_save_it_equals_its_clean_twin(write, content):
    dataset = opened(model(2), write(content), **COLUMNS)
    inputs = everything(dataset)
    assert_array_equal(inputs.values, VALUES)
    assert inputs.labels == ["ok", "bad", "ok"]
    assert dataset.space.features == ["größe", "load"]


@pytest.mark.parametrize("seed", range(24))
def test_whatever_pandas_writes_is_read_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(cells, "_CHUNK_CELLS", 1)
    random = np.random.default_rng(seed)
    width = int(random.integers(1, 6))
    table = random.normal(size=(150, width)) * 10.0 ** random.integers(-6, 7, width)
    separator, decimal = [(",", "."), (";", ","), ("\t", ","), (",", ",")][seed % 4]
    header = seed % 3 > 0 or width == 1
    pd.DataFrame(table, columns=[f"x {i}" for i in range(width)]).to_csv(
        tmp_path / "a.csv", sep=separator, decimal=decimal, header=header, index=header and seed % 2
    )
    assert_array_equal(values(model(width), tmp_path), table.astype(np.float32))


def test_the_numbers_that_pandas_gives_unnamed_columns_are_not_a_row(tmp_path):
    table = np.float32([[4, 5, 6], [7, 8, 9.5]])
    pd.DataFrame(table).to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(values(model(3), tmp_path), table)


def test_a_data_frame_and_an_array_equal_the_file(write):
    frame = pd.read_csv(write(CLEAN))
    for data, columns in [
        (frame, COLUMNS),
        (frame.astype(str), COLUMNS),
        ((frame[["größe", "load"]], frame["label"]), {}),
        ((VALUES, ["ok", "bad", "ok"]), {}),
    ]:
        inputs = everything(opened(model(2), data, **columns))
        assert_array_equal(inputs.values, VALUES)
        assert inputs.labels == ["ok", "bad", "ok"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,\n", "row 3, column 'b' has a missing value"),
        ("a,b\n1,2\n\n3\n", "row 4, column 'b' has a missing value"),
        ("a,b\nNA,NA\n3,4\n5,6\n", "row 2, column 'a' has a missing value"),
        ("a,b\n1,2\nnan,4\n", "row 3, column 'a' has a missing value"),
        ("a,b\n1,#DIV/0!\n3,4\n5,6\n", "row 2, column 'b': '#DIV/0!' is not"),
        ("1,oops\n3,4\n5,6\n", "row 1, column '1': 'oops' is not"),
        ("a,b\n1,2\n3,1e99\n", "row 3, column 'b': '1e99' is not"),
        ("a,b\n1,12%\n3,4%\n", "row 2, column 'b': '12%' is not"),
        ("a,b\n2024-01-02,2\n2024-01-03,4\n", "column 'a'.*--ignore"),
        ('a,b\n1,2\n3,"1,234"\n', r"row 3, column 'b': '1,234' could be 1234 or 1\.234"),
        ("a;b\n1;2\n3;1.234\n", r"'1\.234' could be 1\.234 or 1234"),
        ("a;b\n1;2.5\n3;4,5\n", "row 3, column 'b': '4,5' has another decimal mark"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b,c\n1,2,3\n", r"3 feature columns \('a', 'b', 'c'\), but the model takes 2"),
        ("a,b\n", "no rows"),
    ],
)
def test_a_faulty_or_ambiguous_table_is_refused_by_row_and_column(write, content, message):
    with pytest.raises(InputError, match=message):
        opened(model(2), write(content))


def test_other_columns_settle_an_ambiguous_one(write):
    assert_array_equal(values(model(2), write("a;b\n0,5;1.234\n")), [[0.5, 1234]])
    assert_array_equal(values(model(2), write('a,b\n0.5,"1,234"\n')), [[0.5, 1234]])


def test_a_missing_value_is_placed_in_frames_arrays_and_single_columns(tmp_path):
    table = np.where(VALUES == 7, np.nan, VALUES)
    with pytest.raises(InputError, match=r"data\[1\], column 'b' has a missing"):
        opened(model(2), pd.DataFrame(table, columns=["a", "b"]))
    with pytest.raises(InputError, match=r"data\[1\], column '1' has a missing"):
        opened(model(2, 2), table)
    pd.DataFrame({"b": table[:, 1]}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="row 3, column 'b' has a missing"):
        opened(model(1), tmp_path)


def test_the_scale_is_the_standard_deviation_and_only_named_features_are_frozen():
    table = np.random.default_rng(0).normal([1e6, 0, 0.1], [3, 0.01, 0], (200_000, 3))
    space = opened(model(3), table, frozen="1").space
    assert_allclose(space.scale, [*table.std(0)[:2], 1], rtol=1e-4)
    assert space.frozen.tolist() == [False, True, False]
    assert space.low.isinf().all() and space.high.isinf().all()


def test_the_adapters_scale_and_prepare_come_before_the_datas():
    assert opened(model(2, scale=torch.tensor([2.0, 5.0])), VALUES).space.scale.tolist() == [2, 5]
    halved = opened(model(2, prepare=lambda self, x: x / 2), VALUES)
    assert_allclose(halved.space.scale, VALUES.std(0) / 2, rtol=1e-6)
    with pytest.raises(AdapterError, match="scale of '1' is not a positive number"):
        opened(model(2, scale=torch.tensor([2.0, 0.0])), VALUES)
    with pytest.raises(AdapterError, match="scale does not fit"):
        opened(model(2, scale=torch.ones(3)), VALUES)


def test_the_default_range_is_zero_to_one_only_for_images():
    assert valid_range(spec(model(1, 8, 8))) == (0, 1)
    assert valid_range(spec(model(8, 8))) == (-math.inf, math.inf)


def test_bounds_narrow_the_adapters_and_the_data_must_respect_them(write):
    adapter = model(2, bounds=(-5, 5000))
    space = opened(adapter, write(CLEAN), bounds="load=0:,*=-9:9", **COLUMNS).space
    assert (space.low.tolist(), space.high.tolist()) == ([-5, 0], [9, 5000])
    with pytest.raises(InputError, match=r"a\.csv:4, column 'load' is outside .* 7 to 3000"):
        opened(adapter, write(CLEAN), bounds="load=0:2000", **COLUMNS)


@pytest.mark.parametrize("setting", [{"frozen": "laod"}, {"bounds": "laod=0:"}, {"ignore": "laod"}])
def test_a_misspelt_column_is_refused_with_a_suggestion(write, setting):
    with pytest.raises(InputError, match="Did you mean 'load'"):
        opened(model(2), write(CLEAN), **COLUMNS | setting)


def test_a_second_set_is_matched_by_name_and_keeps_the_first_space(write):
    first = opened(model(2), write("a,b\n1,5\n2,5\n"), label_column="label")
    second = write("B,label,note,a\n9,bad,hot,3\n", "b.csv")
    dataset = opened(model(2), second, first.space, label_column="label")
    inputs = everything(dataset)
    assert (inputs.values.tolist(), inputs.labels) == ([[3, 9]], ["bad"])
    assert dataset.space is first.space
    with pytest.raises(InputError, match="lacks the feature 'b'"):
        opened(model(2), write("a,c\n1,2\n", "c.csv"), first.space)


def test_an_adapters_feature_names_choose_and_order_the_columns(write):
    adapter = model(2, feature_names=["load", "größe"])
    assert_array_equal(values(adapter, write(CLEAN)), VALUES[:, ::-1])
    assert opened(adapter, VALUES, frozen="load").space.frozen.tolist() == [True, False]


def test_windows_are_channels_by_time_and_never_cross_files(write, tmp_path):
    write("u,v\n" + "".join(f"{row},{-row}\n" for row in range(6)), "a.csv")
    write("v\tu\n" + "".join(f"{-row}\t{row}\n" for row in range(10, 13)), "b.TSV")
    write("u,v\n1,1\n", "short.csv")
    dataset = opened(model(2, 3), tmp_path, window=3, stride=2)
    inputs = everything(dataset)
    assert inputs.names == ["a.csv:2-4", "a.csv:4-6", "b.TSV:2-4"]
    assert inputs.values[:, 0].tolist() == [[0, 1, 2], [2, 3, 4], [10, 11, 12]]
    assert_array_equal(inputs.values[:, 1], -inputs.values[:, 0])
    assert_allclose(dataset.space.scale[0], [np.std([*range(6), 10, 11, 12, 1])], rtol=1e-6)
    assert any("short.csv" in note for note in dataset.notes)
    with pytest.raises(InputError, match="Use --window 3"):
        opened(model(2, 3), tmp_path, window=2)


def test_arrays_of_rows_and_of_windows_in_either_order_agree():
    rows = np.arange(24.0).reshape(12, 2)
    windows = rows.reshape(4, 3, 2)
    for data in (rows, windows, windows.transpose(0, 2, 1)):
        assert_array_equal(values(model(2, 3), data), windows.transpose(0, 2, 1))


def test_one_faulty_row_labels_its_window():
    labels = ["ok"] * 4 + ["fault"] + ["ok"] * 4
    dataset = opened(model(1, 3), (np.arange(9.0), labels))
    assert everything(dataset).labels == ["ok", "fault", "ok"]
