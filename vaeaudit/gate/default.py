"""The rules against a baseline where the user gave none."""

from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.catalog.registry import ATTACKS, CLEAN_METRICS, METRICS
from vaeaudit.errors import InputError
from vaeaudit.gate.policy import CLEAN, FigureKey, Tolerance, minimises
from vaeaudit.result.applicable import code_metrics, main_metric
from vaeaudit.result.record import Record

_SHIFT = "mean_shift"


def default_rules(baseline: Record, groups: int) -> tuple[tuple[FigureKey, Tolerance], ...]:
    """Return rules on each attack's main metric, and on the code, the output and clean quality.

    `groups` is the candidate's number of latent groups.
    """
    ran = sorted((a for a in baseline.attacks.values() if not a.is_control), key=lambda a: a.order)
    # With no attack at all, the rules stay on one that then has no figures to pass with.
    ran = ran or [a for a in ATTACKS.values() if a.default and a.through == "decoder"]
    on_code, on_output, on_alarm = (
        [a for a in ran if a.through == part and not minimises(a)]
        for part in ("encoder", "decoder", "detector")
    )
    damaging, damage = on_output or on_code or on_alarm, f"{baseline.likeness}_recon"
    moved = code_metrics(baseline).moved
    keys = [
        *(key for attack in on_code for key in _main_figures(baseline, attack)),
        *(FigureKey(attack.name, moved) for attack in damaging if not on_code),
        *(FigureKey(attack.name, damage) for attack in damaging),
        *(key for attack in on_output + on_alarm for key in _main_figures(baseline, attack)),
        *(_smallest_change(baseline, attack) for attack in ran if minimises(attack)),
        *(FigureKey(CLEAN, name) for name in CLEAN_METRICS if name in baseline.clean.figures),
    ]
    has_lower_groups = max(baseline.settings.k_a or [groups]) < groups
    deep = [attack for attack in on_output if attack.all_groups and attack.name in baseline.attacks]
    if has_lower_groups and not deep:
        # Nothing else would look at the groups below k_A.
        keys += [FigureKey(attack.name, f"{damage}_full") for attack in on_code]
    # Lower groups can grow more sensitive while reconstructions improve. Only the attacks on all
    # groups and their controls measure that.
    deep = deep if has_lower_groups else []
    keys += [FigureKey(attack.name, moved) for attack in deep]
    # Ω varies so much between training seeds that its tolerance is wide. The shift holds steadier.
    shifted = {s.attack for s in baseline.summaries if _SHIFT in s.figures}
    on_codes = {key.source for key in keys if key.name == moved} & shifted
    keys += [FigureKey(attack.name, _SHIFT) for attack in ran if attack.name in on_codes]
    rules = {key: key.metric.tolerance for key in keys if key.metric.tolerance}
    for attack in deep:
        # Tighter than Ω elsewhere: it can be the only figure that shows such a change.
        rules[FigureKey(str(attack.control), moved)] = {"by": "50%", "k_a": groups}
    return tuple((key, Tolerance.model_validate(terms)) for key, terms in rules.items())


def _smallest_change(record: Record, attack: AttackInfo) -> FigureKey:
    # Unlike the mean, the median stays exact while some references hold up to the cap.
    key = FigureKey(attack.name, main_metric(record, attack) or "", "median")
    if not key.is_minimised:
        raise InputError(
            f"This vaeaudit lacks the {attack.name} attack. Use the vaeaudit that made the result, "
            "or write a policy with regress: rules."
        )
    return key


def _main_figures(record: Record, attack: AttackInfo) -> list[FigureKey]:
    measured = {name for s in record.summaries if s.attack == attack.name for name in s.figures}
    # If it was not measured, its rule stays and cannot pass.
    names = [name] if (name := main_metric(record, attack)) else []
    if name and name not in METRICS:
        raise InputError(
            f"The {attack.name} attack is judged by {name}, a metric that this vaeaudit lacks. "
            "Use the vaeaudit that made the result, or write a policy with regress: rules."
        )
    # A main metric that is no attack's own applies to all of them.
    owned = {name for each in (ATTACKS | record.attacks).values() for name in each.main_metrics}
    names += [name for name, metric in METRICS.items() if metric.main and name in measured - owned]
    return [FigureKey(attack.name, name) for name in names]
