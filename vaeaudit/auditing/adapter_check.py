"""`adapter check`: try an adapter on a few inputs and list its mistakes."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import torch

from vaeaudit.adapters.plain import fitted, with_conventions
from vaeaudit.catalog.settings import DataSettings, ScoreSettings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.checks.adapter import non_finite_likelihood
from vaeaudit.checks.suite import MODEL_CHECKS
from vaeaudit.checks.trial import NotChecked, Trial
from vaeaudit.common.validation import validated
from vaeaudit.data.dataset import open_dataset
from vaeaudit.data.inputs import Inputs, Space
from vaeaudit.data.space import valid_range
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.setup import set_up
from vaeaudit.runtime.user_code import describe_failure

SHAPES = "shapes and types"
#: Inputs are tried until they hold this many values, within these counts.
_VALUES, _LEAST, _MOST = 50_000, 3, 256


@dataclass(frozen=True)
class Finding:
    """What became of one check."""

    check: str
    outcome: Literal["passed", "failed", "skipped"]
    #: The mistake and its remedy, or why the check was skipped.
    message: str = ""


def check_adapter(adapter: torch.nn.Module, data: Any = None, **settings: Any) -> list[Finding]:
    """Raise AdapterError, naming each mistake and its remedy, unless `adapter` is sound.

    Args:
        adapter: The adapter to try.
        data: Real inputs, in any form that `audit` takes. Without them the checks run on noise,
            and reconstructions are not judged.
        settings: How a table becomes inputs: `label_column`, `ignore`, `window` and so on.

    Returns:
        The checks that passed or were skipped.
    """
    adapter = with_conventions(adapter, settings)
    findings = examine(adapter, data, validated(DataSettings, settings))
    if failed := [finding for finding in findings if finding.outcome == "failed"]:
        lines = [f"Failed: {finding.check}. {finding.message}" for finding in failed]
        raise AdapterError("\n".join(lines))
    return findings


def examine(adapter: Adapter, data: Any, settings: DataSettings) -> list[Finding]:
    """Return a finding for every check. Wrong shapes or NaN leave the rest without meaning."""
    finite, *others = MODEL_CHECKS
    with ExitStack() as stack:
        try:
            # All in one batch, since sizing batches takes a gradient, which is yet to be checked.
            adapter = fitted(adapter, data, settings)
            roomy = ScoreSettings(
                batch_size=_MOST, precision="float32", condition=settings.condition
            )
            trial = _trial(stack.enter_context(set_up(adapter, roomy, "auto")), data, settings)
        except AdapterError as error:
            findings = [Finding(SHAPES, "failed", str(error))]
        else:
            findings = [Finding(SHAPES, "passed"), _run(finite.title, non_finite_likelihood, trial)]
            if findings[-1].outcome != "failed":
                findings += [_run(check.title, check.test, trial) for check in others]
    return findings + [Finding(c.title, "skipped") for c in MODEL_CHECKS[len(findings) - 1 :]]


def _run(title: str, test: Callable[[Trial], str | None], trial: Trial) -> Finding:
    try:
        mistake = test(trial)
    except NotChecked as reason:
        return Finding(title, "skipped", str(reason))
    except Exception as error:
        mistake = f"The adapter failed{describe_failure(error)}"
    return Finding(title, "failed", mistake) if mistake else Finding(title, "passed")


def _trial(pipeline: Pipeline, data: Any, settings: DataSettings) -> Trial:
    shape, generator = pipeline.spec.input_shape, torch.Generator().manual_seed(0)
    count = min(max(_VALUES // math.prod(shape), _LEAST), _MOST)
    if data is None:
        low, high = valid_range(pipeline.spec)
        scale = (
            (high - low).nan_to_num(posinf=1).clamp_min(1e-30)
            if is_image(shape)
            else torch.ones(())
        )
        space, noise = (
            Space(low, high, scale, torch.tensor(False), None),
            torch.randn(count, *shape, generator=generator),
        )
        # Wide enough to touch both ends of the range, as attacks do.
        spanning = (low + high) / 2 + noise * (high - low) / 2
        nearest = noise + torch.zeros(()).clamp(low, high)
        x = torch.where(spanning.isfinite(), spanning, nearest).clamp(low, high)
        inputs = Inputs.of(
            x, pipeline.blank_conditions(count) if pipeline.spec.conditional else None
        )
    else:
        dataset = open_dataset(pipeline.spec, data, settings)
        if len(dataset) < _LEAST:
            raise InputError(f"The data holds {len(dataset)} inputs. Give at least {_LEAST}.")
        chosen = torch.randperm(len(dataset), generator=generator)[:count].tolist()
        inputs, space = dataset.take(chosen), dataset.space
    clean = CleanPass.of(pipeline, space, [inputs])
    return Trial(clean, Inputs.of(clean.inputs[:0]), real=data is not None)
