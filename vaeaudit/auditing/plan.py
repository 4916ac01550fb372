"""Fill in the defaults that depend on the model, and list the cases of an audit."""

import math
from dataclasses import dataclass

from vaeaudit.catalog.settings import Settings
from vaeaudit.errors import InputError
from vaeaudit.model.setup import MIB, Subject
from vaeaudit.result.catalog import TARGETED
from vaeaudit.result.record import Case
from vaeaudit.search.threat import NORMS

DEFAULT_K_A = 4
#: Most adversarial inputs in one audit. Each is kept, with its reconstruction.
MAX_ROWS = 2_000_000


@dataclass(frozen=True)
class Effort:
    """How much work suits a model of some size."""

    references: int
    targets: int
    steps: int
    anomaly_samples: int
    calibration: int
    #: Samples of the cheap score that `stealth` and `conceal` climb.
    search_samples: int
    #: Rows on which the dearer checks run, and queries of the gradient-free search.
    pilot: int
    queries: int
    #: Passes that the sweep for sparse starts may spend on one input.
    sweep: int
    #: Points at which those rows are scored along the path from x_r to x_a.
    points: int
    #: Rows that are searched between two saves.
    piece: int


SMALL = Effort(50, 10, 1000, 128, 200, 4, pilot=8, queries=32, sweep=256, points=9, piece=1024)
MEDIUM = Effort(15, 3, 500, 16, 100, 2, pilot=4, queries=16, sweep=256, points=5, piece=96)
LARGE = Effort(15, 3, 400, 2, 19, 1, pilot=2, queries=8, sweep=0, points=3, piece=24)


def effort_for(subject: Subject) -> Effort:
    """Class a model by the activations of one input and by its weights."""
    footprint = subject.footprint
    if footprint.model <= 2 * MIB and footprint.weights <= 20e6:
        return SMALL
    return MEDIUM if footprint.model <= 64 * MIB and footprint.weights <= 50e6 else LARGE


def completed(settings: Settings, subject: Subject) -> Settings:
    """Return `settings` with every default filled in."""
    adapter, effort = subject.adapter, effort_for(subject)
    for k_a in settings.k_a or ():
        if not 1 <= k_a <= adapter.groups:
            valid = f"from 1 to {adapter.groups}" if adapter.groups > 1 else "of 1, its only group"
            raise InputError(f"--k-a {k_a} is out of range for this model. Choose a k_A {valid}.")
    defaults = {
        "radius": (NORMS[settings.norm].default_radius(math.prod(adapter.input_shape)),),
        "k_a": (min(DEFAULT_K_A, adapter.groups),),
        "references": effort.references,
        "targets": effort.targets,
        "steps": effort.steps,
        "anomaly_samples": effort.anomaly_samples,
        "calibration": max(effort.calibration, math.ceil(1 / settings.false_alarm) - 1),
    }
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    settings = settings.model_copy(update=missing)
    rows = sum(rows_in(case, settings) for case in cases_of(settings, adapter.groups))
    if rows > MAX_ROWS:
        raise InputError(
            f"These settings ask for {rows:,} adversarial inputs, over the limit of {MAX_ROWS:,}. "
            "Lower --references or --targets."
        )
    return settings


def cases_of(settings: Settings, groups: int) -> list[Case]:
    """Return every attack at every radius and k_A, then their controls."""
    assert settings.radius and settings.k_a

    def depths(attack: str) -> tuple[int, ...]:
        return (groups,) if attack in ("output", "conceal") else settings.k_a or ()

    wanted = [(attack, k_a) for attack in settings.attack for k_a in depths(attack)]
    controls = sorted({("conceal_noise" if a == "conceal" else "noise", k) for a, k in wanted})
    return [
        Case(attack=attack, norm=settings.norm, radius=radius, k_a=k_a)
        for attack, k_a in [*(pair for pair in wanted if pair not in controls), *controls]
        for radius in settings.radius
    ]


def rows_in(case: Case, settings: Settings) -> int:
    """Return how many adversarial inputs `case` has at most."""
    assert settings.references and settings.targets
    if case.attack in TARGETED:
        return settings.references * settings.targets
    return settings.references * (settings.starts if case.attack == "unsupervised" else 1)
