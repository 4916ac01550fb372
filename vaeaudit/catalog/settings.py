"""Every setting of an audit, checked on construction. None stands for a default that depends on
the model; the result records what was chosen."""

import re
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from vaeaudit.catalog.option import AUDITED, DETECTOR, MACHINE, SEARCH, THREAT, Option, Options
from vaeaudit.catalog.registry import ATTACKS

MAX_INPUTS = 100_000
MAX_STEPS = 100_000
MAX_RADIUS = 1e9
#: The largest number that each built-in defence takes, and whether that must be whole.
_DEFENCES = {"jpeg": (100, True), "bits": (16, True), "hmc": (1000, True)}
_DEFENCES |= {"blur": (100, False), "noise": (1000, False)}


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
    except ValueError, ZeroDivisionError:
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


def _defences(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_defence(name) for name in names if name.lower() != "none")


def _defence(name: str) -> str:
    kind, _, argument = name.rpartition(":")
    if kind.lower().endswith(".py") and argument.isidentifier():
        return name
    kind = kind.strip().lower()
    if kind not in _DEFENCES:
        raise ValueError("write jpeg:75, blur:1, bits:5, noise:0.05, hmc:10 or file.py:function")
    number, (most, whole) = _fraction(argument), _DEFENCES[kind]
    if not 0 < number <= most or (whole and number % 1):
        raise ValueError(f"{kind} takes a {'whole ' * whole}number above 0, up to {most:g}")
    return f"{kind}:{number:.9g}"


def attacks_that(trait: str) -> tuple[str, ...]:
    return tuple(name for name in _CHOOSABLE if getattr(ATTACKS[name], trait))


# A control on anomalies runs only beside the attack that it is held against.
_CHOOSABLE = tuple(name for name, a in ATTACKS.items() if not (a.is_control and a.on_anomalies))
_ANY_CASE, _LISTED = BeforeValidator(_lower), BeforeValidator(_listed)

