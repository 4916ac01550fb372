"""The attacks by name, and their controls."""

from torch import Tensor

from vaeaudit.search.ascent import Found
from vaeaudit.search.old_evasion import Conceal, Stealth
from vaeaudit.search.old_latent import Supervised, Unsupervised
from vaeaudit.search.old_output import Output
from vaeaudit.search.task import Attack


class Noise(Attack):
    """A random perturbation with the same budget: what an attacker gets without trying."""

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        return x.new_zeros(len(x))

    def find(self, rows: Tensor) -> Found:
        return Found.at(self.noise(rows, "control"))


class ConcealNoise(Noise):
    @property
    def attacked(self) -> Tensor:
        return self.scene.anomalies


ATTACKS: dict[str, type[Attack]] = {
    "supervised": Supervised,
    "unsupervised": Unsupervised,
    "output": Output,
    "stealth": Stealth,
    "conceal": Conceal,
    "noise": Noise,
    "conceal_noise": ConcealNoise,
}
