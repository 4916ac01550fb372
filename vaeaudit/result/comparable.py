"""Whether two results can be compared. A setting that is still None differs from nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.catalog.settings import Settings
from vaeaudit.errors import InputError
from vaeaudit.result import Result
from vaeaudit.result.record import (
    SEARCH_VERSION,
    ModelInfo,
    Record,
    StoredSettings,
    installed_attack,
)

AnySettings = Settings | StoredSettings
#: Returns the attack of a name.
AttackLookup = Callable[[str], AttackInfo]

#: Inputs this close, in the budget's units, are the same: machines round differently.
INPUT_TOLERANCE = 1e-4
_REUSE = "Audit the candidate with `vaeaudit run --baseline`, which reuses settings and inputs."


def require_audit(record: Record, purpose: str) -> None:
    """Refuse a replay, in which nobody attacked the model. `purpose` goes on from "it cannot"."""
    if record.replay_of is not None:
        raise InputError(
            f"The result of {record.model.name} is a replay of inputs made for {record.replay_of}, "
            f"and no audit, so it cannot {purpose}. Audit the model with `vaeaudit run`."
        )


def require_comparable(candidate: Result, baseline: Result) -> None:
    """Refuse a candidate that was not put to the baseline's test."""
    now, before = candidate.record, baseline.record
    _refuse(version_differences(now, before), _how_to_renew(now.model, before))
    _refuse(input_differences(candidate, baseline))
    require_same_budget(now.settings, before.settings)
    _refuse(feature_differences(candidate, baseline))
    require_same_effort(now.settings, before.settings, before.attack)


def require_current(baseline: Record, model: ModelInfo) -> None:
    """Refuse to audit `model` for a baseline of another search, unless that renews it."""
    if not _is_same_model(model, baseline.model):
        differences = _differing("the search: version", SEARCH_VERSION, baseline.search_version)
        _refuse(differences, _how_to_renew(model, baseline))


def require_same_budget(settings: AnySettings, baseline_settings: AnySettings) -> None:
    """Refuse another threat model, or Ω over other groups."""
    _refuse(budget_differences(settings, baseline_settings))


def require_same_effort(
    settings: AnySettings, baseline_settings: AnySettings, attack: AttackLookup = installed_attack
) -> None:
    """Refuse a weaker search than the baseline's, which would find less damage in any model."""
    if lacks := "; ".join(effort_shortfalls(settings, baseline_settings, attack)):
        raise InputError(
            f"The candidate's search is weaker than the baseline's ({lacks}), so it would look "
            "more robust than it is. Search it at least as hard: `vaeaudit run --baseline` does "
            "unless you override its settings."
        )


def require_same_detector(candidate: Record, baseline: Record) -> None:
    """Refuse to compare the detection figures of two kinds of alarm."""
    _refuse(detector_differences(candidate, baseline))


def require_same_breaking(candidate: Record, baseline: Record) -> None:
    """Refuse to compare what is broken by two definitions."""
    limits = (record.settings.broken_at for record in (candidate, baseline))
    _refuse(_differing("--broken-at", *limits))


def version_differences(one: Record, other: Record) -> Iterator[str]:
    yield from _differing("metric definitions: version", one.metrics_version, other.metrics_version)
    yield from _differing("the search: version", one.search_version, other.search_version)


def input_differences(result: Result, other_result: Result) -> Iterator[str]:
    one, other = result.record, other_result.record
    roles, other_roles = ([info.role for info in record.inputs] for record in (one, other))
    if roles == other_roles and (
        one.data.sha256 == other.data.sha256 or _same_images(result, other_result)
    ):
        return
    if one.data.generated or other.data.generated:
        yield "inputs: without --data, each model generates its own"
    elif roles != other_roles:
        yield f"inputs: {_tally(roles)} against {_tally(other_roles)}"
    else:
        yield (
            f"inputs: those drawn from {one.data.name} (seed {one.settings.seed}) are not those "
            f"from {other.data.name} (seed {other.settings.seed})"
        )


