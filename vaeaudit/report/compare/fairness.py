"""How far two results were put to the same test, and what each way of differing allows."""

from collections.abc import Iterator

from vaeaudit.result import Result, comparable
from vaeaudit.result.breaking import limit_of
from vaeaudit.result.record import Record


def differences(one: Result, other: Result) -> Iterator[str]:
    """Yield every way in which the gate would refuse to hold one against the other."""
    ours, theirs = one.record, other.record
    yield from comparable.version_differences(ours, theirs)
    yield from comparable.input_differences(one, other)
    yield from comparable.budget_differences(ours.settings, theirs.settings)
    yield from comparable.feature_differences(one, other)
    yield from comparable.detector_differences(ours, theirs)
    if ours.is_image == theirs.is_image and limit_of(ours) != limit_of(theirs):
        yield f"--broken-at {limit_of(ours):g} against {limit_of(theirs):g}"
    if lacks := _shortfalls(ours, theirs):
        yield f"effort, which is less ({lacks})"
    if lacks := _shortfalls(theirs, ours):
        yield f"effort, which is more (the first has {lacks})"


def obstacles(one: Result, other: Result) -> Iterator[str]:
    """Yield the differences that leave no figure of one to set against the other's."""
    ours, theirs = one.record, other.record
    yield from comparable.version_differences(ours, theirs)
    if not _drawn_apart(ours, theirs):
        yield from comparable.input_differences(one, other)
    # The radii and k_A that both have can be compared, whatever others there are.
    any_case = ours.settings.model_copy(update={"radius": None, "k_a": None})
    yield from comparable.budget_differences(any_case, theirs.settings)
    yield from comparable.feature_differences(one, other)


def same_inputs(one: Result, other: Result) -> bool:
    return not any(comparable.input_differences(one, other))


def flaw(record: Record) -> str:
    """Say why the result shows only a lower bound on the damage, if it does."""
    if source := record.replay_of:
        return f"it is a replay of inputs made for {source}, and nobody attacked it"
    if failed := ", ".join(dict.fromkeys(check.name for check in record.failed_checks)):
        return f"its audit is inconclusive (failed: {failed})"
    return ""


def handicap(one: Record, other: Record) -> str:
    """Say why `one` may show less damage than `other` without being more robust."""
    lacks = _shortfalls(one, other)
    return flaw(one) or (lacks and f"its search was weaker ({lacks})")


def _shortfalls(one: Record, other: Record) -> str:
    return ", ".join(comparable.effort_shortfalls(one.settings, other.settings, other.attack))


def _drawn_apart(one: Record, other: Record) -> bool:
    """Say whether the two are different draws from what looks like the same data."""
    pools = [(r.data.name, r.data.available, r.model.input_shape) for r in (one, other)]
    draws = [(r.settings.seed, [info.role for info in r.inputs]) for r in (one, other)]
    generated = one.data.generated or other.data.generated
    return not generated and pools[0] == pools[1] and draws[0] != draws[1]
