"""Which of several results is the more robust."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import pandas as pd

from vaeaudit.gate.evidence import evidence_of
from vaeaudit.gate.policy import FigureKey
from vaeaudit.report.compare import fairness
from vaeaudit.report.compare.contrast import Contrast, better_sign, deciding_metric
from vaeaudit.report.compare.figures import Comparison, Entry
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.sections.cases import searched


@dataclass(frozen=True)
class Finding:
    """What one contrast shows."""

    contrast: Contrast
    outcome: Literal["decided", "tied", "mixed", "withheld"]
    winner: Entry | None = None
    #: Why it is withheld.
    reason: str = ""

    @classmethod
    def of(cls, contrast: Contrast, pairs: int = 1) -> Finding:
        """`pairs` is the number of pairs of results that this one was chosen from."""

        def withheld(reason: str) -> Finding:
            return cls(contrast, "withheld", reason=reason)

        if contrast.obstacle:
            return withheld(f"They differ in {contrast.obstacle}.")
        if not contrast.damage:
            return withheld("No attack was measured in the same way on both.")
        sides = {1: contrast.ours, -1: contrast.theirs}
        leads = {difference.lead() for difference in contrast.damage} - {0}
        sure = any(d.lead(pairs * len(contrast.damage)) for d in contrast.damage)
        # A lower bound on the damage can show that a model is the weaker, and nothing else.
        for side in leads if leads and sure else sides:
            if why := contrast.understates(side):
                return withheld(f"{sides[side].name} may be weaker than it looks: {why}.")
        if not sure:
            return cls(contrast, "tied")
        if len(leads) == 2:
            return cls(contrast, "mixed")
        side = leads.pop()
        if lost := _lost_values(contrast, sides[side]):
            return withheld(f"{sides[side].name} may be weaker than it looks: {lost}")
        return cls(contrast, "decided", sides[side])


@dataclass(frozen=True)
class Ranking:
    """The result with the least damage, held against each of the others."""

    findings: list[Finding]

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        entries = comparison.entries
        leader, pairs = _leader(entries), math.comb(len(entries), 2)
        return cls([Finding.of(Contrast.of(leader, e), pairs) for e in entries if e is not leader])

    @property
    def leader(self) -> Entry:
        return self.findings[0].contrast.ours

    @property
    def winner(self) -> Entry | None:
        """The result that is more robust than every other."""
        first = self.findings[0].winner
        return first if all(finding.winner is first for finding in self.findings) else None


def _leader(entries: tuple[Entry, ...]) -> Entry:
    """Return the sound result with the best mean rank. All pairs would take too long."""
    sound = [entry for entry in entries if not fairness.flaw(entry.record)] or [*entries]
    first = sound[0].result
    rivals = [e for e in sound if not any(fairness.obstacles(e.result, first))] or sound
    ranks = pd.DataFrame(map(_merits, rivals)).rank(pct=True).mean(axis=1)
    return rivals[int(ranks.fillna(0).argmax())]


def _merits(entry: Entry) -> dict[str, float]:
    found = {}
    for case in searched(entry.record):
        name = deciding_metric(entry.record, case.attack)
        if name in case.figures.keys() & ALL_METRICS.keys():
            sign = better_sign(FigureKey(case.attack, name))
            found[str(case.case())] = sign * case.figures[name].mean
    return found


def _lost_values(contrast: Contrast, entry: Entry) -> str:
    keys = dict.fromkeys(difference.key for difference in contrast.damage)
    cases = ((key, s) for key in keys for s in entry.record.summaries if s.attack == key.source)
    return next(filter(None, (evidence_of(entry.result, *each).doubt for each in cases)), "")
