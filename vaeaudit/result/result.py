"""An audit's result in memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vaeaudit.result.record import Case, Record, Summary


@dataclass(frozen=True)
class Result:
    """The record (report.json), the two tables, and the stored inputs. See docs/results.md."""

    record: Record
    #: samples.csv: a row for each adversarial input.
    samples: pd.DataFrame
    #: curves.csv: the anomaly curves in long form.
    curves: pd.DataFrame
    #: Returns the arrays of inputs.safetensors, which only pictures and baselines need.
    tensors: Callable[[], dict[str, np.ndarray]]

    @property
    def summary(self) -> pd.DataFrame:
        """summary.csv: a row for each attack and setting."""
        return pd.DataFrame([_summary_row(summary) for summary in self.record.summaries])

    def rows(self, case: Case) -> pd.DataFrame:
        """Return the rows of `samples` that the summary of `case` counts."""
        rows = rows_of(self.samples, case)
        return rows[rows["counted"]]

    def control(self, case: Case) -> Summary | None:
        """Return the random perturbations with the budget and the inputs of `case`."""
        attack = "conceal_noise" if case.attack == "conceal" else "noise"
        wanted = case.case().model_copy(update={"attack": attack})
        return next((s for s in self.record.summaries if s.case() == wanted), None)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the result folder, which must not hold a result yet, and return its path."""
        from vaeaudit.result.files import save_result

        return save_result(self, Path(folder))


def rows_of(table: pd.DataFrame, case: Case) -> pd.DataFrame:
    """Return the rows of the samples or curves `table` that belong to `case`."""
    return table[
        (table["attack"] == case.attack)
        & (table["radius"] == case.radius)
        & (table["k_a"] == case.k_a)
    ]


def _summary_row(summary: Summary) -> dict[str, object]:
    row = summary.model_dump(exclude={"figures", "omega_groups", "auroc"})
    estimates = {**summary.figures, **({"auroc": summary.auroc} if summary.auroc else {})}
    for name, estimate in estimates.items():
        for statistic, value in estimate:
            row[name if statistic == "mean" else f"{name}_{statistic}"] = value
    return row | {f"omega_group_{g}": omega for g, omega in enumerate(summary.omega_groups)}
