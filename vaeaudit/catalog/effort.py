"""How much work suits a model of some size."""

from dataclasses import dataclass
from typing import Literal

MIB = 2**20


@dataclass(frozen=True)
class Effort:
    size: Literal["small", "medium", "large"]
    references: int
    targets: int
    steps: int
    anomaly_samples: int
    calibration: int
    #: Samples of the cheap score that attacks on the detector climb.
    search_samples: int
    #: Rows on which the dearer checks run, and queries of the gradient-free search.
    pilot: int
    queries: int
    #: Passes that the sweep for sparse starts may spend on one input, and units that it drives.
    sweep: int
    units: int
    #: Points at which the pilot is scored along the path from x_r to x_a.
    points: int
    #: Rows that are searched between two saves.
    piece: int


SMALL = Effort("small", 50, 10, 1000, 128, 200, 4, 8, 32, sweep=256, units=32, points=9, piece=1024)
MEDIUM = Effort("medium", 15, 3, 500, 16, 100, 2, 4, 16, sweep=256, units=16, points=5, piece=96)
LARGE = Effort("large", 15, 3, 400, 2, 19, 1, 2, 8, sweep=0, units=4, points=3, piece=24)


def effort_for(activation_bytes: int, weights: int) -> Effort:
    """Class a model by what one input's gradient keeps, and by its weights."""
    if activation_bytes <= 2 * MIB and weights <= 20e6:
        return SMALL
    return MEDIUM if activation_bytes <= 64 * MIB and weights <= 50e6 else LARGE
