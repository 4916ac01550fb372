"""`adapter check`: try an adapter on a few inputs and list its mistakes."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from vaeaudit.adapters.loading import describe_failure
from vaeaudit.auditing.clean import set_scene
from vaeaudit.auditing.plan import cases_of, completed, effort_for
from vaeaudit.catalog.settings import DataSettings, Settings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.checks.adapter import FINITE, SEARCHES, NotChecked, Trial
from vaeaudit.common.validation import validated
from vaeaudit.data.dataset import open_dataset
from vaeaudit.data.inputs import Draw, Inputs, Space
from vaeaudit.data.space import valid_range
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import device_of
from vaeaudit.model.setup import Subject, prepared
from vaeaudit.model.spec import input_spec
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.hidden.probes import hidden_slopes
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.old_suite import ATTACKS

SHAPES = "shapes and types"
#: Inputs are tried until they hold this many values, within these counts.
_VALUES, _LEAST, _MOST = 50_000, 3, 256
#: The short audit in which the probes for hidden slopes run, and its references.
_PROBES = Settings(attack=("unsupervised", "output"), starts=2, steps=40)
_PROBED = 3


@dataclass(frozen=True)
class Finding:
    """What became of one check."""

    check: str
    outcome: Literal["passed", "failed", "skipped"]
    #: The mistake and its remedy, or why the check was skipped.
    message: str = ""


def check_adapter(adapter: Adapter, data: Any = None, **settings: Any) -> list[Finding]:
    """Raise AdapterError, naming each mistake and its remedy, unless `adapter` is sound.

    Args:
        adapter: The adapter to try.
        data: Real inputs, in any form that `audit` takes. Without them the checks run on noise,
            and reconstructions are not judged.
        settings: How a table becomes inputs: `label_column`, `ignore`, `window` and so on.

    Returns:
        The checks that passed or were skipped.
    """
    findings = examine(adapter, data, validated(DataSettings, settings))
    if failed := [finding for finding in findings if finding.outcome == "failed"]:
        lines = [f"Failed: {finding.check}. {finding.message}" for finding in failed]
        raise AdapterError("\n".join(lines))
    return findings


def examine(adapter: Adapter, data: Any, settings: DataSettings) -> list[Finding]:
    """Return a finding for every check."""
    with ExitStack() as stack:
        try:
            subject = stack.enter_context(prepared(adapter, _PROBES, "auto"))
        except AdapterError as error:
            return _stopped([Finding(SHAPES, "failed", str(error))])
        findings = [Finding(SHAPES, "passed")]
        trial = _trial(subject, data, settings)
        for check in SEARCHES:
            findings.append(_search(check, trial))
            if check == FINITE and findings[-1].outcome == "failed":
                return _stopped(findings)
    return findings


def _stopped(findings: list[Finding]) -> list[Finding]:
    """Skip the checks that the last failure leaves without meaning."""
    rest = [SHAPES, *SEARCHES][len(findings) :]
    return findings + [Finding(check, "skipped") for check in rest]


def _search(check: str, trial: Trial) -> Finding:
    try:
        mistake = SEARCHES[check](trial)
    except NotChecked as reason:
        return Finding(check, "skipped", str(reason))
    except Exception as error:
        mistake = f"The adapter failed{describe_failure(error)}"
    return Finding(check, "failed", mistake) if mistake else Finding(check, "passed")


def _trial(subject: Subject, data: Any, settings: DataSettings) -> Trial:
    adapter = subject.adapter
    count = min(max(_VALUES // math.prod(adapter.input_shape), _LEAST), _MOST)
    generator = torch.Generator().manual_seed(0)
    if data is None:
        low, high = valid_range(input_spec(adapter))
        scale = (
            (high - low).nan_to_num(posinf=1).clamp_min(1e-30)
            if is_image(adapter.input_shape)
            else torch.ones(())
        )
        space = Space(low, high, scale, torch.tensor(False), None)
        noise = torch.randn(count, *adapter.input_shape, generator=generator)
        # Wide enough to touch both ends of the range, as attacks do.
        spanning = (low + high) / 2 + noise * (high - low) / 2
        nearest = noise + torch.zeros(()).clamp(low, high)
        x = torch.where(spanning.isfinite(), spanning, nearest).clamp(low, high)
    else:
        dataset = open_dataset(input_spec(adapter), data, settings)
        if len(dataset) < _LEAST:
            raise InputError(f"The data holds {len(dataset)} inputs. Give at least {_LEAST}.")
        x = dataset.take(torch.randperm(len(dataset), generator=generator)[:count].tolist()).values
        space = dataset.space
        low, high, scale = space.low, space.high, space.scale
    probes = partial(_hidden_slope, subject, x[:_PROBED], space)
    x, low, high, scale = (part.to(device_of(adapter)) for part in (x, low, high, scale))
    return Trial(adapter, x, low, high, scale, real=data is not None, hidden_slope=probes)


def _hidden_slope(subject: Subject, x: Tensor, space: Space) -> str | None:
    def inputs(values: Tensor) -> Inputs:
        return Inputs(values, [""] * len(values), [None] * len(values))

    settings = completed(_PROBES, subject)
    drawn = Draw(inputs(x), inputs(x[:0]), inputs(x[:0]), space, "", len(x), [])
    scene, work = set_scene(subject, drawn, settings), ResumableWork(subject.device)
    for case in cases_of(settings, subject.adapter.groups):
        if case.attack in settings.attack:
            hunt = MendedSearch(
                ATTACKS[case.attack](scene, case), work, effort_for(subject), repr(case)
            )
            hunt.run(may_use_half=False)
            if (check := hidden_slopes(hunt)).status == "failed":
                return check.detail
    return None
