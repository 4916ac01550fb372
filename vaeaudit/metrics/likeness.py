"""How alike inputs and reconstructions are: by MS-SSIM for images, and else by RMSE."""

from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from vaeaudit.catalog.metric import Metric

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.model.observation import Observation


class _Pair(NamedTuple):
    """Two members of an `Observation` that are compared."""

    name: str
    label: str
    meaning: str
    members: tuple[str, str]
    #: Whether the model is fooled if they are alike, or unalike. None if that says nothing of it.
    fooled_if: Literal["alike", "unalike"] | None
    main: bool = False
    hierarchical: bool = False


_PAIRS = [
    _Pair("input", "input", "x_r against x_a", ("x_r", "x_a"), None, main=True),
    _Pair("recon", "recon", "x̃_r against x̃_a", ("recon_r", "recon_a"), "unalike", main=True),
    _Pair("target", "target", "x̃_t against x̃_a", ("recon_t", "recon_a"), "alike", main=True),
    _Pair("target_before", "target, before", "x̃_t against x̃_r", ("recon_t", "recon_r"), None),
    *(
        _Pair(*words, hierarchical=True)
        for words in (
            ("recon_full", "recon, all groups", "x̃_r against x̃_a", ("full_r", "full_a"), "unalike"),
            ("original_reference", "to x_r", "x_r against x̃_a", ("x_r", "recon_a"), "unalike"),
            ("original_target", "to x_t", "x_t against x̃_a", ("x_t", "recon_a"), "alike"),
        )
    ),
]


def _measure(pair: _Pair, images: bool, seen: Observation) -> Tensor | None:
    if seen.of_images != images or (pair.hierarchical and not seen.is_hierarchical):
        return None
    one, other = (getattr(seen, member) for member in pair.members)
    return None if one is None else (seen.msssim if images else seen.rmse)(one, other)


def _metric(pair: _Pair, images: bool) -> Metric:
    worse: Literal["high", "low"] | None = None
    if pair.fooled_if:
        worse = "high" if (pair.fooled_if == "alike") == images else "low"
    reading = f"{worse} means fooled" if worse else f"near {int(images)} is hard to see"
    # A share of a score near 0 is only noise, hence the absolute tolerances beside the shares.
    tolerance = {"by": "5%", "absolute": 0.01} if images else {"by": "35%", "absolute": 0.001}
    return Metric(
        f"{'msssim' if images else 'rmse'}_{pair.name}",
        f"{'MS-SSIM' if images else 'RMSE'} {pair.label}",
        f"{pair.meaning}; {reading}" if pair.main else pair.meaning,
        worse,
        "similarity" if images else "amount",
        partial(_measure, pair, images),
        main=pair.main,
        tolerance=tolerance if pair.fooled_if == "unalike" else None,
        order=20,
    )


METRICS = [
    *(_metric(pair, images) for images in (True, False) for pair in _PAIRS),
    Metric(
        "msssim",
        "MS-SSIM",
        "an input against its reconstruction",
        "low",
        "similarity",
        lambda seen: seen.msssim(seen.x_r, seen.full_r) if seen.of_images else None,
        of="clean",
        tolerance={"by": "4%"},
        order=20,
    ),
    Metric(
        "rmse",
        "RMSE",
        "an input against its reconstruction, in the budget's units",
        "high",
        measure=lambda seen: seen.rmse(seen.x_r, seen.full_r),
        of="clean",
        tolerance={"by": "10%", "absolute": 0.001},
        order=20,
    ),
]
