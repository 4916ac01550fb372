"""What commands take beside an audit's settings: where things are read and written."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from vaeaudit.catalog.option import AUDITED, DETECTOR, GATE, OUTPUT, Option, Options
from vaeaudit.catalog.settings import Count, Number, Settings
from vaeaudit.cli.verdict_files import claim
from vaeaudit.gate.policy import Policy, load_policy
from vaeaudit.result import Result, load_result

if TYPE_CHECKING:
    from vaeaudit.model.adapter import Adapter

RESULTS = Path("vaeaudit-results")


class ModelOptions(Options):
    """How to load a model. Each is the argument of that name of `load_adapter`."""

    model: Annotated[
        str | None, Option(AUDITED, "PATH", "The checkpoint, or what its adapter loads.", once=True)
    ] = None
    adapter: Annotated[
        str | None,
        Option(AUDITED, "NAME", "file.py:Class, module:Class or a plugin. Default: by the model."),
    ] = None
    size: Annotated[Count | None, Option(AUDITED, "N", "Image side, if any will do.")] = None
    trust_pickle: Annotated[
        bool, Option(AUDITED, "", "Run code pickled with the model. Only for files you made.")
    ] = False
    weights: Annotated[str | None, Option(AUDITED, "NAME", "ema or raw, if it holds both.")] = None

    def load(self, **defaults: Any) -> "Adapter":
        """Load the model, with `defaults` for the options that were not given."""
        from vaeaudit.adapters.registry import load_adapter

        return load_adapter(**defaults | self.given(ModelOptions))


class InputOptions(ModelOptions):
    data: Annotated[
        str | None,
        Option(AUDITED, "PATH", "A folder of images, an array, a table or a dataset.", once=True),
    ] = None


class VerdictOptions(Options):
    policy: Annotated[
        Path | None, Option(GATE, "FILE", "YAML of limits that the model must keep.", once=True)
    ] = None
    baseline: Annotated[
        Path | None, Option(GATE, "DIR", "Result of the release to be no worse than.", once=True)
    ] = None
    junit: Annotated[Path | None, Option(OUTPUT, "FILE", "Write the verdict as JUnit XML.")] = None
    markdown: Annotated[Path | None, Option(OUTPUT, "FILE", "Write verdict and figures.")] = None

    def open_gate(self) -> tuple[Policy | None, Result | None]:
        """Claim the verdict's files, and return the policy and the baseline."""
        claim(junit=self.junit, markdown=self.markdown)
        policy = load_policy(self.policy) if self.policy else None
        return policy, load_result(self.baseline) if self.baseline else None


class RunOptions(Settings, VerdictOptions, InputOptions):
    anomalies: Annotated[
        str | None, Option(DETECTOR, "PATH", "Real anomalies to hide, like --data.", once=True)
    ] = None
    config: Annotated[
        Path | None, Option(AUDITED, "FILE", "YAML file of these options. Flags win.", once=True)
    ] = None
    out: Annotated[
        Path | None, Option(OUTPUT, "DIR", f"The result folder. Default: a new one in {RESULTS}/.")
    ] = None
    time_limit: Annotated[
        Number | None, Option(OUTPUT, "SECONDS", "Stop after so long; the same command goes on.")
    ] = None

    def repeatable(self) -> dict[str, Any]:
        """Return the options that were given and that decide the result, the model first."""
        return self.model_dump(exclude_unset=True, exclude=self.names_where(group=OUTPUT))
