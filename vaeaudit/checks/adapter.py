"""Mistakes in an adapter that an audit meets in its own way, and `adapter check` names at once."""

from functools import partial

import torch
from torch import Tensor

from vaeaudit.catalog.settings import Settings
from vaeaudit.checks.model import non_finite_values
from vaeaudit.checks.search import hidden_slopes
from vaeaudit.checks.trial import NotChecked, Trial, member_behind
from vaeaudit.data.inputs import Inputs
from vaeaudit.model.clean import CleanPass
from vaeaudit.runtime.user_code import describe_failure
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.context import SearchContext
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.objective import with_gradient
from vaeaudit.search.plan import cases_of, completed
from vaeaudit.search.task import Task

#: A Gaussian decoder overshoots a little. It is in another range when more than OUTSIDE_SHARE
#: of its values are more than OUTSIDE_MARGIN of the range's width outside.
OUTSIDE_MARGIN, OUTSIDE_SHARE = 0.2, 0.05
#: The short audit in which the probes for hidden slopes run.
_PROBES = Settings(starts=2, steps=40)


def non_finite_likelihood(trial: Trial) -> str | None:
    if fault := non_finite_values(trial):
        return fault
    output = trial.clean.pipeline.infer(trial.few, y=trial.clean.y[: len(trial.few)]).output()
    if isinstance(output, Tensor) or output.log_prob(trial.few).isfinite().all():
        return None
    return (
        "The decoder's log-probability of an input is NaN or infinite. Keep its scale above 0, "
        "and choose a distribution that covers the whole valid range."
    )


def missing_gradient(trial: Trial) -> str | None:
    try:
        return _blocked_gradient(trial) or _hidden_slope(trial)
    except RuntimeError as error:
        return (
            f"No gradient reaches the input: taking it failed{describe_failure(error)}. Use only "
            "torch operations, and none in place on a value that the backward pass needs."
        )


def _blocked_gradient(trial: Trial) -> str | None:
    def weighted(name: str, x: Tensor) -> Tensor:
        # Random weights, since a plain sum is constant after a normalising layer.
        values, generator = trial.outputs(x)[name], torch.Generator().manual_seed(0)
        return values * torch.randn(values.shape, generator=generator).to(values)

    for name, values in trial.outputs(trial.few).items():
        gradient = with_gradient(partial(weighted, name), trial.few)[1]
        if not gradient.isfinite().all():
            return (
                f"The gradient of the {name} holds NaN or infinite values. Look for a square "
                "root, norm or log at 0, also in the unused branch of torch.where."
            )
        # A standard deviation that is the same for every input rightly has no gradient.
        if not gradient.any() and not (name == "std" and (values == values[0]).all()):
            return (
                f"No gradient reaches the input from the {name}, so attacks would overstate "
                "robustness. Remove torch.no_grad(), .detach(), NumPy and rounding from "
                f"{member_behind(name)}."
            )
    return None


def _hidden_slope(trial: Trial) -> str | None:
    pipeline = trial.clean.pipeline
    settings = completed(_PROBES, pipeline)
    clean = CleanPass.of(
        pipeline,
        trial.clean.space,
        [Inputs.of(trial.few[:3], trial.clean.y[:3])],
        settings.k_a or (),
    )
    context, work = SearchContext(clean, settings), ResumableWork(pipeline.device)
    for case in cases_of(settings, pipeline.groups):
        task = Task(context, case)
        if not (task.attack.is_control or task.attack.targeted):
            search = MendedSearch(task, work)
            search.probe_hidden_slopes()
            status, detail = hidden_slopes(search.evidence)
            if status == "failed":
                return detail
    return None


def output_outside_range(trial: Trial) -> str | None:
    clean = trial.clean
    x, low, high = clean.inputs, clean.space.low, clean.space.high
    bounded = ((high - low).isfinite() & (high > low)).expand_as(x)
    if not bounded.any():
        return None
    decoded = [clean.reconstructions[clean.pipeline.groups]] if trial.real else []
    # A model in [−1, 1] copies an image in [0, 1] well enough: its samples give it away.
    if (
        samples := clean.pipeline.spec.sample(len(x), torch.Generator().manual_seed(0))
    ) is not None:
        if samples.shape != x.shape:
            return f"sample() gave the shape {tuple(samples.shape)}. Return (count, *input_shape)."
        decoded.append(samples.to(x))
    if not decoded:
        raise NotChecked("Give --data: the adapter makes no samples.")
    for values in decoded:
        outside = torch.maximum(low - values, values - high) > OUTSIDE_MARGIN * (high - low)
        if outside[bounded].float().mean() > OUTSIDE_SHARE:
            return (
                f"decode() gives values from {values.min():.3g} to {values.max():.3g}, outside "
                f"the declared range of {low.min():.3g} to {high.max():.3g}. For a "
                "model in [-1, 1], encode 2 * x - 1 and return (output + 1) / 2. For logits, "
                "return Bernoulli(logits=output, validate_args=False)."
            )
    return None
