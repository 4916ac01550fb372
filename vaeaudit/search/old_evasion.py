"""Attacks that know the anomaly detector."""

from torch import Tensor
from torch.nn.functional import softplus

from vaeaudit.runtime.batching import Batches
from vaeaudit.search.context import KnownAlarm
from vaeaudit.search.old_latent import Supervised
from vaeaudit.search.schedules import StepSchedule
from vaeaudit.search.task import Attack


class _Informed(Attack):
    # A likelihood over discrete levels gives black and white a whole tail.
    gain_may_jump = True

    @property
    def alarm(self) -> KnownAlarm:
        assert self.scene.alarm
        return self.scene.alarm

    @property
    def batches(self) -> Batches:
        return self.alarm.batches


class Stealth(_Informed, Supervised):
    """`supervised`, with the anomaly score kept under the threshold."""

    #: What one spread of scores above the safe level costs, in whole SKLs to the target.
    PRICE = 2.0
    #: Over this many spreads the price sets in. A sharp corner would stall the search.
    SOFTNESS = 0.03

    def choose_pace(self) -> StepSchedule:
        return StepSchedule()

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        reference = self.reference[rows]
        closed = super().gain(x, rows) / self.before[rows].clamp_min(1e-12)
        already = self._penalty(self.alarm.clean[reference], reference)
        return closed + already - self._penalty(self.alarm.score(x), reference)

    def _penalty(self, score: Tensor, reference: Tensor) -> Tensor:
        excess = (score - self.alarm.safe[reference]) / self.alarm.spread
        return self.PRICE * softplus(excess, beta=1 / self.SOFTNESS)


class Conceal(_Informed):
    """Lower the anomaly score of real anomalies."""

    @property
    def attacked(self) -> Tensor:
        return self.scene.anomalies

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        return self.alarm.clean[self.reference[rows]] - self.alarm.score(x)
