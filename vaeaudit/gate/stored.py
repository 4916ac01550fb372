"""Keep a run's verdict beside its result, so that a page that is drawn again still shows it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from vaeaudit.errors import InputError
from vaeaudit.gate.verdict import Verdict
from vaeaudit.result import Result
from vaeaudit.result.export import STORED_VERDICT
from vaeaudit.result.folder import VERDICT
from vaeaudit.result.record import Record, checksum


def store_verdict(verdict: Verdict, record: Record, folder: Path) -> None:
    fields = asdict(verdict)
    sealed = {"vaeaudit_verdict": fields, "checksum": _seal(fields, record)}
    STORED_VERDICT.write(folder / VERDICT, json.dumps(sealed, indent=1) + "\n")


def stored_verdict(result: Result) -> Verdict | None:
    """Return the verdict of the run that made `result`, if that was gated."""
    if result.folder is None or not (path := result.folder / VERDICT).exists():
        return None
    try:
        sealed = json.loads(path.read_bytes())
        if sealed["checksum"] != _seal(sealed["vaeaudit_verdict"], result.record):
            raise ValueError("wrong checksum")
        return TypeAdapter(Verdict).validate_python(sealed["vaeaudit_verdict"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or is of another result. Copy it again, or remove it to get a "
            "page without a verdict."
        ) from error


def _seal(fields: dict[str, Any], record: Record) -> str:
    return checksum({"verdict": fields, "of": [record.audit_id, record.created]})
