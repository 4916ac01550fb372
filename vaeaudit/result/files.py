"""Write and read the result folder."""

import functools
import hashlib
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import ValidationError

from vaeaudit.errors import InputError
from vaeaudit.result.folder import UNFINISHED, publish, require_free
from vaeaudit.result.record import FORMAT_VERSION, Record
from vaeaudit.result.result import Result
from vaeaudit.text import spreadsheet_cell

REPORT = "report.json"
SAMPLES = "samples.csv"
CURVES = "curves.csv"
SUMMARY = "summary.csv"
TENSORS = "inputs.safetensors"
FILES = (REPORT, SAMPLES, CURVES, SUMMARY, TENSORS)

#: Columns that hold whole numbers and may be empty.
WHOLE_NUMBERS = {"target": "Int64", "start": "Int64"}
_AGAIN = "Copy the whole result folder again, or repeat the run."


def save_result(result: Result, folder: Path, *, checked: bool = False) -> Path:
    """Write `result` and return its folder. `checked` says that `require_free` passed earlier."""
    if not checked:
        require_free(folder)
    names = pd.Series([spreadsheet_cell(info.name) for info in result.record.inputs])
    samples = result.samples.assign(
        reference_name=result.samples["reference"].map(names),
        target_name=result.samples["target"].map(names),
    )

    def write(staging: Path) -> None:
        tables = {SAMPLES: samples, CURVES: result.curves, SUMMARY: result.summary}
        for name, table in tables.items():
            table.to_csv(staging / name, index=False, lineterminator="\n")
        (staging / TENSORS).write_bytes(safetensors.numpy.save(result.tensors()))
        files = {
            name: _digest(name, (staging / name).read_bytes())
            for name in (SAMPLES, CURVES, TENSORS)
        }
        record = result.record.model_copy(update={"files": files})
        text = json.dumps(record.model_dump(), indent=1, allow_nan=False)
        (staging / REPORT).write_text(text + "\n", encoding="utf-8")

    return publish(folder, write, last=REPORT)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result folder, given as such or by its report.json."""
    folder = Path(path).parent if Path(path).name == REPORT else Path(path)
    record = _read_record(folder / REPORT)

    def content(name: str) -> bytes:
        try:
            stored = (folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {folder / name}: {error.strerror}. {_AGAIN}") from error
        if _digest(name, stored) != record.files.get(name):
            raise InputError(f"{folder / name} is truncated or was changed after the run. {_AGAIN}")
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

    return Result(record, table(SAMPLES), table(CURVES), tensors)


def _read_record(path: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["format_version"])
    except OSError as error:
        if os.path.isdir(path.with_name(UNFINISHED)):  # noqa: PTH112 (never raises)
            raise InputError(
                f"{path.parent} holds an unfinished run. Give its command again to finish it."
            ) from error
        raise InputError(
            f"{path.parent} is not a result folder: {REPORT} cannot be read ({error.strerror}). "
            "Give the --out folder of `vaeaudit run`."
        ) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not a vaeaudit result. {_AGAIN}") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this vaeaudit reads up to "
            f"{FORMAT_VERSION}. Upgrade vaeaudit."
        )
    try:
        return Record.model_validate(fields)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged at {where}. {_AGAIN}") from error


def _digest(name: str, content: bytes) -> str:
    # Git may change the line ends of a baseline that is kept in a repository.
    unchanged = content.replace(b"\r\n", b"\n") if name.endswith(".csv") else content
    return hashlib.sha256(unchanged).hexdigest()
