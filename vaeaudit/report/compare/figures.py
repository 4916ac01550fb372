"""Several stored results, lined up figure by figure."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.common.text import printable, spreadsheet_cell
from vaeaudit.common.validation import suggestion
from vaeaudit.errors import InputError
from vaeaudit.gate.policy import CLEAN
from vaeaudit.gate.wording import setting
from vaeaudit.report.compare import fairness
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.sections.cases import DOUBTED
from vaeaudit.result import Result, load_result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.folder import REPORT
from vaeaudit.result.record import Case, Estimate, Record

MAX_RESULTS = 200
#: An attack that stops at success does the same damage to every model, so only these differ.
_OF_SMALLEST = ("distance", "broken")


@dataclass(frozen=True)
class Entry:
    """One result of a comparison."""

    #: The end of its folder's path, as far as that tells it from the others.
    name: str
    result: Result
    x: float | None

    @property
    def record(self) -> Record:
        return self.result.record

    @property
    def defence(self) -> str:
        """`the defence jpeg:50`, or nothing."""
        if names := self.record.settings.defence:
            return f"the defence {', '.join(names)}"
        return "its adapter's defence" if self.record.undefended else ""

    def doubted(self, case: Case | None) -> bool:
        """Say whether the figures of `case` are only a lower bound on the damage."""
        return bool(self.record.doubts(case))

    def figures(self, case: Case | None) -> dict[str, Estimate]:
        """Return what was measured for `case`, or with None on clean inputs."""
        if case is None:
            return self.record.clean.estimates
        return next((s.estimates for s in self.record.summaries if s.case() == case), {})


@dataclass(frozen=True)
class Comparison:
    entries: tuple[Entry, ...]
    metrics: tuple[str, ...]
    x_label: str
    #: The user named the metrics.
    chosen: bool = False

    @classmethod
    def of(
        cls, paths: Sequence[Path], metrics: Sequence[str], x: Sequence[str], x_label: str
    ) -> Self:
        if not 2 <= len(paths) <= MAX_RESULTS:
            raise InputError(
                f"Give from 2 to {MAX_RESULTS} results to compare. `vaeaudit report` shows one."
            )
        places = _numbers(x, len(paths)) if x else [None] * len(paths)
        entries = tuple(map(Entry, _names(paths), map(load_result, paths), places, strict=True))
        moved = {code_metrics(entry.record).moved for entry in entries}
        main = tuple(name for name, metric in ALL_METRICS.items() if metric.main or name in moved)
        return cls(
            entries, _metrics(metrics) or main + _OF_SMALLEST, printable(x_label), bool(metrics)
        )

    @property
    def cases(self) -> list[Case]:
        """Every attack and setting that some result has, an attack's settings together."""
        cases = {s.case(): None for entry in self.entries for s in entry.record.summaries}
        attacks = [case.attack for case in cases]
        return sorted(cases, key=lambda c: (attacks.index(c.attack), c.norm, c.radius, c.k_a))

    @property
    def attacks(self) -> dict[str, AttackInfo]:
        return {name: a for entry in self.entries for name, a in entry.record.attacks.items()}

    @property
    def hierarchical(self) -> bool:
        return any(entry.record.is_hierarchical for entry in self.entries)

    def measured(self, case: Case | None) -> list[str]:
        """Return the wanted metrics that some result has for `case`."""
        found = {name for entry in self.entries for name in entry.figures(case)}
        if not self.chosen:
            smallest = case is not None and self.attacks[case.attack].minimises
            found = {name for name in found if (name in _OF_SMALLEST) == smallest}
        return [name for name in self.metrics if name in found]

    def title(self, case: Case | None) -> tuple[str, str]:
        """Return the attack and its setting."""
        if case is None:
            return CLEAN, ""
        reach = "up to " if self.attacks[case.attack].minimises else ""
        return case.attack, reach + setting(case, groups=self.hierarchical)

    def about(self, entry: Entry) -> str:
        defence = f", with {entry.defence}" if entry.defence else ""
        place = "" if entry.x is None else f" ({self.x_label} = {entry.x:g})"
        return f"{entry.record.model.name}{defence}{place}"

    def caveats(self) -> list[str]:
        """Say which results are lower bounds, and which were not put to the first one's test."""
        first, *others = self.entries
        lines = [
            f"{DOUBTED} {entry.name} shows only a lower bound on the damage: {flaw}."
            for entry in self.entries
            if (flaw := fairness.flaw(entry.record))
        ]
        for entry in others:
            if found := "; ".join(fairness.differences(entry.result, first.result)):
                how = (
                    "not" if any(fairness.obstacles(entry.result, first.result)) else "only partly"
                )
                lines.append(
                    f"{entry.name} is {how} comparable with {first.name}. They differ in {found}."
                )
        return lines

    def to_csv(self) -> str:
        """Return every figure in long form."""
        rows = [
            {
                "result": spreadsheet_cell(entry.name),
                "model": spreadsheet_cell(entry.record.model.name),
                "x": entry.x,
                **(case.model_dump() if case else {"attack": CLEAN}),
                "metric": name,
                "conclusive": not entry.doubted(case),
                **estimate.model_dump(),
            }
            for entry in self.entries
            for case in (*self.cases, None)
            for name, estimate in entry.figures(case).items()
        ]
        table = pd.DataFrame(rows).astype({"k_a": "Int64"})
        return table.to_csv(index=False, lineterminator="\n")


def _names(paths: Sequence[Path]) -> list[str]:
    absolute = (Path(os.path.normpath(path.absolute())) for path in paths)
    folders = [path.parent if path.name == REPORT else path for path in absolute]
    for depth in itertools.count(1):
        names = ["/".join(folder.parts[-depth:]) for folder in folders]
        if len(set(names)) == len(set(folders)):
            break
    return [printable(name) for name in names]


def _numbers(given: Sequence[str], count: int) -> list[float]:
    try:
        numbers = [float(part) for part in given]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"Cannot use {','.join(given)!r} as --x. Give {count} numbers with commas between "
            "them, one for each result in order."
        )
    return numbers


def _metrics(given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(part.strip().lower() for part in given))
    for name in names:
        if name not in ALL_METRICS:
            raise InputError(f"There is no metric {name!r}. {suggestion(name, ALL_METRICS)}")
    return names
