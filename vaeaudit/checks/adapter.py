"""The usual mistakes in an adapter. Each function looks for one and says how to mend it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vaeaudit.adapters.loading import describe_failure
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import flat, infer, likelihood
from vaeaudit.search.objective import with_gradient

#: Share of an output's largest value that two float32 runs of one batch may differ by, and two
#: runs in batches of different sizes, for which torch picks different kernels.
REPEAT_ROUNDING = 1e-5
BATCH_ROUNDING = 1e-3
#: A Gaussian decoder overshoots a little. It is in another range when more than OUTSIDE_SHARE
#: of its values are more than OUTSIDE_MARGIN of the range's width outside.
OUTSIDE_MARGIN = 0.2
OUTSIDE_SHARE = 0.05
#: Inputs for the checks that run the model several times, or keep its graph.
_FEW = 4


class NotChecked(Exception):
    """A mistake cannot be looked for. The message says what is lacking."""


@dataclass(frozen=True)
class Outputs:
    mean: Tensor
    std: Tensor
    reconstruction: Tensor


@dataclass
class Trial:
    """An adapter and the inputs to try it on."""

    adapter: Adapter
    #: (count, *input_shape), inside the range from `low` to `high`.
    x: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor
    #: The inputs are the user's data, and not noise.
    real: bool
    #: Runs the audit's probes, and says what hides a slope from them.
    hidden_slope: Callable[[], str | None]

    def run(self, x: Tensor) -> Outputs:
        inference = infer(self.adapter, x)
        code = inference.code()
        return Outputs(code.mean, code.std, inference.reconstruction())

    @cached_property
    def outputs(self) -> Outputs:
        return self.run(self.x)


def non_finite_values(trial: Trial) -> str | None:
    outputs = trial.outputs
    for name, values in vars(outputs).items():
        if not values.isfinite().all():
            part = "reconstruction" if name == "reconstruction" else f"posterior's {name}"
            return (
                f"The {part} holds NaN or infinite values. Look for a log, square root or "
                "division at 0, clamp the log-variance, and run the network in float32."
            )
    if (outputs.std <= 0).any():
        return (
            f"The posterior's standard deviation goes down to {outputs.std.min():.3g}. Give "
            "Normal the standard deviation, exp(0.5 * log_variance), which is above 0."
        )
    if trial.adapter.groups == 1:
        z = infer(trial.adapter, trial.x).posteriors[0].loc
        state = trial.adapter.advance(0, trial.adapter.top(len(z)), z)
        if not likelihood(trial.adapter, state).log_prob(trial.x).isfinite().all():
            return (
                "The decoder's log-probability of an input is NaN or infinite. Keep its scale "
                "above 0, and choose a distribution that covers the whole valid range."
            )
    return None


def randomness(trial: Trial) -> str | None:
    again = trial.run(trial.x)
    if not (part := _changed_part(trial.outputs, again, REPEAT_ROUNDING)):
        return None
    return (
        f"{part} gives different results for the same input, so it samples or uses dropout. "
        "Return the distribution and not a draw from it, pass training=self.training to "
        "F.dropout, and keep networks in attributes (not lists), where eval() reaches them."
    )


def batch_dependence(trial: Trial) -> str | None:
    if randomness(trial):
        raise NotChecked("Mend the randomness first.")
    remedy = (
        "Use stored statistics (BatchNorm with running statistics, not x.mean()), set "
        "batch_first=True in recurrent and attention layers, and avoid squeeze()."
    )
    # The last inputs, since a recurrent layer that runs along the batch leaves the first alone.
    for count in (2, 1):
        try:
            fewer = trial.run(trial.x[-count:])
        except Exception as error:
            return f"A batch of {count} failed{describe_failure(error)}. {remedy}"
        among_all = Outputs(*(values[-count:] for values in vars(trial.outputs).values()))
        if part := _changed_part(among_all, fewer, BATCH_ROUNDING):
            return f"{part} gives a result that depends on the rest of its batch. {remedy}"
    return None


def missing_gradient(trial: Trial) -> str | None:
    try:
        return _blocked_gradient(trial) or trial.hidden_slope()
    except RuntimeError as error:
        return (
            f"No gradient reaches the input: taking it failed{describe_failure(error)}. Use only "
            "torch operations, and none in place on a value that the backward pass needs."
        )


def _blocked_gradient(trial: Trial) -> str | None:
    generator = torch.Generator().manual_seed(0)
    for name, outputs in vars(trial.outputs).items():
        values = outputs[:_FEW]
        # Random weights, since a plain sum is constant after a normalising layer.
        weights = torch.randn(values.shape, generator=generator).to(values)

        def weighted(x: Tensor, name: str = name, weights: Tensor = weights) -> Tensor:
            return getattr(trial.run(x), name) * weights

        gradient = with_gradient(weighted, trial.x[:_FEW])[1]
        if not gradient.isfinite().all():
            return (
                f"The gradient of the {name} holds NaN or infinite values. Look for a square "
                "root, norm or log at 0, also in the unused branch of torch.where."
            )
        # A standard deviation that is the same for every input rightly has no gradient.
        constant = name == "std" and bool((values == values[0]).all())
        if not gradient.any() and not constant:
            member = "decode()" if name == "reconstruction" else "encode()"
            return (
                f"No gradient reaches the input from the {name}, so attacks would overstate "
                f"robustness. Remove torch.no_grad(), .detach() and NumPy from {member}, and give "
                "rounding a slope: x + (x.round() - x).detach()."
            )
    return None


def output_outside_range(trial: Trial) -> str | None:
    width = trial.high - trial.low
    if not width.isfinite().any():
        return None
    decoded = [trial.outputs.reconstruction] if trial.real else []
    # A model in [−1, 1] copies an image in [0, 1] well enough: its samples give it away.
    samples = trial.adapter.sample(len(trial.x), torch.Generator().manual_seed(0))
    if samples is not None:
        if samples.shape != trial.x.shape:
            return f"sample() gave the shape {tuple(samples.shape)}. Return (count, *input_shape)."
        decoded.append(samples.to(trial.x))
    if not decoded:
        raise NotChecked("Give --data: the adapter makes no samples.")
    for values in decoded:
        excess = torch.maximum(trial.low - values, values - trial.high)
        bounded = (width.isfinite() & (width > 0)).expand_as(values)
        if (excess > OUTSIDE_MARGIN * width)[bounded].float().mean() > OUTSIDE_SHARE:
            return (
                f"decode() gives values from {values.min():.3g} to {values.max():.3g}, outside "
                f"the declared range of {trial.low.min():.3g} to {trial.high.max():.3g}. For a "
                "model in [-1, 1], encode 2 * x - 1 and return (output + 1) / 2. For logits, "
                "return Bernoulli(logits=output, validate_args=False)."
            )
    return None


def poor_reconstruction(trial: Trial) -> str | None:
    if not trial.real:
        raise NotChecked("Give --data to compare reconstructions with real inputs.")
    x = trial.x / trial.scale
    error = (trial.outputs.reconstruction / trial.scale - x).square().mean().sqrt()
    spread = flat(x).var(dim=0).mean().sqrt()
    # A decoder that ignores its code lands on the mean, give or take the luck of the draw.
    if error < 0.95 * spread:
        return None
    return (
        f"Reconstructions are no better than the mean input (RMSE {error:.3g} against "
        f"{spread:.3g}). Check that the weights are loaded, that encode() scales inputs as "
        "training did and decode() undoes it, and that the data is the model's own kind."
    )


def _changed_part(first: Outputs, second: Outputs, rounding: float) -> str | None:
    if _differ(first.mean, second.mean, rounding) or _differ(first.std, second.std, rounding):
        return "encode()"
    return "decode()" if _differ(first.reconstruction, second.reconstruction, rounding) else None


def _differ(first: Tensor, second: Tensor, rounding: float) -> bool:
    if first.shape != second.shape:
        return True
    return bool((first - second).abs().max() > rounding * first.abs().max())


FINITE = "finite values"
#: What holds for a sound adapter, and the function that looks for the opposite.
SEARCHES: dict[str, Callable[[Trial], str | None]] = {
    FINITE: non_finite_values,
    "no sampling or dropout": randomness,
    "independent of the batch": batch_dependence,
    "gradients reach the input": missing_gradient,
    "output in range": output_outside_range,
    "better than the mean input": poor_reconstruction,
}
