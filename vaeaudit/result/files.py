"""Read and verify a result folder."""

import functools
import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import ValidationError

from vaeaudit.common.hashing import hash_path
from vaeaudit.errors import InputError
from vaeaudit.result import format1
from vaeaudit.result.folder import CURVES, REPORT, SAMPLES, SUMMARY, TENSORS, UNFINISHED
from vaeaudit.result.record import FORMAT_VERSION, Record, checksum
from vaeaudit.result.result import Result

#: Columns that hold whole numbers and may be empty.
WHOLE_NUMBERS = {"target": "Int64", "start": "Int64"}
_AGAIN = "Copy the whole result folder again, or repeat the run."


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result folder, given as such or by its report.json, and verify all its files."""
    folder = Path(path).parent if Path(path).name == REPORT else Path(path)
    record = _read_record(folder / REPORT)

    def content(name: str) -> bytes:
        stored = _read(folder / name)
        if hashlib.sha256(stored).hexdigest() != record.files.get(name):
            raise _changed(folder / name)
        return stored

    def table(name: str) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content(name)),
            dtype=WHOLE_NUMBERS,
            # Rows are found by their radius, which older pandas would read a bit off.
            converters={"radius": float},
            usecols=lambda column: not column.endswith("_name"),
        )

    @functools.cache
    def tensors() -> dict[str, np.ndarray]:
        return safetensors.numpy.load(content(TENSORS))

    with _reading(folder / TENSORS):
        if hash_path(folder / TENSORS) != record.files.get(TENSORS):
            raise _changed(folder / TENSORS)
    result = Result(record, table(SAMPLES), table(CURVES), tensors, folder.absolute())
    if record.format_version > 1:
        content(SUMMARY)
    elif wrong := next(format1.contradictions(result), None):
        raise InputError(
            f"{folder / REPORT} was changed after the run: {wrong} does not follow from the "
            f"stored values. {_AGAIN}"
        )
    elif not format1.is_summary_of(result, _read(folder / SUMMARY)):
        raise _changed(f"{folder / SUMMARY} or {REPORT}")
    return result


def _read_record(path: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this vaeaudit reads up to "
                f"{FORMAT_VERSION}. Upgrade vaeaudit."
            )
        if version == 1 and "checksum" not in fields:
            fields = format1.migrated(fields)
        elif fields.pop("checksum", None) != checksum(fields):
            raise _changed(path)
    except OSError as error:
        if os.path.isdir(path.with_name(UNFINISHED)):  # noqa: PTH112 (never raises)
            raise InputError(
                f"{path.parent} holds an unfinished run. Give its command again to finish it."
            ) from error
        raise InputError(
            f"{path.parent} is not a result folder: {REPORT} cannot be read ({error.strerror}). "
            "Give the --out folder of `vaeaudit run`."
        ) from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not a vaeaudit result. {_AGAIN}") from error
    try:
        return Record.model_validate(fields)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged at {where}. {_AGAIN}") from error


def _read(path: Path) -> bytes:
    with _reading(path):
        stored = path.read_bytes()
    # Git may change the line ends of a baseline that is kept in a repository.
    return stored.replace(b"\r\n", b"\n") if path.suffix == ".csv" else stored


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_AGAIN}") from error


def _changed(file: Path | str) -> InputError:
    return InputError(f"{file} is truncated or was changed after the run. {_AGAIN}")
