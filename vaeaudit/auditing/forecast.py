"""An early, rough estimate of each phase's time, from the speed of plain passes."""

import time
from collections.abc import Callable

from vaeaudit.auditing.cases import label_of
from vaeaudit.auditing.plan import effort_for, rows_in
from vaeaudit.model.pipeline import infer
from vaeaudit.model.setup import Subject
from vaeaudit.result.catalog import CONTROLS
from vaeaudit.result.record import Case
from vaeaudit.runtime.progress import Phase
from vaeaudit.search.context import AuditContext

_USUAL_STEPS = 30
_PASSES_IN_A_GRADIENT = 2.2


def forecast(
    subject: Subject, scene: AuditContext, cases: list[Case], processes: int
) -> dict[Phase, float]:
    settings, effort, groups = scene.settings, effort_for(subject), scene.adapter.groups
    x = scene.inputs[: max(1, scene.model_batches.size // 4)]
    inference = None

    def encode() -> None:
        nonlocal inference
        inference = infer(scene.adapter, x)
        inference.code().mean.cpu()

    encoding = _seconds(encode) / len(x) / processes
    decoding = _seconds(lambda: inference and inference.reconstruction().cpu()) / len(x) / processes
    speed = 0.6 if subject.may_use_half else 1.0
    # In a hierarchy the top-down pass, about half of the inference, runs again for each sample.
    drawing = decoding + (encoding / 2 if groups > 1 else 0)
    samples = settings.anomaly_samples or 1
    curve_draws = groups * min(4, max(1, samples // 2)) / 2 if groups > 1 else 0
    scoring = settings.anomaly * (encoding + drawing * (samples * speed / 2 + curve_draws))
    steps = min(_USUAL_STEPS, settings.steps or _USUAL_STEPS)
    expected = {("detector", ""): scoring * (len(scene.inputs) + (settings.calibration or 0))}
    for case in cases:
        decodes = {"output": 1, "stealth": effort.search_samples, "conceal": effort.search_samples}
        step = _PASSES_IN_A_GRADIENT * (encoding + decodes.get(case.attack, 0) * decoding)
        search = 0 if case.attack in CONTROLS else steps * step
        rows = rows_in(case, settings)
        expected["attack", label_of(case)] = rows * search * speed
        expected["checks", label_of(case)] = 2 * min(rows, effort.pilot) * search
        expected["scoring", label_of(case)] = rows * (2 * encoding + decoding + scoring)
    return expected


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