Number = Annotated[float, BeforeValidator(_fraction), Field(allow_inf_nan=False)]
Radius = Annotated[Number, Field(ge=0, le=MAX_RADIUS)]
Count = Annotated[int, Field(ge=1, le=MAX_INPUTS)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Names = Annotated[tuple[str, ...], _LISTED]
Attack = Annotated[Literal[_CHOOSABLE], _ANY_CASE]  # type: ignore[valid-type]
Norm = Annotated[Literal["l2", "linf"], _ANY_CASE]

_OfInputs = partial(Option, chooses_inputs=True)


class DataSettings(Options):
    """How a table or a series becomes inputs."""

    label_column: Annotated[str | None, _OfInputs(AUDITED, "NAME", "The column of labels.")] = None
    normal_label: Annotated[
        Names, BeforeValidator(_spelt), _OfInputs(DETECTOR, "A,B", "The labels that mean normal.")
    ] = ()
    ignore: Annotated[Names, _OfInputs(AUDITED, "A,B", "Columns that are not features.")] = ()
    condition: Annotated[
        Names, _OfInputs(AUDITED, "A,B", "Columns that a conditional model gets. Default: labels.")
    ] = ()
    frozen: Annotated[Names, _OfInputs(THREAT, "A,B", "Features that no attacker can change.")] = ()
    #: Feature name, or `*` for all, to (low, high). None leaves that side open.
    bounds: Annotated[
        dict[str, tuple[Number | None, Number | None]],
        BeforeValidator(_ranges),
        _OfInputs(THREAT, "RANGES", "Valid ranges: age=0:120,weight=0:"),
    ] = Field(default={})
    window: Annotated[Count | None, _OfInputs(AUDITED, "N", "Rows in one input.")] = None
    stride: Annotated[Count | None, _OfInputs(AUDITED, "N", "Rows to the next window.")] = None


class ScoreSettings(DataSettings):
    """What scoring needs: the detector, and where it runs."""

    score: Annotated[
        Annotated[str, _ANY_CASE, AfterValidator(_score_name)],
        Option(DETECTOR, "NAME", "elbo, log-px, reconstruction, skip-K or adapter."),
    ] = "elbo"
    likelihood: Annotated[
        Annotated[Literal["gaussian", "bernoulli"], _ANY_CASE] | None,
        Option(DETECTOR, "NAME", "The loss of a decoder that gives a mean."),
    ] = None
    threshold: Annotated[
        Number | None, Option(DETECTOR, "X", "Your own alarm level. Needs --score.")
    ] = None
    false_alarm: Annotated[
        Number, Field(gt=0, lt=1), Option(DETECTOR, "RATE", "Share of normal inputs that alarm.")
    ] = 0.05
    anomaly_samples: Annotated[
        Count | None, Option(DETECTOR, "N", "Posterior samples a score. Default: by model size.")
    ] = None
    screening: Annotated[
        bool | None,
        Option(DETECTOR, "", "Fewer samples far from the threshold. Off with --anomaly-samples."),
    ] = None
    calibration: Annotated[
        Annotated[int, Field(ge=0, le=MAX_INPUTS)] | None,
        _OfInputs(DETECTOR, "N", "Inputs that set the threshold. Default: by model size."),
    ] = None
    defence: Annotated[
        Names,
        AfterValidator(_defences),
        Option(AUDITED, "A,B", "jpeg:Q, blur:σ, bits:N, noise:σ, hmc:STEPS or file.py:function."),
    ] = ()
    seed: Annotated[Seed, _OfInputs(AUDITED, "N", "Chooses the inputs and the scores' noise.")] = 0
    device: Annotated[str, Option(MACHINE, "NAME", "cpu, cuda or cuda:N.", local=True)] = "auto"
    batch_size: Annotated[
        Count | None, Option(MACHINE, "N", "Default: fits cache and memory.", local=True)
    ] = None
    precision: Annotated[
        Literal["auto", "float32"], Option(MACHINE, "NAME", "auto uses bfloat16 where harmless.")
    ] = "auto"

    @property
    def screens(self) -> bool:
        return self.anomaly_samples is None if self.screening is None else self.screening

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

    attack: Annotated[
        tuple[Attack, ...],
        _LISTED,
        AfterValidator(_distinct),
        Option(THREAT, "A,B", "Attacks."),
    ] = attacks_that("default")
    norm: Annotated[Norm, Option(THREAT, "NAME", "How a change is measured.")] = "l2"
    radius: Annotated[
        Annotated[tuple[Radius, ...], _LISTED, AfterValidator(_ascending)] | None,
        Option(THREAT, "R,S", "Budgets. Default: l2 1 (more on large inputs), linf 8/255."),
    ] = None
    cap: Annotated[
        Annotated[Radius, Field(gt=0)] | None,
        Option(THREAT, "R", "Largest change to try for the smallest. Default: --radius, if given."),
    ] = None
    broken_at: Annotated[
        Annotated[Number, Field(gt=0)] | None,
        Option(THREAT, "X", "Broken is an MS-SSIM under this (0.8), or an RMSE over it (0.5)."),
    ] = None
    distance: Annotated[
        Annotated[Literal["skl", "mean"], _ANY_CASE] | None,
        Option(THREAT, "NAME", "What latent attacks climb. Default: the adapter's, or skl."),
    ] = None
    k_a: Annotated[
        Annotated[tuple[int, ...], _LISTED, AfterValidator(_ascending)] | None,
        Option(THREAT, "K,L", "Top latent groups to attack. Default: up to 4."),
    ] = None
    references: Annotated[
        Count | None, _OfInputs(SEARCH, "N", "Inputs to attack. Default: 50; 15 for larger models.")
    ] = None
    targets: Annotated[
        Count | None, _OfInputs(SEARCH, "N", "Targets for each. Default: 10; 3 for larger models.")
    ] = None
    starts: Annotated[
        Annotated[int, Field(ge=1, le=64)],
        Option(SEARCH, "N", f"Starts of {', '.join(attacks_that('rival_starts'))} for each input."),
    ] = 6
    refine: Annotated[bool, Option(SEARCH, "", "Search on from the paper's eq. 4.")] = True
    steps: Annotated[
        Annotated[int, Field(ge=1, le=MAX_STEPS)] | None,
        Option(SEARCH, "N", "Cap on an input's steps. Default: by model size."),
    ] = None
    search_seed: Annotated[Seed, Option(SEARCH, "N", "Seeds the starts and the controls.")] = 0
    anomaly: Annotated[bool, Option(DETECTOR, "", "Compute anomaly scores.")] = True

    @model_validator(mode="after")
    def _detector_attacks_have_a_detector(self) -> Self:
        needy = attacks_that("needs_alarm")
        if not self.anomaly and set(needy) & set(self.attack):
            raise ValueError(f"{' and '.join(needy)} attack the anomaly score. Drop --no-anomaly.")
        return self


class DetectionSettings(ScoreSettings):
    """The settings of `vaeaudit score` and `vaeaudit.score`."""
