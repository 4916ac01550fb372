"""The checks of a model, in the order in which they run."""

from collections.abc import Iterator
from contextlib import suppress

from vaeaudit.checks import adapter, model
from vaeaudit.checks.trial import ModelCheck, NotChecked, Trial
from vaeaudit.result.record import CheckResult

MODEL_CHECKS = [
    ModelCheck(
        "finite",
        "finite values",
        model.non_finite_values,
        "Every code, gradient and score was finite.",
    ),
    ModelCheck(
        "determinism",
        "no sampling or dropout",
        model.randomness,
        "The same input gives the same code and reconstruction.",
    ),
    ModelCheck(
        "batch",
        "independent of the batch",
        model.batch_dependence,
        "An input's result does not depend on its batch.",
    ),
    ModelCheck("gradient", "gradients reach the input", adapter.missing_gradient),
    ModelCheck("range", "output in range", adapter.output_outside_range),
    ModelCheck(
        "collapse",
        "better than the mean input",
        model.collapse,
        "Reconstructions beat the mean input.",
    ),
]


def model_checks(trial: Trial) -> Iterator[CheckResult]:
    """Run the checks that every audit makes."""
    for check in MODEL_CHECKS:
        if check.passed:
            with suppress(NotChecked):
                fault = check.test(trial)
                yield CheckResult(
                    name=check.name,
                    status="failed" if fault else "passed",
                    detail=fault or check.passed,
                )
