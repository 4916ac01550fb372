"""The inputs to look at: every alarm, and every anomaly that raised none."""

from dataclasses import dataclass

import pandas as pd

from vaeaudit.report.formatting import number
from vaeaudit.result.scoring import FALSE_ALARM, MISSED, SCORES, Scores

MAX_LISTED = 1000
_WITHOUT_ALARMS = 10
_TEXTS = ["source", "time", "label", "outcome", "columns"]
_COLUMNS_MEANS = (
    "Columns are those that the model reconstructs worst, each with its share of the input's "
    "squared error in standardised units."
)


@dataclass(frozen=True)
class Listing:
    title: str
    lead: str
    #: `score` and each of `_TEXTS`, as text that may be empty.
    rows: list[dict[str, str]]

    def has(self, column: str) -> bool:
        return any(row[column] for row in self.rows)


def listings(scores: Scores) -> list[Listing]:
    table = scores.table.reindex(columns=["score", "anomalous", *_TEXTS])
    table = table.sort_values("score", ascending=False, na_position="first", kind="stable")
    alarms = table[table["anomalous"].eq(True)]
    unscored, alarms = alarms[alarms["score"].isna()], alarms[alarms["score"].notna()]
    lead = "Highest score first."
    if false := int(alarms["outcome"].eq(FALSE_ALARM).sum()):
        lead += f" False alarms among them: {false:,}."
    if alarms["columns"].notna().any():
        lead += f" {_COLUMNS_MEANS}"
    missed = table[table["outcome"].eq(MISSED)]
    found = [
        _listing("Not scored", "The score of these is not finite, so they are flagged.", unscored),
        _listing("Alarms", lead, alarms),
        _listing("Missed", "Labelled anomalous, but no alarm. Highest score first.", missed),
    ]
    if alarms.empty:
        nearest = _rows(table.dropna(subset="score").head(_WITHOUT_ALARMS))
        found.append(Listing("Highest scores", "None of them is above the threshold.", nearest))
    return [listing for listing in found if listing.rows]


def _listing(title: str, lead: str, table: pd.DataFrame) -> Listing:
    if len(table) > MAX_LISTED:
        lead = f"Only {MAX_LISTED:,} of the {len(table):,} are listed: {SCORES} has all. {lead}"
    return Listing(f"{title}: {len(table):,}", lead, _rows(table.head(MAX_LISTED)))


def _rows(table: pd.DataFrame) -> list[dict[str, str]]:
    return [
        {name: "" if pd.isna(row[name]) else str(row[name]) for name in _TEXTS}
        | {"score": number(row["score"])}
        for row in table.to_dict("records")
    ]
