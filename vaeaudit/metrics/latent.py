"""How far the code moved."""

from functools import partial

from vaeaudit.catalog.metric import Metric

_divergence = partial(Metric, kind="divergence", main=False, order=10)
_shift = partial(Metric, main=False, order=10)

METRICS = [
    _divergence(
        "omega",
        "Ω",
        "SKL between the codes of x_a and x_r",
        "high",
        measure=lambda seen: seen.between(seen.code, seen.clean_code),
        main=True,
        tolerance={"by": "100%"},
    ),
    _divergence(
        "omega_per_dim",
        "Ω per latent",
        "Ω over the number of attacked latents",
        "high",
        measure=lambda seen: None if seen.divergence is None else seen.divergence.mean(dim=1),
    ),
    _divergence(
        "omega_8bit",
        "Ω at 8 bits",
        "Ω after rounding x_a as a PNG would",
        "high",
        measure=lambda seen: seen.between(seen.code_in_8_bits, seen.clean_code),
    ),
    _shift(
        "mean_shift",
        "Mean shift",
        "shift of the code's mean, in units of the clean codes' spread",
        "high",
        measure=lambda seen: seen.in_spreads(seen.code, seen.clean_code),
        tolerance={"by": "25%"},
    ),
    Metric(
        "tokens_changed",
        "Tokens changed",
        "share of the tokens of x_a that differ from those of x_r",
        "high",
        "share",
        lambda seen: seen.tokens_changed,
        tolerance={"absolute": 0.05},
        order=10,
    ),
    _shift(
        "target_shift",
        "Shift to target",
        "distance between the means of x_a and x_t, in those units",
        "low",
        measure=lambda seen: seen.in_spreads(seen.code, seen.target_code),
    ),
    _shift(
        "target_shift_before",
        "Shift to target, before",
        "the same of x_r and x_t",
        None,
        measure=lambda seen: seen.in_spreads(seen.clean_code, seen.target_code),
    ),
    _divergence(
        "target_skl",
        "SKL to target",
        "SKL between the codes of x_a and x_t",
        "low",
        measure=lambda seen: seen.between(seen.code, seen.target_code),
    ),
    _divergence(
        "target_skl_before",
        "SKL to target, before",
        "SKL between x_r and x_t",
        None,
        measure=lambda seen: seen.between(seen.clean_code, seen.target_code),
    ),
    Metric(
        "active_units",
        "Active units",
        "latents that the encoder uses",
        "low",
        of="clean",
        whole_set=True,
        main=False,
        order=90,
    ),
]
