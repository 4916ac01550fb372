"""What report.json holds."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from vaeaudit.catalog import shapes
from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import Settings

#: Goes up, with a migration like `format1.py`, when a stored field changes its name or meaning.
FORMAT_VERSION = 2
#: Goes up when a metric is defined anew, so that old and new figures are never compared.
METRICS_VERSION = 2
#: Goes up when the searches find more or less damage in the same model.
SEARCH_VERSION = 3
#: In a check's detail, this leads the steps of the model that it could not look behind.
UNEXPLORED = "Unexplored:"


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class StoredSettings(Part):
    """Settings as a run had them. They are not checked again, since today's rules may differ."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _snapshot(cls, settings: Any) -> Any:
        return _tupled(settings.model_dump() if isinstance(settings, BaseModel) else settings)

    def __getattr__(self, name: str) -> Any:
        """Read a setting that is newer than the result as its default."""
        if name in Settings.model_fields and name not in (self.model_extra or {}):
            return Settings.model_fields[name].get_default(call_default_factory=True)
        return super().__getattr__(name)  # type: ignore[misc]


def _tupled(value: Any) -> Any:
    """Undo JSON's lists, so that a stored setting equals the live one."""
    if isinstance(value, dict):
        return {name: _tupled(each) for name, each in value.items()}
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


class Case(Part):
    """One attack at one setting: a row of summary.csv."""

    attack: str
    norm: str
    radius: float
    k_a: int

    def case(self) -> Case:
        """Return the case alone, also of a record that adds to it."""
        return Case(attack=self.attack, norm=self.norm, radius=self.radius, k_a=self.k_a)


class Estimate(Part):
    """A mean with its 95% interval. One reference gives no interval."""

    mean: float
    low: float | None
    high: float | None


class Figure(Estimate):
    """A metric over the counted rows of a case."""

    median: float
    #: The value that shows most damage.
    worst: float
    #: The median's 95% interval, for the smallest change that succeeds. None with under 6 rows.
    median_low: float | None = None
    median_high: float | None = None


class Summary(Case):
    #: Rows of samples.csv, counted or not.
    rows: int
    #: By the metric's name. A metric that has no finite value is absent.
    figures: dict[str, Figure]
    #: Ω summed over all rows, as in the paper's eq. 5.
    omega_sum: float | None
    #: Ω averaged over all rows, so over every start, as in the paper's tables.
    omega_all_starts: float | None
    #: Mean Ω of each attacked group, top first.
    omega_groups: list[float | None]
    #: How well the anomaly score tells these inputs from their references.
    auroc: Estimate | None

    @property
    def estimates(self) -> dict[str, Estimate]:
        """`figures`, and those of the whole set."""
        return {**self.figures, **({"auroc": self.auroc} if self.auroc else {})}


class CheckResult(Part):
    """One test of the audit itself. If it failed, the figures it covers are only a lower bound
    on the damage."""

    name: str
    status: Literal["passed", "mended", "failed"]
    #: What was found and, for a failure, what to do about it.
    detail: str
    #: None covers every figure of the result.
    case: Case | None = None


class ModelInfo(Part):
    #: As given to --model, or the adapter's name if the audit was handed an object.
    name: str
    #: What --adapter takes to load it again.
    adapter: str
    #: Options that the adapter was loaded with: `size`, `trust_pickle`, `weights`.
    options: dict[str, int | bool | str]
    #: Of the file or folder that `name` points to, if it does (`hashing.hash_path`).
    file_sha256: str | None
    #: Of the loaded adapter's tensors (`hashing.hash_arrays` of its state dict).
    weights_sha256: str
    #: Of a plain module's class name and source files, since its weights are not the whole model.
    code_sha256: str | None = None
    parameters: int
    input_shape: tuple[int, ...]
    #: Latents in each group, top first.
    latents: tuple[int, ...]
    code: Literal["gaussian", "point", "quantised"] = "gaussian"
    #: Its images span the bounds that the adapter declares, and not a range that prepare() made.
    declares_range: bool = False
    notes: list[str]


