"""An early, rough estimate of each phase's time, from the speed of plain passes."""

import time

from vaeaudit.auditing.cases import label_of
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import Settings
from vaeaudit.model.clean import CleanPass
from vaeaudit.result.record import Case
from vaeaudit.runtime.progress import Phase
from vaeaudit.search.plan import rows_in

_USUAL_STEPS = 30
_PASSES_IN_A_GRADIENT = 2.2


def forecast(
    clean: CleanPass, settings: Settings, cases: list[Case], processes: int
) -> dict[Phase, float]:
    pipeline, effort, groups = clean.pipeline, clean.pipeline.effort, clean.pipeline.groups
    x = clean.inputs[: max(1, pipeline.model_batches.size // 4)]
    began = time.perf_counter()
    inference = pipeline.infer(x, y=clean.y[: len(x)])
    inference.code().mean.cpu()
    encoded = time.perf_counter()
    inference.reconstruction().cpu()
    encoding = (encoded - began) / len(x) / processes
    decoding = (time.perf_counter() - encoded) / len(x) / processes
    speed = 0.6 if pipeline.may_use_bfloat16 else 1.0
    # In a hierarchy the top-down pass, about half of the inference, runs again for each sample.
    drawing = decoding + (encoding / 2 if groups > 1 else 0)
    samples = settings.anomaly_samples or 1
    curve_draws = groups * min(4, max(1, samples // 2)) / 2 if groups > 1 else 0
    scoring = settings.anomaly * (encoding + drawing * (samples * speed / 2 + curve_draws))
    steps = min(_USUAL_STEPS, settings.steps or _USUAL_STEPS)
    expected = {("detector", ""): scoring * (len(clean.inputs) + (settings.calibration or 0))}
    for case in cases:
        attack = ATTACKS[case.attack]
        decodes = {"encoder": 0, "decoder": 1, "detector": effort.search_samples}[attack.through]
        step = _PASSES_IN_A_GRADIENT * (encoding + decodes * decoding)
        search = 0 if attack.is_control else steps * step
        rows = rows_in(case, settings)
        expected["attack", label_of(case)] = rows * search * speed
        expected["checks", label_of(case)] = 2 * min(rows, effort.pilot) * search
        expected["scoring", label_of(case)] = rows * (2 * encoding + decoding + scoring)
    return expected
