"""An early, rough estimate of each phase's time, from the speed of plain passes."""

import time

from vaeaudit.auditing.cases import label_of
from vaeaudit.catalog import tuning
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import Settings
from vaeaudit.detection.screen import usual_draws
from vaeaudit.model.clean import CleanPass
from vaeaudit.result.record import Case
from vaeaudit.runtime.progress import Phase
from vaeaudit.search.context import SearchContext
from vaeaudit.search.plan import rows_in
from vaeaudit.search.task import Task

#: Steps of a search after any annealing, and of a start that drops out of the race.
_USUAL_STEPS, _LOSERS_STEPS = 20, 10
#: Gradients that the checks spend on a row of the pilot, besides searching it again.
_CHECK_STEPS = 60
_PASSES_IN_A_GRADIENT = 2.2
#: Of the time in float32.
_BFLOAT16_TIME = 0.6
#: Inputs that the checks of the model send through it.
_MODEL_CHECK_PASSES = 24


def forecast(
    context: SearchContext, settings: Settings, cases: list[Case], processes: int, scope: str = ""
) -> dict[Phase, float]:
    """Return the seconds of each phase of one audit. `scope` is that of its work."""
    clean = context.clean
    pipeline, effort, groups = clean.pipeline, clean.pipeline.effort, clean.pipeline.groups
    encoding, decoding = (seconds / processes for seconds in _pass_seconds(clean))
    speed = _BFLOAT16_TIME if pipeline.may_use_bfloat16 else 1.0
    # In a hierarchy the top-down pass, about half of the inference, runs again for each sample.
    drawing = decoding + (encoding / 2 if groups > 1 else 0)
    samples = settings.anomaly_samples or 1
    if settings.score in ("reconstruction", "adapter"):
        samples = 1
    draws, pilot_draws = usual_draws(samples) if settings.screens else (samples, 0)
    curve_draws = groups * min(4, max(1, samples // 2)) / 2 if groups > 1 else 0

    def scoring(inputs: float, draws: float) -> float:
        return settings.anomaly * inputs * (encoding + drawing * speed * draws)

    expected = {("checks", f"{scope}the model"): _MODEL_CHECK_PASSES * (encoding + decoding)}
    if settings.anomaly:
        expected["detector", scope.strip()] = (
            scoring(len(clean.inputs), draws + curve_draws)
            + scoring(settings.calibration or 0, draws)
            + scoring(1, pilot_draws)
        )
    for case in cases:
        attack, label = ATTACKS[case.attack], scope + label_of(case)
        rows, searched = rows_in(case, settings), not attack.is_control and case.radius > 0
        decodes = {"encoder": 0, "decoder": 1, "detector": effort.search_samples}[attack.through]
        step = searched * _PASSES_IN_A_GRADIENT * (encoding + decodes * decoding)
        task = Task(context, case)
        step *= tuning.GRADIENT_DRAWS if task.random_gain else 1
        steps = min(task.first_steps, task.schedule.annealing + _USUAL_STEPS)
        winners = rows / task.starts
        expected["attack", label] = (
            step * speed * (winners * steps + (rows - winners) * _LOSERS_STEPS)
        )
        expected["checks", label] = step * (
            min(winners, effort.pilot) * (steps + _CHECK_STEPS) + winners
        )
        expected["scoring", label] = (
            rows * (2 * encoding + decoding)
            + scoring(rows, draws + curve_draws / task.starts)
            + scoring(searched * effort.pilot * effort.points, min(draws, 16))
        )
    return expected


def _pass_seconds(clean: CleanPass) -> tuple[float, float]:
    """Return the seconds that one input takes to encode and to decode."""
    pipeline = clean.pipeline
    x = clean.inputs[: max(1, pipeline.model_batches.size // 4)]
    timings: list[tuple[float, float]] = []
    # The first pass of a batch's shape also chooses kernels. A long one hardly feels that.
    while len(timings) < 3 and sum(map(sum, timings)) < 4:
        began = time.perf_counter()
        inference = pipeline.infer(x, y=clean.y[: len(x)])
        inference.code().mean.cpu()
        encoded = time.perf_counter()
        inference.reconstruction().cpu()
        timings.append((encoded - began, time.perf_counter() - encoded))
    encoding, decoding = min(timings, key=sum)
    return encoding / len(x), decoding / len(x)