class InputInfo(Part):
    """One row of the tensor `clean`."""

    role: Literal["reference", "target", "anomaly"]
    name: str
    label: str | None
    sha256: str
    #: Its own clean metrics, and `latent_x`, `latent_y`: its code projected to 2-D.
    values: dict[str, float]
    #: The input before any preparation: this row itself, the tensor `original_ROW`, or not kept.
    original: Literal["same", "stored"] | None = None
    #: The original was in the model's range already, and not in [0, 1].
    in_model_units: bool = False


class DataInfo(Part):
    #: As given to --data.
    name: str
    #: The inputs are samples from the model's own prior.
    generated: bool
    available: int
    #: Of the tensor `clean`: equal only if the same inputs were chosen in the same order.
    sha256: str
    #: Names along the first axis of an input that is not an image.
    features: list[str] | None
    #: Every resize and conversion.
    notes: list[str]


class Clean(Part):
    """The model on references and targets that nobody attacked, with all groups."""

    figures: dict[str, Figure]
    active_units: int

    @property
    def estimates(self) -> dict[str, Estimate]:
        """`figures`, and those of the whole set."""
        units = Estimate(mean=self.active_units, low=None, high=None)
        return {**self.figures, "active_units": units}


class Undefended(Part):
    """The same audit of the model without its defences."""

    clean: Clean
    summaries: list[Summary]
    conclusive: bool
    #: The cases in which the defences help, going by each reference's own change.
    helped: list[Case] = []


class DetectorInfo(Part):
    """The alarm: an input is anomalous if its score is above the threshold."""

    score: str
    #: None if there were too few calibration inputs for the false-alarm rate.
    threshold: float | None
    #: None for the user's own threshold.
    false_alarm: float | None
    calibration: int
    samples: int
    #: The draws of the inputs that are far from the threshold, if those got fewer.
    first_samples: int | None = None
    precision: str
    #: How a decoder that gives only a mean was read. None if that did not arise.
    likelihood: str | None = None
    notes: list[str]


class Record(Part):
    format_version: int = FORMAT_VERSION
    metrics_version: int = METRICS_VERSION
    search_version: int = SEARCH_VERSION
    #: Stands for the version, model, adapter source, inputs and settings, if the run was stored.
    audit_id: str | None = None
    #: ISO 8601, UTC.
    created: str
    #: A command line that repeats the run.
    command: str
    #: The model that the adversarial inputs were made for, if this is a replay and no audit.
    replay_of: str | None = None
    #: With every default filled in.
    settings: StoredSettings
    model: ModelInfo
    data: DataInfo
    inputs: list[InputInfo]
    clean: Clean
    detector: DetectorInfo | None
    #: What each attack and control of `summaries` is, by name.
    attacks: dict[str, AttackInfo]
    summaries: list[Summary]
    #: None if the model had no defence.
    undefended: Undefended | None = None
    checks: list[CheckResult]
    #: Package versions and the device.
    environment: dict[str, str]
    #: Seconds by phase.
    timings: dict[str, float]
    #: SHA-256 of the other data files of the folder.
    files: dict[str, str] = {}

    @property
    def conclusive(self) -> bool:
        return not self.failed_checks

    @property
    def failed_checks(self) -> list[CheckResult]:
        return [check for check in self.checks if check.status == "failed"]

    @property
    def is_image(self) -> bool:
        return shapes.is_image(self.model.input_shape)

    @property
    def is_hierarchical(self) -> bool:
        return len(self.model.latents) > 1

    @property
    def likeness(self) -> str:
        """The measure that compares inputs or reconstructions."""
        return "msssim" if self.is_image else "rmse"

    def attack(self, name: str) -> AttackInfo:
        return self.attacks.get(name) or installed_attack(name)

    def doubts(self, case: Case | None) -> list[CheckResult]:
        """Return the failed checks that cover `case`, or with None the clean figures."""
        return [c for c in self.failed_checks if c.case in (None, case and case.case())]


def installed_attack(name: str) -> AttackInfo:
    """Return what is known here of an attack that a result does not describe."""
    return ATTACKS[name].info if name in ATTACKS else AttackInfo(name=name, aim="")


def checksum(fields: dict[str, Any]) -> str:
    """Hash the content and not its layout: formatters indent, sort keys and write 1.0 as 1."""
    plain = json.loads(json.dumps(fields), parse_float=_whole_or_float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _whole_or_float(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value
