"""Put the outcomes of an audit together as its result."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import torch

from vaeaudit.adapters.identity import environment
from vaeaudit.auditing.cases import Auditor, CaseResult, roles_of
from vaeaudit.auditing.originals import Original
from vaeaudit.auditing.summary import figures, summarise
from vaeaudit.catalog.registry import ATTACKS, CLEAN_METRICS, METRICS
from vaeaudit.checks.suite import model_checks
from vaeaudit.checks.trial import Trial
from vaeaudit.common.hashing import hash_array
from vaeaudit.data.inputs import Draw
from vaeaudit.detection.curves import curve_table
from vaeaudit.model.observation import Observation
from vaeaudit.result import Result
from vaeaudit.result.files import WHOLE_NUMBERS
from vaeaudit.result.record import (
    CheckResult,
    Clean,
    DataInfo,
    InputInfo,
    ModelInfo,
    Record,
    StoredSettings,
)

#: A latent is active if its mean varies by more than this over inputs (Burda et al. 2016).
ACTIVE_VARIANCE = 0.01


def assemble(
    auditor: Auditor,
    originals: list[Original],
    model: ModelInfo,
    outcomes: list[CaseResult],
    command: str,
) -> Result:
    clean, detector, draw = auditor.clean, auditor.detector, auditor.draw
    rows = torch.arange(len(clean.inputs), device=clean.inputs.device)
    unattacked = Observation(clean, clean.inputs, rows, None, clean.pipeline.groups)
    columns = unattacked.measured(CLEAN_METRICS.values()) | auditor.latent_map(clean.codes)
    columns |= {"anomaly_score": detector.clean} if detector else {}
    per_input = pd.DataFrame(
        {name: values.double().cpu().numpy() for name, values in columns.items()}
    )
    normal = clean.normal.cpu().numpy()
    tables = [_rows(outcome) for outcome in outcomes]
    tensors = _tensors(auditor, outcomes)
    tensors |= {o.tensor_name: o.packed for o in originals if o.packed is not None}
    store = auditor.work.store
    with auditor.work.progress.phase("checks", auditor.work.scope + "the model"):
        checks = _checks(auditor, outcomes)
    record = Record(
        audit_id=store.audit_id if store else None,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=command,
        settings=StoredSettings.model_validate(auditor.settings),
        model=model,
        data=DataInfo(
            name=draw.name,
            generated=draw.generated,
            available=draw.available,
            sha256=hash_array(tensors["clean"]),
            features=draw.space.features,
            notes=draw.notes,
        ),
        inputs=_inputs(draw, originals, tensors["clean"], per_input),
        clean=Clean(
            figures=figures(
                per_input.iloc[normal], outcomes[0].sampling.design(normal), CLEAN_METRICS
            ),
            active_units=int((clean.variance > ACTIVE_VARIANCE).sum()),
        ),
        detector=detector.info if detector else None,
        attacks={o.case.attack: ATTACKS[o.case.attack].info for o in outcomes},
        summaries=[
            summarise(o.case, rows, o.auroc, o.sampling)
            for o, rows in zip(outcomes, tables, strict=True)
        ],
        checks=checks,
        environment=environment(auditor.work.device, auditor.work.ranks.count),
        timings={
            kind: round(seconds, 3) for kind, seconds in auditor.work.progress.timings.items()
        },
    )
    samples = pd.concat(tables, ignore_index=True)
    # The columns that users rely on are there in every result, if only as empty cells.
    always = ("target_skl", "msssim_input", "msssim_recon", "msssim_target", "anomaly_score")
    first = [*outcomes[0].labels, *(name for name in METRICS if name in samples or name in always)]
    samples = samples.reindex(columns=[*first, *(name for name in samples if name not in first)])
    points = {outcome.case: outcome.points for outcome in outcomes}
    return Result(record, samples, curve_table(points), lambda: tensors)


def _rows(outcome: CaseResult) -> pd.DataFrame:
    scores = outcome.scores.where(np.isfinite(outcome.scores.to_numpy()))
    groups = [f"omega_group_{group}" for group in range(outcome.case.k_a)]
    groups = [name for name in groups if name in scores]
    ordered = scores[[*(name for name in scores if name not in groups), *groups]]
    return pd.concat([outcome.labels.astype(WHOLE_NUMBERS), ordered], axis=1)


def _checks(auditor: Auditor, outcomes: list[CaseResult]) -> list[CheckResult]:
    detector = auditor.detector
    scores = torch.cat([detector.calibration, detector.clean]) if detector else torch.zeros(0)
    not_finite = {
        "anomaly scores of clean inputs": int((~scores.isfinite()).sum()),
        "adversarial inputs": sum(
            int((~np.isfinite(o.scores.to_numpy())).any(axis=1).sum()) for o in outcomes
        ),
        "searches": sum(int((~o.finite).sum()) for o in outcomes),
    }
    found = model_checks(Trial(auditor.clean, auditor.draw.calibration, not_finite=not_finite))
    return list(dict.fromkeys([*found, *(check for o in outcomes for check in o.checks)]))


def _inputs(
    draw: Draw, originals: list[Original], clean: np.ndarray, per_input: pd.DataFrame
) -> list[InputInfo]:
    described: list[dict[str, object]] = [
        {"role": role, "name": name, "label": label}
        for role, inputs in roles_of(draw).items()
        for name, label in zip(inputs.names, inputs.labels, strict=True)
    ]
    for original in originals:
        described[original.row] |= {
            "original": "same" if original.packed is None else "stored",
            "in_model_units": original.in_model_units,
        }
    return [
        InputInfo.model_validate(
            about
            | {
                "sha256": hash_array(x),
                "values": {name: value for name, value in values.items() if np.isfinite(value)},
            }
        )
        for about, x, values in zip(described, clean, per_input.to_dict("records"), strict=True)
    ]


def _tensors(auditor: Auditor, outcomes: list[CaseResult]) -> dict[str, np.ndarray]:
    clean, draw, space = auditor.clean, auditor.draw, auditor.draw.space
    limits = {"low": space.low, "high": space.high, "scale": space.scale, "frozen": space.frozen}
    tensors = {
        "clean": clean.inputs,
        "calibration": draw.calibration.values,
        "adversarial": torch.cat([outcome.adversarial for outcome in outcomes]),
        "reconstruction": torch.cat([outcome.reconstruction for outcome in outcomes]),
        **{f"clean_reconstruction_{k}": x for k, x in clean.reconstructions.items()},
        **{name: limit.expand(clean.inputs.shape[1:]) for name, limit in limits.items()},
    }
    if clean.pipeline.spec.conditional:
        tensors |= {"conditions": clean.y, "calibration_conditions": draw.calibration.y}
    return {name: np.ascontiguousarray(values.cpu().numpy()) for name, values in tensors.items()}
