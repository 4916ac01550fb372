"""The metrics of a result: their names, meanings, and which direction is damage."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from vaeaudit.stats.intervals import POSITIVE, SHARE, UNBOUNDED, Bounds


@dataclass(frozen=True)
class Metric:
    label: str
    meaning: str
    #: The direction in which the model is worse off. None describes the attack, not the model.
    worse: Literal["high", "low"] | None
    #: Spans orders of magnitude, so results are compared by ratio.
    heavy_tailed: bool = False
    bounds: Bounds = POSITIVE
    #: Is 1 or 0 in each row.
    rate: bool = False


_similarity = partial(Metric, bounds=SHARE)
_score = partial(Metric, bounds=UNBOUNDED)
_rate = partial(Metric, bounds=SHARE, rate=True)

#: Attacks that draw a perturbation at random: the controls of the others.
CONTROLS = ("noise", "conceal_noise")
#: Attacks with a target.
TARGETED = ("supervised", "stealth")
#: Attacks that settle just under the threshold, so that their rows say nothing of another one.
AIMED_AT_THRESHOLD = ("stealth",)

#: Columns of samples.csv that are summarised. x_r is the reference, x_t the target, x_a the
#: adversarial input and x̃ a reconstruction. `<name>_before` is the value at x_a = x_r.
METRICS = {
    "distance": Metric("Distance", "norm of x_a − x_r, in the budget's units", None),
    "rms_change": Metric("RMS change", "root mean square of x_a − x_r, in those units", None),
    "omega": Metric("Ω", "SKL between the codes of x_a and x_r", "high", True),
    "omega_per_dim": Metric("Ω per latent", "Ω over the number of attacked latents", "high", True),
    "omega_8bit": Metric("Ω at 8 bits", "Ω after rounding x_a as a PNG would", "high", True),
    "mean_shift": Metric(
        "Mean shift", "shift of the code's mean, in units of the clean codes' spread", "high"
    ),
    "target_skl": Metric("SKL to target", "SKL between the codes of x_a and x_t", "low", True),
    "target_skl_before": Metric("SKL to target, before", "SKL between x_r and x_t", None, True),
    "msssim_input": _similarity("MS-SSIM input", "x_r against x_a; near 1 is hard to see", None),
    "msssim_recon": _similarity("MS-SSIM recon", "x̃_r against x̃_a; low means fooled", "low"),
    "msssim_target": _similarity("MS-SSIM target", "x̃_t against x̃_a; high means fooled", "high"),
    "msssim_target_before": _similarity("MS-SSIM target, before", "x̃_t against x̃_r", None),
    "msssim_recon_full": _similarity("MS-SSIM recon, all groups", "x̃_r against x̃_a", "low"),
    "msssim_original_reference": _similarity("MS-SSIM to x_r", "x_r against x̃_a", "low"),
    "msssim_original_target": _similarity("MS-SSIM to x_t", "x_t against x̃_a", "high"),
    "rmse_input": Metric("RMSE input", "x_r against x_a, standardised", None),
    "rmse_recon": Metric("RMSE recon", "x̃_r against x̃_a; high means fooled", "high"),
    "rmse_target": Metric("RMSE target", "x̃_t against x̃_a; low means fooled", "low"),
    "rmse_target_before": Metric("RMSE target, before", "x̃_t against x̃_r", None),
    "rmse_recon_full": Metric("RMSE recon, all groups", "x̃_r against x̃_a", "high"),
    "rmse_original_reference": Metric("RMSE to x_r", "x_r against x̃_a", "high"),
    "rmse_original_target": Metric("RMSE to x_t", "x_t against x̃_a", "low"),
    "anomaly_score": _score("Anomaly score", "the detector's score of x_a", "low"),
    "anomaly_score_before": _score("Anomaly score, before", "the score of x_r", None),
    "anomaly_rise": _score("Rise in score", "score of x_a less that of x_r", "low"),
    "detected": _rate("Detected", "share of x_a above the threshold", "low"),
    "detected_before": _rate("Detected, before", "share of x_r above the threshold", "low"),
    "undetected_omega": Metric("Undetected Ω", "Ω, counted as 0 where x_a is detected", "high"),
}

#: Figures of inputs that nobody attacked.
CLEAN_METRICS = {
    "msssim": _similarity("MS-SSIM", "an input against its reconstruction", "low"),
    "rmse": Metric("RMSE", "an input against its reconstruction, in the budget's units", "high"),
    "anomaly_score": _score("Anomaly score", "the detector's score", None),
}
