"""A policy's rules, and how they are read from YAML."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from vaeaudit.catalog.metric import Metric
from vaeaudit.catalog.registry import ATTACKS, CLEAN_METRICS, METRICS
from vaeaudit.catalog.settings import Norm, Number, Radius
from vaeaudit.common.validation import read_yaml, suggestion, validated
from vaeaudit.errors import InputError
from vaeaudit.result.record import Case, installed_attack

MAX_RULES = 1000
#: Radii this close are one, so that a printed 0.03137 names 8/255.
RADIUS_TOLERANCE = 1e-3

CLEAN = "clean"
STATISTICS = ("mean", "median", "worst")
#: The default terms for a smallest change. A code that is 25% more sensitive lowers it by 20%.
MINIMISED_TOLERANCE = {"by": "20%"}


@dataclass(frozen=True)
class FigureKey:
    """The figure that a rule is about."""

    #: An attack, or `CLEAN`.
    source: str
    name: str
    statistic: str = "mean"

    @property
    def metric(self) -> Metric:
        metric = _metrics_of(self.source)[self.name]
        if self.is_minimised:
            return replace(metric, worse="low", tolerance=MINIMISED_TOLERANCE)
        return metric

    @property
    def is_minimised(self) -> bool:
        """It is the size of the smallest change that the attack found, and lower is worse."""
        attack = installed_attack(self.source)
        return attack.minimises and self.name in attack.main_metrics

    def __str__(self) -> str:
        return f"{self.source}.{self.name}.{self.statistic}".removesuffix(".mean")


def _percentage(value: Any) -> Any:
    # A bare 5 could be 5%, 500% or 5 units, and the wrong guess would let anything pass.
    if value not in (None, 0) and not (isinstance(value, str) and value.strip().endswith("%")):
        raise ValueError("write a percentage such as 5%, or {absolute: 0.05} in the figure's units")
    return value


Percentage = Annotated[Number, Field(ge=0), BeforeValidator(_percentage)]


class Scope(BaseModel):
    """The settings that a rule is narrowed to. None is every one in the result."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    norm: Norm | None = None
    radius: Radius | None = None
    k_a: Annotated[int, Field(ge=1)] | None = None

    def covers(self, case: Case) -> bool:
        radius = case.radius if self.radius is None else self.radius
        return (
            self.norm in (None, case.norm)
            and self.k_a in (None, case.k_a)
            and math.isclose(radius, case.radius, rel_tol=RADIUS_TOLERANCE)
        )


class Limit(Scope):
    """The terms of a `require` rule."""

    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _can_be_kept_and_broken(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("It sets no limit. Give min, max or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("Its min is above its max. Swap them.")
        return self


class Tolerance(Scope):
    """The terms of a `regress` rule. Where both are given, the one that allows more applies."""

    #: A share of the baseline's figure.
    by: Percentage | None = None
    #: In the figure's own units.
    absolute: Annotated[Number, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.by is None and self.absolute is None:
            raise ValueError("It sets no tolerance. Give one, such as by: 5%.")
        return self


@dataclass(frozen=True)
class Policy:
    require: tuple[tuple[FigureKey, Limit], ...] = ()
    #: None leaves the comparison with a baseline to the default rules.
    regress: tuple[tuple[FigureKey, Tolerance], ...] | None = None


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file, or name the first thing that is wrong with it."""
    values = read_yaml(Path(path))
    try:
        return parse_policy(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_policy(values: Mapping[Any, Any]) -> Policy:
    """Build a policy from the mapping that its YAML holds."""
    sections = _spelt_alike(values)
    for name in sections:
        _require_known(name, ("require", "regress"), "section")
    require = tuple(_rules(sections, "require", Limit))
    regress = tuple(_rules(sections, "regress", Tolerance))
    if not require and not regress:
        raise InputError(
            "The policy has no rules, so anything would pass it. Add some under require: or "
            "regress:, or write a first one with `vaeaudit policy RESULT`."
        )
    return Policy(require, None if sections.get("regress") is None else regress)


def _rules[Terms: (Limit, Tolerance)](
    sections: dict[str, Any], section: Literal["require", "regress"], kind: type[Terms]
) -> Iterator[tuple[FigureKey, Terms]]:
    rules = {} if sections.get(section) is None else sections[section]
    if not isinstance(rules, dict):
        raise InputError(f"Write the rules under {section}: as indented 'attack.metric:' lines.")
    entries = [
        (written, entry)
        for written, value in rules.items()
        for entry in (value if isinstance(value, list) and value else [value])
    ]
    if len(entries) > MAX_RULES:
        raise InputError(f"{section}: is over the limit of {MAX_RULES:,} rules. Remove some.")
    for written, entry in entries:
        try:
            key, terms = _key(str(written)), _terms(entry, kind)
            _require_fit(key, terms)
        except InputError as error:
            raise InputError(f"Rule {written!r} under {section}: {error}") from None
        yield key, terms


def _key(written: str) -> FigureKey:
    parts = _spelling(written).split(".")
    if len(parts) not in (2, 3):
        raise InputError(
            f"Name it attack.metric, such as {next(iter(ATTACKS))}.omega or clean.msssim.worst."
        )
    key = FigureKey(*parts)
    _require_known(key.source, (*ATTACKS, CLEAN), "attack")
    _require_known(key.name, tuple(_metrics_of(key.source)), "metric")
    _require_known(key.statistic, STATISTICS, "statistic")
    return key


def _terms[Terms: (Limit, Tolerance)](entry: Any, kind: type[Terms]) -> Terms:
    if not isinstance(entry, dict):
        if kind is Limit:
            raise InputError("Write its limit as {max: 60} or {min: 0.8}.")
        entry = {"by": entry}
    terms = _spelt_alike(entry)
    for name, value in terms.items():
        # An empty value would drop a limit or widen a rule unseen, and `yes` would count as 1.
        if name in kind.model_fields and (value is None or isinstance(value, bool)):
            raise InputError(f"{name} has no usable value. Give it one, or remove it.")
    return validated(kind, terms)


def _require_fit(key: FigureKey, terms: Limit | Tolerance) -> None:
    if key.source == CLEAN and terms.model_fields_set & set(Scope.model_fields):
        raise InputError("Clean figures have no norm, radius or k_a. Remove that part.")
    if key.metric.whole_set and key.statistic != "mean":
        raise InputError(f"{key.name} is one figure for all inputs. Drop .{key.statistic}.")
    if isinstance(terms, Limit):
        return
    if key.metric.whole_set:
        raise InputError(f"{key.name} has no pairs to compare. Move it under require.")
    if key.metric.worse is None:
        raise InputError(f"{key.name} is not worse in either direction. Move it under require.")
    if key.metric.kind == "divergence" and terms.absolute is not None:
        raise InputError(f"{key.name} is compared by ratio. Give a percentage, such as 10%.")


def _metrics_of(source: str) -> dict[str, Metric]:
    return CLEAN_METRICS if source == CLEAN else METRICS


def _require_known(word: str, known: tuple[str, ...], what: str) -> None:
    if word not in known:
        raise InputError(f"There is no {what} {word!r}. {suggestion(word, known)}")


def _spelling(written: object) -> str:
    return str(written).strip().lower().replace("-", "_")


def _spelt_alike(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Read `k_A` and `k-a` as `k_a`."""
    spelt: dict[str, Any] = {}
    for written, value in values.items():
        if _spelling(written) in spelt:
            raise InputError(f"{_spelling(written)!r} is given twice. Keep one.")
        spelt[_spelling(written)] = value
    return spelt
