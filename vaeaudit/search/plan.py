"""Fill in the defaults that depend on the model, and list the cases of an audit."""

import math

from vaeaudit.catalog import tuning
from vaeaudit.catalog.broken import default_limit
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import Settings
from vaeaudit.errors import InputError
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result.record import Case
from vaeaudit.search.threat import NORMS

DEFAULT_K_A = 4
#: Most adversarial inputs in one audit. Each is kept, with its reconstruction.
MAX_ROWS = 2_000_000


def completed(settings: Settings, pipeline: Pipeline) -> Settings:
    """Return `settings` with every default filled in."""
    groups, effort = pipeline.groups, pipeline.effort
    for k_a in settings.k_a or ():
        if not 1 <= k_a <= groups:
            valid = f"from 1 to {groups}" if groups > 1 else "of 1, its only group"
            raise InputError(f"--k-a {k_a} is out of range for this model. Choose a k_A {valid}.")
    radius, images = (
        NORMS[settings.norm].default_radius(math.prod(pipeline.spec.input_shape)),
        pipeline.spec.is_image,
    )
    if images and (settings.broken_at or 0) >= 1:
        raise InputError("On images --broken-at is an MS-SSIM. Give a number under 1, such as 0.8.")
    if settings.distance == "skl" and pipeline.code != "gaussian":
        raise InputError(
            "--distance skl needs a posterior, and this model's code is a point. Drop it."
        )
    defaults = {
        "radius": (radius,),
        "cap": max(settings.radius or [0])
        or max(tuning.CAP * radius, 0 if images else tuning.FEATURE_CAP),
        "broken_at": default_limit(images=images),
        "distance": pipeline.default_distance,
        "k_a": (min(DEFAULT_K_A, groups),),
        "references": effort.references,
        "targets": effort.targets,
        "steps": effort.steps,
        "anomaly_samples": effort.anomaly_samples,
        "screening": settings.screens,
        "calibration": max(effort.calibration, math.ceil(1 / settings.false_alarm) - 1),
    }
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    settings = settings.model_copy(update=missing | {"score": pipeline.score_name(settings)})
    rows = sum(rows_in(case, settings) for case in cases_of(settings, groups))
    if rows > MAX_ROWS:
        raise InputError(
            f"These settings ask for {rows:,} adversarial inputs, over the limit of {MAX_ROWS:,}. "
            "Lower --references or --targets."
        )
    return settings


def cases_of(settings: Settings, groups: int) -> list[Case]:
    """Return every attack at every radius and k_A, then their controls."""
    assert settings.radius and settings.k_a and settings.cap
    wanted = [
        (name, k_a)
        for name in settings.attack
        for k_a in ((groups,) if ATTACKS[name].all_groups else settings.k_a)
    ]
    controls = sorted(
        {
            (ATTACKS[name].control or name, k_a)
            for name, k_a in wanted
            if not ATTACKS[name].minimises
        }
    )
    return [
        Case(attack=attack, norm=settings.norm, radius=radius, k_a=k_a)
        for attack, k_a in [*(pair for pair in wanted if pair not in controls), *controls]
        for radius in ((settings.cap,) if ATTACKS[attack].minimises else settings.radius)
    ]


def rows_in(case: Case, settings: Settings) -> int:
    """Return how many adversarial inputs `case` has at most."""
    assert settings.references and settings.targets
    attack = ATTACKS[case.attack]
    return (
        settings.references
        * settings.targets**attack.targeted
        * settings.starts**attack.rival_starts
    )
