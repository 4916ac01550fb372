"""The rules against a baseline where the user gave none."""

from vaeaudit.gate.policy import CLEAN, Subject, Tolerance
from vaeaudit.result.record import Record

#: A share of a score near 0 is only noise, hence the absolute tolerances beside the shares.
TOLERANCES: dict[str, dict[str, object]] = {
    "omega": {"by": "10%"},
    "msssim_recon": {"by": "5%", "absolute": 0.01},
    "rmse_recon": {"by": "10%", "absolute": 0.001},
    "msssim": {"by": "2%"},
    "rmse": {"by": "10%", "absolute": 0.001},
    "undetected_omega": {"by": "25%"},
    "detected": {"absolute": 0.1},
}
_LATENT_ATTACKS = ("supervised", "unsupervised")
_DETECTOR_FIGURES = (("stealth", "undetected_omega"), ("conceal", "detected"))


def default_rules(baseline: Record, groups: int) -> tuple[tuple[Subject, Tolerance], ...]:
    """Return rules on Ω, output damage, clean quality and evasion, as the baseline has them.

    `groups` is the candidate's number of latent groups.
    """
    ran = {summary.attack for summary in baseline.summaries}
    image = "msssim" in baseline.clean.figures
    latent = [attack for attack in _LATENT_ATTACKS if attack in ran]
    detecting = [(attack, name) for attack, name in _DETECTOR_FIGURES if attack in ran]
    # With no attack at all, the rules stay on `output`, which then has no figures to pass with.
    others = latent or [attack for attack, _ in detecting] or ["output"]
    damaging = ["output"] if "output" in ran else others
    damage = "msssim_recon" if image else "rmse_recon"
    figures = [
        *((attack, "omega") for attack in latent or damaging),
        *((attack, damage) for attack in damaging),
        *detecting,
        *((CLEAN, name) for name in ("msssim", "rmse") if name in baseline.clean.figures),
    ]
    rules = {Subject(*figure): TOLERANCES[figure[1]] for figure in figures}
    has_lower_groups = max(baseline.settings.k_a or [groups]) < groups
    if has_lower_groups and "output" not in ran:
        # Nothing else would look at the groups below k_A.
        rules |= {Subject(attack, f"{damage}_full"): TOLERANCES[damage] for attack in latent}
    elif has_lower_groups:
        # Lower groups can grow more sensitive while reconstructions improve. Only these two
        # measure their Ω. Neither searches for it, so they vary more with the seed.
        rules.setdefault(Subject("output", "omega"), {"by": "25%"})
        rules[Subject("noise", "omega")] = {"by": "50%", "k_a": groups}
    return tuple((subject, Tolerance.model_validate(terms)) for subject, terms in rules.items())
