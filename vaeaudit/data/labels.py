"""Labels, which mean the same however a spreadsheet or pandas wrote them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from vaeaudit.errors import InputError

NORMAL_WORDS = frozenset({"normal", "good", "ok", "benign", "healthy", "nominal", "inlier"})
ANOMALOUS_WORDS = frozenset(
    {"anomaly", "anomalies", "anomalous", "abnormal", "outlier", "bad", "nok", "ng", "defect"}
    | {"defective", "fault", "faulty", "broken", "fraud", "attack", "malicious", "malignant"}
)

_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null"}
_TRUTH = {"false": "0", "no": "0", "true": "1", "yes": "1"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]\d+)?", re.IGNORECASE)


def label_text(value: Any) -> str | None:
    """Spell a label the same whether it was stored as 3, 3.0, "3,0" or b"3". None is no label."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = text.strip()
    if value is None or text.casefold() in _MISSING:
        return None
    if (match := _NUMBER.fullmatch(text.replace("−", "-"))) and any(match.groups()):
        number = float(match[0].replace(",", "."))
        if math.isfinite(number):
            return str(int(number) if number.is_integer() else number)
    return text


def meaning(label: str) -> str:
    """Return what all spellings of `label` share."""
    text = unicodedata.normalize("NFKC", label_text(label) or label)
    text = " ".join(text.casefold().replace("−", "-").split())
    text = text.strip("'\"").removesuffix(".").removeprefix("+")
    return _TRUTH.get(text, (text.lstrip("0") or "0") if text.isdecimal() else text)


@dataclass(frozen=True)
class Labels:
    """A label for each input, as a position in `names`. No two names have one meaning."""

    codes: np.ndarray
    names: list[str | None]

    @classmethod
    def of(cls, values: Sequence[str | None]) -> Self:
        first: dict[str | None, str | None] = {}
        spelled = {v: first.setdefault(v and meaning(v), v) for v in dict.fromkeys(values)}
        positions = {name: code for code, name in enumerate(first.values())}
        codes = np.fromiter((positions[spelled[value]] for value in values), np.int32)
        return cls(codes, list(positions))

    @classmethod
    def from_array(cls, values: Any, count: int, source: str) -> Self | None:
        """Read numbers, strings or one-hot rows as the labels of `count` inputs."""
        if values is None or isinstance(values, cls):
            return values
        array = np.asarray(values.cpu().tolist() if isinstance(values, Tensor) else values)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            array = array.argmax(1)
        if array.shape != (count,):
            raise InputError(
                f"{source} has {count:,} inputs but labels of shape {array.shape}. Give one "
                "label for each input, or none."
            )
        if array.dtype == object:
            return cls.of([label_text(value) for value in array])
        distinct, codes = np.unique(array, return_inverse=True)
        merged = cls.of([label_text(value) for value in distinct.tolist()])
        return cls(merged.codes[codes], merged.names)

    def __getitem__(self, index: int) -> str | None:
        return self.names[self.codes[index]]

    def counts(self) -> Counter[str]:
        """Return how many inputs have each meaning."""
        found = zip(self.names, np.bincount(self.codes).tolist(), strict=False)
        return Counter({meaning(name): count for name, count in found if name and count})

    def among(self, meanings: frozenset[str]) -> np.ndarray:
        """Say of each input whether its label has one of `meanings`."""
        return np.array([bool(n and meaning(n) in meanings) for n in self.names])[self.codes]

    def spelled(self, inputs: np.ndarray) -> list[str]:
        """Return the labels that `inputs`, a mask, have."""
        return sorted(filter(None, (self.names[code] for code in np.unique(self.codes[inputs]))))

    @property
    def known(self) -> np.ndarray:
        return np.array([name is not None for name in self.names])[self.codes]
