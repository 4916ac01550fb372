"""Score every input from a few draws, and only those near the threshold from all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vaeaudit.data.inputs import Inputs
from vaeaudit.detection.draws import narrowest_first
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.runtime.batching import Columns, flat
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.stats.ranking import threshold_at

#: The first draws are doubled until their error is under this share of the scores' spread.
TOLERANCE = 0.02
_FEWEST_SAMPLES = 8
#: Normal inputs on which that error is measured.
_PILOT = 24
#: A first score may be off by so many times its error. Errors have heavier tails than a Gaussian.
_DOUBT = 5.0
#: Over this further share of the doubt, the full score fades into the first. At a sharp edge,
#: rounding would choose between them.
_FADE = 0.1
_USUALLY_NEAR = 0.15
_MAD_OF_A_GAUSSIAN = 0.6745


@dataclass(frozen=True)
class Screen:
    """Gives the alarms and the threshold of `full`, and its scores to within `TOLERANCE`."""

    full: AnomalyScore
    #: None gives every input all draws.
    few: AnomalyScore | None = None
    #: Of `few` against `full` on normal inputs: the mean, and the deviation around it.
    bias: float = 0.0
    error: float = 0.0
    #: How much the pairs of draws differ on a usual input.
    scatter: float = 0.0

    @classmethod
    def fitted(cls, full: AnomalyScore, normal: Inputs, work: ResumableWork) -> Self:
        """Return the screen with the fewest draws that `normal` inputs show to be enough."""
        samples = _FEWEST_SAMPLES
        if not full.is_a_mean or 4 * samples > full.samples or len(normal.values) < _PILOT:
            return cls(full)
        pipeline, chosen = full.pipeline, torch.linspace(0, len(normal.values) - 1, _PILOT).long()
        x, y = normal.values[chosen].to(work.device), normal.y[chosen].to(work.device)

        def widths(rows: Tensor) -> Columns:
            def of_batch(part: slice) -> Columns:
                posteriors = pipeline.infer(x[rows[part]], y=y[rows[part]]).posteriors
                return {str(group): flat(q.scale) for group, q in enumerate(posteriors)}

            return full.batches.columns(of_batch, len(rows))

        def tried(few: AnomalyScore, rows: Tensor) -> Columns:
            return _drawn(few, x[rows], y[rows])

        stds = work.rows("pilot widths", _PILOT, widths)
        orders = [narrowest_first(stds[str(group)].cpu()) for group in range(pipeline.groups)]
        exact = full.stored(work, "pilot scores", x, y)
        spread = float((exact - exact.median()).abs().median()) / _MAD_OF_A_GAUSSIAN
        while 4 * samples <= full.samples:
            few = replace(full, samples=samples, orders=orders)
            first = work.rows(f"pilot of {samples}", _PILOT, partial(tried, few))
            errors = first["score"] - exact
            if (error := float(errors.std())) < TOLERANCE * spread:
                return cls(full, few, float(errors.mean()), error, float(first["scatter"].median()))
            samples *= 2
        return cls(full)

    @property
    def piece(self) -> int:
        """Inputs to score between two saves."""
        return (self.few or self.full).piece

    def first(self, x: Tensor, y: Tensor) -> Columns:
        """Return each input's first `score`, and the `doubt` by which it may be off."""
        if self.few is None:
            return {"score": self.full(x, y), "doubt": x.new_zeros(len(x))}
        drawn = _drawn(self.few, x, y)
        # An attacked input may be far harder to score than any normal one.
        harder = (drawn["scatter"] / max(self.scatter, 1e-30)).clamp_min(1)
        return {"score": drawn["score"] - self.bias, "doubt": _DOUBT * self.error * harder}

    def __call__(self, x: Tensor, y: Tensor, threshold: float | None) -> Tensor:
        first = self.first(x, y)
        scores = first["score"]
        if self.few is None or threshold is None:
            return scores
        beyond = ((scores - threshold).abs() / first["doubt"] - 1) / _FADE
        kept = beyond.nan_to_num(0).clamp(0, 1)
        if (near := kept < 1).any():
            exact = self.full(x[near], y[near])
            scores[near] = exact.where(kept[near] == 0, exact.lerp(scores[near], kept[near]))
        return scores

    def stored(
        self, work: ResumableWork, key: str, x: Tensor, y: Tensor, threshold: float | None
    ) -> Tensor:
        return work.rows(
            key, len(x), lambda rows: {"": self(x[rows], y[rows], threshold)}, piece=self.piece
        )[""]

    def calibration(
        self, first: Columns, false_alarm: float, in_full: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return normal inputs' scores, `in_full` for the rows that could be the threshold."""
        scores, doubt = (first[name].cpu().numpy().copy() for name in ("score", "doubt"))
        if self.few is None:
            return scores
        sound = np.isfinite(scores) & np.isfinite(doubt)
        low, high = (threshold_at((scores + s * doubt)[sound], false_alarm) for s in (-1, 1))
        near = ~sound
        if low is not None and high is not None:
            near |= (scores + doubt >= low) & (scores - doubt <= high)
        if near.any():
            scores[near] = in_full(np.flatnonzero(near))
        return scores


def usual_draws(samples: int) -> tuple[float, int]:
    """Return the draws to expect of a screen for each input, and for its pilot."""
    if samples < 4 * _FEWEST_SAMPLES:
        return samples, 0
    return _FEWEST_SAMPLES + _USUALLY_NEAR * samples, _PILOT * (samples + _FEWEST_SAMPLES)


def _drawn(few: AnomalyScore, x: Tensor, y: Tensor) -> Columns:
    pairs = few.of_each_draw(x, y).unflatten(1, (-1, 2)).mean(dim=2)
    return {"score": pairs.mean(dim=1), "scatter": pairs.std(dim=1)}
