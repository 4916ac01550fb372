"""Which inputs are normal: one answer for `run` and `score`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.data.labels import ANOMALOUS_WORDS, NORMAL_WORDS, Labels, meaning
from vaeaudit.data.source import listed
from vaeaudit.errors import InputError

#: Pairs of labels that flag anomalies, either way round. The more usual normal one is first.
_FLAGS = (("0", "1"), ("1", "-1"))
#: The share of the normal data that shows a flag's value to be the normal one.
_MOST = 2 / 3
_DOMINANT = 0.8


@dataclass(frozen=True)
class Normality:
    """What the labels of the normal data and of a second set say."""

    #: The meanings of the normal labels. Any other label marks an anomaly.
    normal: frozenset[str] = frozenset()
    #: They are only the classes that the normal data happens to hold.
    classes: bool = False
    #: Set if nothing but custom speaks for `normal`: the label that is normal otherwise.
    rival: str | None = None

    def split(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Say of each input whether it is labelled normal, and whether anomalous."""
        normal = labels.among(self.normal)
        return normal, labels.known & ~normal

    def normal_inputs(self, labels: Labels) -> np.ndarray:
        """Say which of the normal data to use. Beside anomalies, no label is not good enough."""
        normal, anomalous = self.split(labels)
        return normal if normal.any() and anomalous.any() else ~anomalous

    def anomalies(self, labels: Labels) -> np.ndarray:
        """Say which of the inputs that were given as anomalies to use."""
        normal, anomalous = self.split(labels)
        if normal.any() and anomalous.any():
            return anomalous
        return np.ones_like(normal) if self.classes or self.rival else ~normal

    def tested(self, labels: Labels, alarms: np.ndarray, rate: float) -> Normality:
        """Return the reading that a detector with a false-alarm `rate` bears out, or refuse."""
        ours, theirs = (alarms[part] for part in self.split(labels))
        if self.rival is None or not _far_above(ours, rate):
            return self
        if len(theirs) and not _far_above(theirs, rate):
            return Normality(frozenset({self.rival}))
        raise self.doubted(f"{ours.mean():.0%} of those inputs raise the alarm")

    def doubted(self, evidence: str) -> InputError:
        return InputError(
            f"The label {listed(sorted(self.normal))} usually means normal, but {evidence}. Say "
            "which label is normal with --normal-label."
        )


def normality(data: Labels | None, second: Labels | None, settings: DataSettings) -> Normality:
    """Decide from the labels of the normal `data`, and of the test inputs or anomalies."""
    ours, theirs = (labels.counts() if labels else Counter[str]() for labels in (data, second))
    present = {*ours, *theirs}
    if settings.normal_label:
        given = _given(settings.normal_label, present, [data, second])
        # Labels of another kind than the second set's, such as classes, say nothing.
        unrelated = given.isdisjoint(ours) and theirs.keys().isdisjoint(ours)
        return Normality(given | (ours.keys() - ANOMALOUS_WORDS) if unrelated else given)
    if words := NORMAL_WORDS.intersection(ours):
        return Normality(words | NORMAL_WORDS.intersection(theirs))
    flag = next((pair for pair in _FLAGS if present <= set(pair)), None)
    if data and ours.keys() == {"1"} and data.known.mean() <= 1 - _MOST:
        # Only the anomalies were marked.
        return Normality(frozenset({"0"}))
    if len(ours) > 1:
        ((commonest, count),) = ours.most_common(1)
        most = count >= _MOST * ours.total()
        if most and (flag or commonest == "0"):
            return Normality(frozenset({commonest}))
        lopsided = most and len(present) == 2 and ANOMALOUS_WORDS.isdisjoint(ours)
        # One label on most rows beside rare ones, in both sets, is how failures are logged.
        dominant = count >= _DOMINANT * ours.total() and len(theirs.keys() & ours.keys()) > 1
        dominant &= ANOMALOUS_WORDS.isdisjoint(ours)
        if (
            (flag and (theirs or settings.label_column))
            or (lopsided and len(theirs) == 2)
            or dominant
        ):
            names = sorted(ours)
            raise InputError(
                f"The normal data has the labels {listed(names)}, and one of them may mark "
                "anomalies. Say which is normal with --normal-label, or give "
                f"--normal-label {','.join(names)} if all are."
            )
    classes, words = frozenset(ours.keys() - ANOMALOUS_WORDS), NORMAL_WORDS.intersection(theirs)
    if words or not classes.isdisjoint(theirs):
        return Normality(classes | words, classes=not words)
    if theirs and (flag := next((pair for pair in _FLAGS if theirs.keys() <= set(pair)), None)):
        if classes and all(name.lstrip("-").isdecimal() for name in classes):
            return Normality(classes, classes=True)
        return Normality(classes | {flag[0]}, rival=flag[1])
    if len(theirs) == 2 and len(rest := theirs.keys() - ANOMALOUS_WORDS) == 1:
        return Normality(classes | rest)
    return Normality(classes, classes=True)


def _given(names: Sequence[str], present: set[str], sets: list[Labels | None]) -> frozenset[str]:
    # The option's commas cut a spreadsheet's 1,0 in two.
    if tuple(names) == ("1", "0") and present <= {"0", "1"}:
        return frozenset({"1"})
    for name in names:
        if meaning(name) not in present:
            found = sorted({n for labels in sets if labels for n in labels.names if n})
            remedy = f"The labels are {listed(found, 20)}. Mend --normal-label."
            raise InputError(
                f"No input has the label {name!r}. "
                + (remedy if found else "Give --label-column, or drop --normal-label.")
            )
    return frozenset(map(meaning, names))


def _far_above(alarms: np.ndarray, rate: float) -> bool:
    """Say whether more inputs raise the alarm than chance or a slight drift would explain."""
    if not len(alarms):
        return False
    return bool(alarms.mean() > rate + max(0.2, 3 * math.sqrt(rate * (1 - rate) / len(alarms))))
