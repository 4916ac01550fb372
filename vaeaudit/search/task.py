"""One attack at one setting, and all that an attack's file may ask of it.

A row is one adversarial input to be found. The rows of one input are consecutive, and `find`
gets them together.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.detection.detector import SurrogateDetector
from vaeaudit.model.codes import Code, GaussianCode
from vaeaudit.model.similarity import squared_error
from vaeaudit.result.record import Case
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.randomness import normal_rows
from vaeaudit.search.ascent import Found, ascend
from vaeaudit.search.context import SearchContext
from vaeaudit.search.directions import leading_directions
from vaeaudit.search.fast_msssim import fast_msssim
from vaeaudit.search.hidden.bridges import Bridges
from vaeaudit.search.objective import Gain, Objective
from vaeaudit.search.smallest import at_the_edge, resized
from vaeaudit.search.threat import NORMS, Region


class Task:
    def __init__(self, context: SearchContext, case: Case) -> None:
        self.context, self.case, self.attack = context, case, ATTACKS[case.attack]
        clean, settings, attack = context.clean, context.settings, self.attack
        self.clean, self.pipeline = clean, clean.pipeline
        self.attacked = clean.anomalies if attack.on_anomalies else clean.references
        #: How many consecutive rows are rivals, of which only the strongest counts.
        self.starts = settings.starts if attack.rival_starts else 1
        targets = len(clean.targets) if attack.targeted else 1
        #: Of each row, as an index into the clean inputs.
        self.reference = self.attacked.repeat_interleave(targets * self.starts)
        self.target = None
        if attack.targeted:
            self.target = clean.targets.repeat_interleave(self.starts).repeat(len(self.attacked))
        self._codes = clean.top_codes(case.k_a)
        self._by_means = settings.distance == "mean"
        on_means = self._by_means and attack.through == "encoder"
        self.sharp = self._codes[clean.references].is_sharp and not on_means
        self.deep = self.pipeline.effort.size == "large" and self.pipeline.groups == 1
        self.schedule: StepSchedule = attack.schedule(self) if attack.schedule else StepSchedule()
        defences = self.pipeline.defences
        quantised = self.pipeline.code == "quantised" and attack.through != "encoder"
        self.random_gain = bool(defences and defences.random)
        #: The gain is known to be a staircase, whose slope is only lent.
        self.stepped = quantised or bool(defences and defences.stepped)
        if self.random_gain:
            self.schedule = tuning.NOISY
        elif self.stepped:
            self.schedule = tuning.STEPPED
        #: While an attack seeks the smallest change, and the radius of each of its rows.
        self.shrinking, self.radii = attack.minimises, None
        if attack.minimises:
            usual = NORMS[case.norm].default_radius(clean.inputs[0].numel())
            self.radii = clean.inputs.new_full((len(self.reference), 1), min(usual, case.radius))
        self._gradients = itertools.count()
        self.max_steps = (settings.steps or 0) * (settings.refine or not attack.rival_starts)
        self.first_steps = min(self.max_steps, self.schedule.first_search)
        self.bfloat16 = False
        self.bridges: Bridges | None = None

    # What a gain is made of

    def code(self, x: Tensor, rows: Tensor) -> Code:
        return self.pipeline.infer(x, self.case.k_a, self._y(rows)).code()

    def clean_code(self, rows: Tensor) -> Code:
        return self._codes[self.reference[rows]]

    def target_code(self, rows: Tensor) -> Code:
        assert self.target is not None
        return self._codes[self.target[rows]]

    def gap(self, one: Code, other: Code) -> Tensor:
        """Return the distance between codes that the latent attacks climb."""
        return one.squared_shift(other) if self._by_means else one.distance(other)

    @cached_property
    def gap_to_target(self) -> Tensor:
        """Of each row, before the attack."""
        rows = torch.arange(len(self.reference), device=self.pipeline.device)
        return torch.cat(
            [self.gap(self.clean_code(r), self.target_code(r)) for r in rows.split(64)]
        )

    def reconstruction(self, x: Tensor, rows: Tensor) -> Tensor:
        return self.pipeline.infer(x, self.case.k_a, self._y(rows)).reconstruction()

    def clean_reconstruction(self, rows: Tensor) -> Tensor:
        return self.clean.reconstructions[self.case.k_a][self.reference[rows]]

    def squared_error(self, a: Tensor, b: Tensor) -> Tensor:
        return squared_error(a, b, self.clean.space.scale)

    def unlikeness(self, a: Tensor, b: Tensor) -> Tensor:
        """Return 1 − MS-SSIM for images, and else the squared error."""
        if not self.clean.of_images:
            return self.squared_error(a, b)
        return 1 - fast_msssim(self.clean.in_unit_range(a), self.clean.in_unit_range(b))

    @property
    def detector(self) -> SurrogateDetector:
        assert self.context.detector
        return self.context.detector

    def anomaly_score(self, x: Tensor, rows: Tensor) -> Tensor:
        return self.detector.score(x, self._y(rows))

    # How it is searched

    def find(self, rows: Tensor) -> Found:
        """Run the attack on `rows`."""
        if self.attack.is_control:
            return Found.at(self.noise(rows, "control"))
        if self.attack.find:
            return self.attack.find(self, rows)
        return self.climb(rows, torch.zeros_like(self.region(rows).low))

    def climb(
        self,
        rows: Tensor,
        start: Tensor,
        steps: Tensor | int | None = None,
        schedule: StepSchedule | None = None,
        gain: Gain | None = None,
        *,
        rivals: int = 1,
        exact: bool = False,
    ) -> Found:
        """Ascend from `start`, by default as a first search of this attack does."""
        cap = torch.zeros_like(rows) + (self.first_steps if steps is None else steps)
        objective = self.objective(gain, bfloat16=self.bfloat16 and not exact)
        schedule = replace(schedule or self.schedule, rivals=rivals)
        region, resize = self.region(rows), None
        if self.shrinking and gain is None:
            resize, size = self._resized, region.size(start)[:, None]
            region = replace(region, radius=size.where(size > 0, region.radii))
        found = ascend(objective, region, rows, start, steps=cap, schedule=schedule, resize=resize)
        if schedule.noisy and not resize:
            found.gain = objective.values(region.inputs(found.delta), rows)
        return found

    def _resized(self, rows: Tensor, *state: Any) -> tuple[Region, Tensor, Tensor, Tensor]:
        assert self.attack.goal
        return resized(self.attack.goal(self, rows), self.case.radius, *state)

    def at_the_edge(self, rows: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
        """Return `smallest.at_the_edge` as the judge finds it: exactly, and by its own draws."""
        assert self.attack.progress
        judge = Objective(partial(self.attack.progress, self), self.batches, self.pipeline.winograd)
        region = replace(self.region(rows), radius=self.case.radius)
        # An anomaly that raises no alarm needs no change.
        if self.attack.on_anomalies:
            delta = delta * (judge.values(region.x, rows) < 1)[:, None]
        return at_the_edge(judge.values, region, rows, delta)

    def objective(self, gain: Gain | None = None, *, bfloat16: bool = False) -> Objective:
        gain = gain or self._bound(self.attack.gain)
        gain = partial(self._averaged, gain) if self.random_gain else gain
        return Objective(gain, self.batches, self.pipeline.winograd, bfloat16, self.bridges)

    @property
    def smooth_gain(self) -> Gain:
        return self._bound(self.attack.smooth_gain or self.attack.gain)

    def gain_at(self, rows: Tensor, delta: Tensor) -> Tensor:
        return self.objective().values(self.region(rows).inputs(delta), rows)

    @property
    def batches(self) -> Batches:
        if self.attack.needs_alarm:
            return self.detector.batches
        on_encoder = self.attack.through == "encoder"
        return self.pipeline.encoder_batches if on_encoder else self.pipeline.model_batches

    def region(self, rows: Tensor) -> Region:
        x = self.clean.inputs[self.reference[rows]]
        return NORMS[self.case.norm].around(
            x, self.clean.space, self.case.radius if self.radii is None else self.radii[rows]
        )

    def other(self, rows: Tensor) -> Tensor:
        """Return a normal input for each row that is not its reference, if there is one."""
        if self.target is not None:
            return self.clean.inputs[self.target[rows]]
        normal = self.clean.normal
        return self.clean.inputs[normal[(self.reference[rows] + 1) % len(normal)]]

    def random(self, rows: Tensor, purpose: object, vectors: int = 1) -> Tensor:
        """Return normal values (rows × vectors, values), fixed by search seed, row and purpose."""
        values, seed = self.clean.inputs[0].numel(), self.context.settings.search_seed
        drawn = normal_rows(rows.tolist(), vectors * values, seed, self.case.attack, purpose)
        return drawn.view(-1, values).to(rows.device)

    def noise(self, rows: Tensor, purpose: object) -> Tensor:
        """Return a random δ that spends the whole budget."""
        return self.region(rows).furthest(self.random(rows, purpose))

    def steepest_starts(self, rows: Tensor) -> Tensor:
        """Return for each input's rival starts ± the δ that move its code's mean fastest."""
        firsts, values = rows[:: self.starts], self.clean.inputs[0].numel()
        guesses = self.random(firsts, "start", min((self.starts + 1) // 2, values))
        widths = self._start_widths(firsts)
        # Finite differences see nothing through a step, and only noise through a random defence.
        with self.pipeline.smoothly():
            vectors = leading_directions(
                lambda x, places: self.code(x, firsts[places]).mean / widths[places],
                self.region(firsts),
                guesses.view(len(firsts), -1, values),
                self.objective(),
                rounds=tuning.ROUGH_ROUNDS if self.max_steps else tuning.EXACT_ROUNDS,
            )
        order = torch.arange(self.starts, device=rows.device)
        signed = vectors[:, order // 2 % vectors.shape[1]] * (1 - 2 * (order % 2))[:, None]
        return self.region(rows).furthest(signed.flatten(0, 1))

    def _start_widths(self, rows: Tensor) -> Tensor:
        """Return the units in which a start moves the mean. Eq. 4 has none, but Ω counts in σ.

        A direction that only moves wide latents fast can be a saddle of Ω, where a search stays.
        """
        clean = self.clean_code(rows)
        if (
            isinstance(clean, GaussianCode)
            and self.max_steps
            and not (self._by_means or self.sharp)
        ):
            return clean.std
        return torch.ones_like(clean.mean)

    def _averaged(self, gain: Gain, x: Tensor, rows: Tensor) -> Tensor:
        """Return the mean over a random defence's draws: new ones for each gradient."""
        if (defences := self.pipeline.defences) is None:
            return gain(x, rows)
        turn = next(self._gradients) if x.requires_grad else None
        gains = []
        try:
            for draw in range(tuning.GRADIENT_DRAWS if x.requires_grad else tuning.VALUE_DRAWS):
                defences.attacker = self.context.settings.search_seed, turn, draw
                gains.append(gain(x, rows))
        finally:
            defences.attacker = None
        return torch.stack(gains).mean(dim=0)

    def _y(self, rows: Tensor) -> Tensor:
        """An attacked input keeps the condition of its reference."""
        return self.clean.y[self.reference[rows]]

    def _bound(self, gain: Callable[..., Tensor] | None) -> Gain:
        assert gain, "a control has no gain"
        return partial(gain, self)
