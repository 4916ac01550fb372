"""Read a pandas DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.source import Request
from vaeaudit.data.tables.columns import choose_columns, is_time
from vaeaudit.data.tables.numbers import NumberColumn, missing_value, resolve
from vaeaudit.data.tables.rows import Rows
from vaeaudit.errors import InputError


def read(frame: pd.DataFrame, labels: Any, request: Request) -> Rows:
    request.require_table("A DataFrame")
    if frame.empty:
        raise InputError("The DataFrame given as data is empty. Give one with rows.")
    names = [str(column).strip() for column in frame.columns]
    chosen = choose_columns(request, names, "data")
    plain = np.array([kind.kind in "biuf" for kind in frame.dtypes.iloc[chosen.numbers]])
    cells = frame.iloc[:, chosen.numbers]
    for column, row in np.argwhere(cells.isna().to_numpy().T)[:1]:
        raise missing_value(f"data[{row}], column {names[chosen.numbers[column]]!r}")
    values = np.empty(cells.shape)
    values[:, plain] = cells.iloc[:, plain].to_numpy(float)
    texts = []
    for at in np.flatnonzero(~plain).tolist():
        texts.append(NumberColumn(names[chosen.numbers[at]], "data[{}]".format))
        texts[-1].extend([str(cell) for cell in cells.iloc[:, at]])
    if texts:
        values.T[~plain] = resolve(texts, expect_commas=False)[0]
    if labels is None and chosen.label is not None:
        labels = frame.iloc[:, chosen.label].astype(object).fillna("")
    features = [names[index] for index in chosen.features]
    rows = Rows(StoredArray("data", values, labels, chosen.notes), features)
    rows.columns = names
    times: list[Any] = [frame.iloc[:, at] for at in chosen.times(names, [*map(str, frame.iloc[0])])]
    levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    times = times or [level for level in levels if _is_time_index(level)]
    if times:
        rows.row_times = [" ".join(map(str, parts)) for parts in zip(*times, strict=True)]
    return rows


def _is_time_index(index: pd.Index) -> bool:
    timed = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    return timed or is_time(str(index.name), str(index[0]))
