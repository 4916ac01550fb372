"""What every attack of one audit knows."""

from dataclasses import dataclass, field

from torch import Tensor

from vaeaudit.catalog.settings import Settings
from vaeaudit.detection.detector import SurrogateDetector
from vaeaudit.model.clean import CleanPass


@dataclass(frozen=True)
class SearchContext:
    clean: CleanPass
    #: With every default filled in.
    settings: Settings
    detector: SurrogateDetector | None = None
    #: The starts that sweeps found, by reference, radius and k_A, which the attacks share.
    sweeps: dict[tuple[int, float, int], Tensor | None] = field(default_factory=dict)
    #: The smallest changes found, by the part that they go through and if they are of anomalies.
    smallest: dict[tuple[str, bool], Tensor] = field(default_factory=dict)