def budget_differences(one: AnySettings, other: AnySettings) -> Iterator[str]:
    yield from _differing("norm", one.norm, other.norm)
    yield from _differing("radius", one.radius, other.radius)
    yield from _differing("k_A", one.k_a, other.k_a)
    yield from _differing("frozen features", tuple(sorted(one.frozen)), tuple(sorted(other.frozen)))
    yield from _differing("bounds", one.bounds, other.bounds)
    yield from _differing("--distance", one.distance, other.distance)


def feature_differences(one: Result, other: Result) -> Iterator[str]:
    """Yield what makes one radius two budgets: a model may bring its own scaler and ranges."""
    if one.record.is_image or one.record.model.input_shape != other.record.model.input_shape:
        return
    for what, names in (("units of the budget", ["scale"]), ("valid ranges", ["low", "high"])):
        if not all(np.allclose(one.tensors()[n], other.tensors()[n], atol=0) for n in names):
            yield f"the features' {what}"


def effort_shortfalls(one: AnySettings, other: AnySettings, attack: AttackLookup) -> Iterator[str]:
    """Yield the ways in which `one` searches less than `other`."""
    for name in other.attack:
        if name not in one.attack and not attack(name).is_control:
            yield f"no {name} attack"
    if one.steps and other.steps and one.steps < other.steps:
        yield f"--steps {one.steps} against {other.steps}"
    if any(attack(name).rival_starts for name in other.attack if name in one.attack):
        if one.starts < other.starts:
            yield f"--starts {one.starts} against {other.starts}"
        if other.refine and not one.refine:
            yield "--no-refine"
    if other.precision == "float32" != one.precision:
        yield f"--precision {one.precision} against float32"


def detector_differences(one: Record, other: Record) -> Iterator[str]:
    if one.detector and other.detector:
        yield from _differing("anomaly score", one.detector.score, other.detector.score)
        yield from _differing("likelihood", one.detector.likelihood, other.detector.likelihood)
        # For a given rate of false alarms each model has a threshold of its own.
        yield from _differing("--threshold", one.settings.threshold, other.settings.threshold)
        yield from _differing("anomaly samples", one.detector.samples, other.detector.samples)
        yield from _differing(
            "false-alarm rate",
            one.detector.false_alarm or "a given threshold",
            other.detector.false_alarm or "a given threshold",
        )


def _same_images(one: Result, other: Result) -> bool:
    """Say whether two models with different ranges got the same images, each in its own."""
    shape = one.record.model.input_shape
    # A range that nobody declared is the work of a prepare() that may be broken.
    if not one.record.model.declares_range or shape != other.record.model.input_shape:
        return False
    with np.errstate(all="ignore"):
        ours, theirs = (
            (t["clean"] - t["low"]) / (t["high"] - t["low"])
            for t in (one.tensors(), other.tensors())
        )
    return np.allclose(ours, theirs, rtol=0, atol=INPUT_TOLERANCE)


def _is_same_model(one: ModelInfo, other: ModelInfo) -> bool:
    same_file = one.file_sha256 is not None and one.file_sha256 == other.file_sha256
    return same_file or one.weights_sha256 == other.weights_sha256


def _how_to_renew(model: ModelInfo, baseline: Record) -> str:
    if _is_same_model(model, baseline.model):
        return "Both are of the same weights, so keep the newer result as the baseline from now on."
    return (
        "The same model would get other figures. Audit the baseline's model again with this "
        f"vaeaudit, and use that result as the baseline: {baseline.command}"
    )


def _differing(what: str, one: object, other: object) -> Iterator[str]:
    if one is not None and other is not None and one != other:
        yield f"{what} {_shown(one)} against {_shown(other)}"


def _shown(value: object) -> str:
    return (",".join(map(str, value)) or "none") if isinstance(value, tuple) else str(value)


def _tally(roles: Iterable[str]) -> str:
    return ", ".join(f"{role} ×{count}" for role, count in Counter(roles).items())


def _refuse(differences: Iterable[str], remedy: str = _REUSE) -> None:
    if found := "; ".join(differences):
        raise InputError(f"The candidate and the baseline differ in {found}. {remedy}")
