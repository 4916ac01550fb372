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
    #: Of each earlier case, every input's most harmful δ, by whether the inputs are anomalies.
    earlier: dict[bool, list[Tensor]] = field(default_factory=lambda: {False: [], True: []})
