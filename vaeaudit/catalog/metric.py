"""What a metric is. Each one is declared in a file of `vaeaudit/metrics`.

x_r is the reference, x_t the target, x_a the adversarial input and x̃ a reconstruction. A metric
called `<name>_before` is the value of `<name>` at x_a = x_r.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from vaeaudit.catalog.attack import AttackInfo

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from torch import Tensor

    from vaeaudit.model.observation import Observation

#: The range of the values of each kind of metric. A `rate` is 1 or 0 in each row, and a
#: `divergence` spans orders of magnitude, so that results are compared by ratio.
_RANGES = {
    "amount": (0.0, math.inf),
    "divergence": (0.0, math.inf),
    "similarity": (0.0, 1.0),
    "share": (0.0, 1.0),
    "rate": (0.0, 1.0),
    "score": (-math.inf, math.inf),
}


@dataclass(frozen=True)
class Terms:
    """What the rows of one case are judged by."""

    attack: AttackInfo
    #: Of the detector, if it has one.
    threshold: float | None = None
    broken_at: float = math.nan


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    meaning: str
    #: The direction in which the model is worse off. None describes the attack, not the model.
    worse: Literal["high", "low"] | None
    #: Decides its range, how it is written and how its interval is made.
    kind: Literal["amount", "divergence", "similarity", "share", "rate", "score"] = "amount"
    #: Returns a value for each row, or None where the metric does not apply.
    measure: Callable[[Observation], Tensor | None] | None = None
    #: In place of `measure`: its column from the others.
    derive: Callable[[DataFrame, Terms], Series | None] | None = None
    #: What it is of: attacked inputs, the detector's view of them, or inputs that nobody attacked.
    of: Literal["attack", "detector", "clean"] = "attack"
    #: It is one figure for a whole set of inputs, with no median, worst case or pairs.
    whole_set: bool = False
    #: Its figure takes the largest row of each reference.
    any_per_reference: bool = False
    #: Reports show it unasked.
    main: bool = True
    #: The default gate's terms for it, as a policy would write them under `regress`.
    tolerance: Mapping[str, object] | None = None
    #: Its place among the metrics. Those of one place keep the order of their file.
    order: int = 50

    @property
    def bounds(self) -> tuple[float, float]:
        return _RANGES[self.kind]
