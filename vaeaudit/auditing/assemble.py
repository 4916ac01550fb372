"""Put the outcomes of an audit together as its result."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import torch

from vaeaudit.adapters.identity import environment
from vaeaudit.auditing.cases import Auditor, Outcome
from vaeaudit.auditing.clean import ACTIVE_VARIANCE, clean_quality, latent_variance, roles_of
from vaeaudit.auditing.originals import Original
from vaeaudit.auditing.summary import figures, summarise
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.checks import model as checks
from vaeaudit.common.hashing import hash_array
from vaeaudit.data.inputs import Draw
from vaeaudit.detection.curves import curve_table
from vaeaudit.result import Result
from vaeaudit.result.catalog import CLEAN_METRICS, METRICS
from vaeaudit.result.files import WHOLE_NUMBERS
from vaeaudit.result.record import CheckResult, Clean, DataInfo, InputInfo, ModelInfo, Record


def assemble(
    auditor: Auditor,
    draw: Draw,
    originals: list[Original],
    model: ModelInfo,
    outcomes: list[Outcome],
    command: str,
) -> Result:
    scene, alarm = auditor.scene, auditor.alarm
    clean = clean_quality(scene) | auditor.latent_map(scene.codes)
    clean |= {"anomaly_score": alarm.clean} if alarm else {}
    per_input = pd.DataFrame(
        {name: values.double().cpu().numpy() for name, values in clean.items()}
    )
    normal = scene.normal.cpu().numpy()
    tables = [_rows(outcome) for outcome in outcomes]
    tensors = _tensors(auditor, draw, outcomes)
    tensors |= {o.tensor_name: o.packed for o in originals if o.packed is not None}
    store = auditor.work.store
    record = Record(
        audit_id=store.audit_id if store else None,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=command,
        settings=scene.settings,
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
            active_units=int((latent_variance(scene) > ACTIVE_VARIANCE).sum()),
        ),
        detector=alarm.detector if alarm else None,
        attacks={o.case.attack: ATTACKS[o.case.attack].info for o in outcomes},
        summaries=[
            summarise(o.case, rows, o.auroc, o.sampling)
            for o, rows in zip(outcomes, tables, strict=True)
        ],
        checks=_checks(auditor, draw, outcomes),
        environment=environment(auditor.work.device, auditor.work.ranks.count),
        timings={
            kind: round(seconds, 3) for kind, seconds in auditor.work.schedule.timings.items()
        },
    )
    samples = pd.concat(tables, ignore_index=True)
    # The columns that users rely on are there in every result, if only as empty cells.
    always = ("target_skl", "msssim_input", "msssim_recon", "msssim_target", "anomaly_score")
    first = [*outcomes[0].labels, *(name for name in METRICS if name in samples or name in always)]
    samples = samples.reindex(columns=[*first, *(name for name in samples if name not in first)])
    points = {outcome.case: outcome.points for outcome in outcomes}
    return Result(record, samples, curve_table(points), lambda: tensors)


def _rows(outcome: Outcome) -> pd.DataFrame:
    scores = outcome.scores.where(np.isfinite(outcome.scores))
    groups = [f"omega_group_{group}" for group in range(outcome.case.k_a)]
    groups = [name for name in groups if name in scores]
    ordered = scores[[*(name for name in scores if name not in groups), *groups]]
    return pd.concat([outcome.labels.astype(WHOLE_NUMBERS), ordered], axis=1)


def _checks(auditor: Auditor, draw: Draw, outcomes: list[Outcome]) -> list[CheckResult]:
    scene, alarm = auditor.scene, auditor.alarm
    normal = torch.cat([alarm.calibration, alarm.clean]) if alarm else torch.zeros(0)
    tables, searched = [o.scores for o in outcomes], [o.finite for o in outcomes]
    found = [
        checks.determinism(scene),
        checks.collapse(scene, draw.calibration.values),
        checks.finite_scores(scene, tables, normal, searched),
        *(check for outcome in outcomes for check in outcome.checks),
    ]
    return list(dict.fromkeys(found))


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


def _tensors(auditor: Auditor, draw: Draw, outcomes: list[Outcome]) -> dict[str, np.ndarray]:
    scene, space = auditor.scene, draw.space
    limits = {"low": space.low, "high": space.high, "scale": space.scale, "frozen": space.frozen}
    tensors = {
        "clean": scene.inputs,
        "calibration": draw.calibration.values,
        "adversarial": torch.cat([outcome.adversarial for outcome in outcomes]),
        "reconstruction": torch.cat([outcome.reconstruction for outcome in outcomes]),
        **{f"clean_reconstruction_{k}": x for k, x in scene.reconstructions.items()},
        **{name: limit.expand(scene.inputs.shape[1:]) for name, limit in limits.items()},
    }
    return {name: np.ascontiguousarray(values.cpu().numpy()) for name, values in tensors.items()}
