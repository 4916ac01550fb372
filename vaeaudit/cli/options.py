"""What commands take beside an audit's settings: where things are read and written."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from vaeaudit.catalog.command import command_line, spelt
from vaeaudit.catalog.option import AUDITED, DETECTOR, GATE, MODULE, OUTPUT, Option, Options
from vaeaudit.catalog.settings import Count, Number, Settings
from vaeaudit.cli.verdict_files import claim
from vaeaudit.gate.policy import Policy, load_policy
from vaeaudit.result import Result, load_result
from vaeaudit.result.record import ModelInfo

if TYPE_CHECKING:
    from vaeaudit.model.adapter import Adapter

RESULTS = Path("vaeaudit-results")
_SPELT = BeforeValidator(spelt)


def _as_json(value: Any) -> Any:
    """Let a config file write the arguments as a mapping."""
    return json.dumps(value) if isinstance(value, dict) else value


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
    revision: Annotated[str | None, Option(AUDITED, "NAME", "Of a model on the Hub.")] = None
    subfolder: Annotated[str | None, Option(AUDITED, "NAME", "Where in it the VAE is.")] = None
    model_args: Annotated[
        str | None,
        BeforeValidator(_as_json),
        Option(MODULE, "JSON", "Arguments of its constructor."),
    ] = None
    input_shape: Annotated[
        str | None, _SPELT, Option(MODULE, "C,H,W", "Of one input. Default: by the data.")
    ] = None
    input_range: Annotated[
        str | None, Option(MODULE, "RANGE", "Its pixels: 0:1, -1:1 or mean=M,std=S.")
    ] = None
    output: Annotated[
        str | None, Option(MODULE, "KIND", "mean, logits, probabilities or tanh.")
    ] = None
    posterior: Annotated[
        str | None,
        _SPELT,
        Option(MODULE, "KIND", "What encode gives: mean,logvar, point and so on."),
    ] = None

    def load(self, like: ModelInfo | None = None, **defaults: Any) -> Adapter:
        """Load the model, with `defaults` and the sizes of `like` for options not given."""
        from vaeaudit.adapters.registry import load_adapter

        if like:
            # A stored result never chooses the code that runs, nor what to trust.
            same_class = self.adapter == like.adapter
            names = ("size", "model_args", "input_shape", "input_range", "output", "posterior")
            defaults |= {n: like.options.get(n) for n in (names if same_class else names[:1])}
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
        tuple[Path, ...],
        BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
        Option(GATE, "DIR", "Result to be no worse than. Repeat it for other training seeds."),
    ] = ()
    junit: Annotated[Path | None, Option(OUTPUT, "FILE", "Write the verdict as JUnit XML.")] = None
    markdown: Annotated[Path | None, Option(OUTPUT, "FILE", "Write verdict and figures.")] = None

    def open_gate(self) -> tuple[Policy | None, list[Result]]:
        """Claim the verdict's files, and return the policy and the baselines."""
        claim(junit=self.junit, markdown=self.markdown)
        policy = load_policy(self.policy) if self.policy else None
        return policy, [load_result(folder) for folder in self.baseline]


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
    verbose: Annotated[bool, Option(OUTPUT, "", "Print every table, not one screen.")] = False
    time_limit: Annotated[
        Number | None, Option(OUTPUT, "SECONDS", "Stop after so long; the same command goes on.")
    ] = None

    def repeatable(self) -> dict[str, Any]:
        """Return the options that were given and that decide the result, the model first."""
        given = self.model_dump(exclude_unset=True, exclude=self.names_where(group=OUTPUT))
        # Left out, a stored result's defence would be inherited.
        return given | ({"defence": "none"} if given.get("defence") == () else {})

    def command(self) -> str:
        """Return the `vaeaudit run` command that repeats this one."""
        baselines = (f"--baseline {shlex.quote(str(folder))}" for folder in self.baseline)
        return " ".join([command_line(self.repeatable() | {"baseline": None}), *baselines])
