"""Read a pandas DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.source import Request
from vaeaudit.data.tables.columns import choose_columns
from vaeaudit.data.tables.numbers import NumberColumn, missing_value, resolve
from vaeaudit.data.tables.rows import Rows
from vaeaudit.errors import InputError


def read(frame: pd.DataFrame, labels: Any, request: Request) -> Rows:
    request.require_table("A DataFrame")
    if frame.empty:
        raise InputError("The DataFrame given as data is empty. Give one with rows.")
    names = [str(column).strip() for column in frame.columns]
    chosen = choose_columns(request, names, "data")
    values = np.empty((len(frame), len(chosen.features)))
    texts = {}
    for position, index in enumerate(chosen.features):
        cells = frame.iloc[:, index]
        if (missing := cells.isna().to_numpy()).any():
            raise missing_value(f"data[{missing.argmax()}], column {names[index]!r}")
        if cells.dtype.kind in "biuf":
            values[:, position] = cells.to_numpy(float)
        else:
            texts[position] = NumberColumn(names[index], "data[{}]".format)
            texts[position].extend([str(cell) for cell in cells])
    values.T[list(texts)] = resolve(list(texts.values()), expect_commas=False)[0] or 0
    if labels is None and chosen.label is not None:
        labels = frame.iloc[:, chosen.label].astype(object).fillna("")
    features = [names[index] for index in chosen.features]
    return Rows(StoredArray("data", values, labels, chosen.notes), features)
