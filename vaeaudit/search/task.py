"""What all attacks share. A row is one adversarial input to be found."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from vaeaudit.result.record import Case
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.randomness import normal_rows
from vaeaudit.search.ascent import Found, search
from vaeaudit.search.context import AuditContext
from vaeaudit.search.hidden.bridges import Bridges
from vaeaudit.search.objective import Objective
from vaeaudit.search.schedules import StepSchedule
from vaeaudit.search.threat import NORMS, Region

FIRST_SEARCH = 200


class Attack(ABC):
    """The rows of one input are consecutive, and `find` must get them together."""

    #: Whether the gain of a sound model may jump, so that only jumps in its favour are suspect.
    gain_may_jump = False

    def __init__(self, scene: AuditContext, case: Case) -> None:
        self.scene, self.case = scene, case
        #: Of each row, as an index into the clean inputs.
        self.reference = self.attacked.repeat_interleave(self.rows_per_input)
        self.target: Tensor | None = None
        self.codes = scene.top_codes(case.k_a)
        #: Search in bfloat16.
        self.half = False
        self.bridges: Bridges | None = None
        self.sharp = scene.is_sharp(case.k_a)
        self.pace = self.choose_pace()

    def choose_pace(self) -> StepSchedule:
        """Return how this attack's search moves and stops, given its norm and `sharp`."""
        return StepSchedule()

    @property
    def attacked(self) -> Tensor:
        return self.scene.references

    @property
    def rows_per_input(self) -> int:
        return 1

    @property
    def starts(self) -> int:
        """How many consecutive rows are rivals, of which only the strongest counts."""
        return 1

    @property
    def batches(self) -> Batches:
        return self.scene.encoder_batches

    @property
    def max_steps(self) -> int:
        assert self.scene.settings.steps
        return self.scene.settings.steps

    @property
    def first_steps(self) -> int:
        """The cap of the first search. What is left goes where the convergence check asks."""
        return min(self.max_steps, FIRST_SEARCH)

    @abstractmethod
    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        """Return what the attacker maximises, which is 0 at the reference."""

    def smooth_gain(self, x: Tensor, rows: Tensor) -> Tensor:
        """Return a gain that has no jump or steep edge but the model's own."""
        return self.gain(x, rows)

    def find(self, rows: Tensor) -> Found:
        """Run the attack on `rows`."""
        return self.climb(rows, self.start(rows))

    def start(self, rows: Tensor) -> Tensor:
        return torch.zeros_like(self.scene.inputs[self.reference[rows]]).flatten(1)

    def climb(self, rows: Tensor, start: Tensor) -> Found:
        steps = torch.full_like(rows, self.first_steps)
        return search(
            self.objective(self.half), self.region(rows), rows, start, steps=steps, pace=self.pace
        )

    def objective(self, half: bool = False) -> Objective:
        return Objective(self.gain, self.batches, self.scene.winograd, half, self.bridges)

    def region(self, rows: Tensor) -> Region:
        x = self.scene.inputs[self.reference[rows]]
        return NORMS[self.case.norm].around(x, self.scene.space, self.case.radius)

    def other(self, rows: Tensor) -> Tensor:
        """Return a normal input for each row that is not its reference, if there is one."""
        if self.target is not None:
            return self.scene.inputs[self.target[rows]]
        normal = self.scene.normal
        return self.scene.inputs[normal[(self.reference[rows] + 1) % len(normal)]]

    def random(self, rows: Tensor, purpose: object, vectors: int = 1) -> Tensor:
        """Return normal values (rows × vectors, values), fixed by search seed, row and purpose."""
        values = self.scene.inputs[0].numel()
        seed = self.scene.settings.search_seed
        drawn = normal_rows(rows.tolist(), vectors * values, seed, self.case.attack, purpose)
        return drawn.view(-1, values).to(rows.device)

    def noise(self, rows: Tensor, purpose: object) -> Tensor:
        """Return a random δ that spends the whole budget."""
        return self.region(rows).furthest(self.random(rows, purpose))
