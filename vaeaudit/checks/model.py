"""Faults of a model that no attack's figures can vouch for. See docs/checks.md."""

import math

import torch
from torch import Tensor

from vaeaudit.checks.trial import NotChecked, Trial, member_behind
from vaeaudit.model.similarity import squared_error
from vaeaudit.runtime.user_code import describe_failure

#: Share of an output's largest value that two float32 runs of one batch may differ by, and two
#: runs in batches of different sizes, for which torch picks different kernels.
REPEAT_ROUNDING, BATCH_ROUNDING = 1e-5, 1e-3


def non_finite_values(trial: Trial) -> str | None:
    clean, faults = trial.clean, []
    parts = {f"posterior's {name}": values for name, values in vars(clean.codes).items()}
    parts["reconstruction"] = torch.cat(list(clean.reconstructions.values()), dim=1)
    for name, values in parts.items():
        if count := int((~values.flatten(1).isfinite().all(dim=1)).sum()):
            faults.append(f"the {name} of clean inputs: {count}")
    if not faults and not clean.codes.is_sound.all():
        return (
            "The posterior's standard deviation goes down to 0 or below. Give Normal the standard "
            "deviation, exp(0.5 * log_variance), and clamp the log-variance."
        )
    faults += [f"{name}: {count}" for name, count in trial.not_finite.items() if count]
    if not faults:
        return None
    return (
        f"The model gave NaN or infinite values or gradients ({', '.join(faults)}), which no "
        "figure counts. Clamp the log-variance, and look for a log, root or division at 0."
    )


def randomness(trial: Trial) -> str | None:
    x = trial.few[-trial.clean.pipeline.model_batches.size :]
    if not (member := _changed(trial.outputs(x), trial.outputs(x), REPEAT_ROUNDING)):
        return None
    return (
        f"{member} gives different results for the same input, so it samples or uses dropout. "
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
    together = trial.outputs(trial.few)
    # The last inputs, since a recurrent layer that runs along the batch leaves the first alone.
    for count in (2, 1):
        try:
            fewer = trial.outputs(trial.few[-count:])
        except Exception as error:
            return f"A batch of {count} failed{describe_failure(error)}. {remedy}"
        among_all = {name: values[-count:] for name, values in together.items()}
        if member := _changed(among_all, fewer, BATCH_ROUNDING):
            return f"{member} gives a result that depends on the rest of its batch. {remedy}"
    return None


def collapse(trial: Trial) -> str | None:
    """Find a model whose reconstructions, or whose attacked groups, ignore the input."""
    if not trial.real:
        raise NotChecked("Give --data to compare reconstructions with real inputs.")
    clean, k_a = trial.clean, min(trial.clean.reconstructions)
    x, codes = clean.inputs[clean.normal], clean.top_codes(k_a)[clean.normal]
    reconstructions = clean.reconstructions[clean.pipeline.groups][clean.normal]
    others = torch.cat([x, trial.others.values.to(x)])
    if len(others) == 1:
        others = torch.cat([x, x.mean().expand_as(x)])
    other_code, other_reconstruction = codes[torch.arange(len(x)) - 1], reconstructions.roll(1, 0)
    if len(x) == 1:
        inference = clean.pipeline.infer(others[1:2], y=clean.y[:1])
        other_code, other_reconstruction = inference.code(k_a), inference.reconstruction()
    mean_of_the_rest = (others.sum(dim=0) - x) / (len(others) - 1)
    error, by_mean, by_other = (
        float(squared_error(x, guess, clean.space.scale).nanmean().sqrt())
        for guess in (reconstructions, mean_of_the_rest, other_reconstruction)
    )
    if math.isnan(error):
        return "No clean input has a finite reconstruction. Mend that first."
    # A decoder that ignores its code lands on the mean, give or take the luck of the draw.
    if error >= by_mean or error >= 0.98 * by_other:
        return (
            f"Reconstructions (RMSE {error:.3g}) are no better than the mean input ({by_mean:.3g}) "
            f"or another input's reconstruction ({by_other:.3g}), so the model is collapsed or "
            "broken. Check that the weights are loaded, that encode() scales inputs as training "
            "did and decode() undoes it, and that the data is the model's own kind."
        )
    if codes.is_like(other_code):
        return (
            f"The code at k_A = {k_a} is the same for every input, so it hardly moves whatever an "
            "attacker does. Raise --k-a."
        )
    return None


def _changed(first: dict[str, Tensor], second: dict[str, Tensor], rounding: float) -> str | None:
    for name, one in first.items():
        other, largest = second[name], one.nan_to_num().abs().max()
        if one.shape != other.shape or (one - other).nan_to_num().abs().max() > rounding * largest:
            return member_behind(name)
    return None
