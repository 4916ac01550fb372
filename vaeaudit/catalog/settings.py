"""Every setting of an audit, checked on construction. None stands for a default that depends on
the model; the result records what was chosen."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

MAX_INPUTS = 100_000
MAX_STEPS = 100_000
MAX_RADIUS = 1e9


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _spelt(value: Any) -> list[Any]:
    return [str(label) if isinstance(label, bool) else label for label in _listed(value)]


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("give at least one value")
    return tuple(dict.fromkeys(values))


def _ascending(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(_distinct(values)))


def _fraction(value: Any) -> Any:
    """Read `8/255` and `5%` as numbers."""
    if not isinstance(value, str):
        return value
    numerator, _, denominator = value.replace("%", "/100").partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError("write a number such as 0.5, 8/255 or 5%") from None


def _score_name(name: str) -> str:
    if not re.fullmatch(r"elbo|log-px|reconstruction|adapter|skip-\d+", name):
        raise ValueError("choose elbo, log-px, reconstruction, adapter, or skip-K for −L^{>K}")
    return name


def _ranges(value: Any) -> Any:
    """Read `age=0:120,weight=0:` as a range for each feature; `0:1` alone is for all of them."""
    if not isinstance(value, str):
        return value
    ranges = {}
    for part in _listed(value):
        name, _, limits = part.rpartition("=")
        if limits.count(":") != 1:
            raise ValueError("write each range as feature=low:high")
        ranges[name.strip() or "*"] = [limit.strip() or None for limit in limits.split(":")]
    return ranges


Number = Annotated[float, BeforeValidator(_fraction), Field(allow_inf_nan=False)]
Radius = Annotated[Number, Field(ge=0, le=MAX_RADIUS)]
Count = Annotated[int, Field(ge=1, le=MAX_INPUTS)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Attack = Annotated[
    Literal["supervised", "unsupervised", "output", "stealth", "conceal", "noise"],
    BeforeValidator(_lower),
]
Norm = Annotated[Literal["l2", "linf"], BeforeValidator(_lower)]


class DataSettings(BaseModel):
    """How a table or a series becomes inputs."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    label_column: str | None = None
    #: Labels of the inputs that are not anomalies.
    normal_label: Annotated[Names, BeforeValidator(_spelt)] = ()
    ignore: Names = ()
    frozen: Names = ()
    #: Feature name, or `*` for all, to (low, high). None leaves that side open.
    bounds: Annotated[dict[str, tuple[Number | None, Number | None]], BeforeValidator(_ranges)] = {}
    window: Count | None = None
    stride: Count | None = None


class ScoreSettings(DataSettings):
    """What scoring needs: the detector, and where it runs."""

    score: Annotated[str, BeforeValidator(_lower), AfterValidator(_score_name)] = "elbo"
    #: How to read a decoder that gives only a mean.
    likelihood: Annotated[Literal["gaussian", "bernoulli"], BeforeValidator(_lower)] | None = None
    threshold: Number | None = None
    false_alarm: Annotated[Number, Field(gt=0, lt=1)] = 0.05
    anomaly_samples: Count | None = None
    calibration: Annotated[int, Field(ge=0, le=MAX_INPUTS)] | None = None
    seed: Seed = 0
    device: str = "auto"
    batch_size: Count | None = None
    precision: Literal["auto", "float32"] = "auto"

    @model_validator(mode="after")
    def _threshold_names_its_score(self) -> Self:
        if self.threshold is not None and "score" not in self.model_fields_set:
            raise ValueError(
                "A threshold means nothing without the score that it was set for. Add --score, "
                "for example --score elbo."
            )
        return self


class Settings(ScoreSettings):
    """The settings of `vaeaudit run` and `vaeaudit.audit`."""

    attack: Annotated[tuple[Attack, ...], BeforeValidator(_listed), AfterValidator(_distinct)] = (
        "supervised",
        "unsupervised",
        "output",
    )
    norm: Norm = "l2"
    radius: (
        Annotated[tuple[Radius, ...], BeforeValidator(_listed), AfterValidator(_ascending)] | None
    ) = None
    k_a: Annotated[tuple[int, ...], BeforeValidator(_listed), AfterValidator(_ascending)] | None = (
        None
    )
    references: Count | None = None
    targets: Count | None = None
    #: Starts of the unsupervised attack for each reference.
    starts: Annotated[int, Field(ge=1, le=64)] = 6
    refine: bool = True
    #: Most steps that the search may take for one sample.
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = None
    search_seed: Seed = 0
    anomaly: bool = True

    @model_validator(mode="after")
    def _detector_attacks_have_a_detector(self) -> Self:
        if not self.anomaly and {"stealth", "conceal"} & set(self.attack):
            raise ValueError("stealth and conceal attack the anomaly score. Drop --no-anomaly.")
        return self


class DetectionSettings(ScoreSettings):
    """The settings of `vaeaudit score` and `vaeaudit.score`."""
