"""What the gate decides."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


class Needs(NamedTuple):
    """How many inputs would decide. 0 targets leaves them as they are."""

    references: int
    targets: int


@dataclass(frozen=True)
class Row:
    """One rule at one setting. Every string is plain text."""

    section: Literal["require", "regress", "checks"]
    #: As a policy names it: `clean.msssim.worst`.
    rule: str
    #: `L2 1, k_A 4`, or empty for figures that no attack made.
    setting: str
    #: The figure, after the baseline's if the two were compared: `41.5 → 52.1`.
    measured: str
    limit: str
    outcome: Outcome
    #: Why, in sentences. Empty for a rule that passed.
    reason: str = ""
    #: The paired change from the baseline, with its 95% interval.
    change: str = ""
    #: Set if it is inconclusive only for lack of inputs.
    needs: Needs | None = None

    @property
    def title(self) -> str:
        return f"{self.rule} ({self.setting})" if self.setting else self.rule


@dataclass(frozen=True)
class Verdict:
    rows: tuple[Row, ...]
    #: What the reader should know, though it decided nothing.
    notes: tuple[str, ...] = ()
    #: The baselines' models.
    baseline: str | None = None

    @property
    def outcome(self) -> Outcome:
        """One failed rule is enough to fail. To pass, every rule must."""
        if self.count(Outcome.FAILED):
            return Outcome.FAILED
        passed = self.rows and not self.count(Outcome.INCONCLUSIVE)
        return Outcome.PASSED if passed else Outcome.INCONCLUSIVE

    @property
    def needs(self) -> Needs | None:
        """How many inputs would decide every open rule, if nothing else is lacking."""
        needs = [row.needs for row in self.rows if row.outcome != Outcome.PASSED]
        known = [each for each in needs if each]
        if not known or len(known) < len(needs):
            return None
        return Needs(max(n.references for n in known), max(n.targets for n in known))

    def count(self, outcome: Outcome) -> int:
        return sum(row.outcome == outcome for row in self.rows)

    @property
    def headline(self) -> str:
        return f"Gate {self.outcome}"

    @property
    def tally(self) -> str:
        """`4 passed, 1 failed`."""
        return ", ".join(f"{self.count(each)} {each}" for each in Outcome if self.count(each))

    @property
    def reasons(self) -> list[tuple[str, str]]:
        """The titles of rows and their reason, failures first. A shared reason comes once."""
        titles: dict[str, dict[str, None]] = {}
        for row in sorted(self.rows, key=lambda row: row.outcome != Outcome.FAILED):
            if row.reason:
                titles.setdefault(row.reason, {})[row.title] = None
        return [("; ".join(names), reason) for reason, names in titles.items()]
