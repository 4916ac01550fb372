"""Run one attack, and go on searching wherever a check shows that more is to be had."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from vaeaudit.auditing.plan import Effort
from vaeaudit.result.catalog import CONTROLS
from vaeaudit.result.record import Case, CheckResult
from vaeaudit.runtime.batching import Columns
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.ascent import Found, search, strongest
from vaeaudit.search.hidden.suspects import Suspects, suspects_of
from vaeaudit.search.probes import half_is_harmless, without_gradients
from vaeaudit.search.task import Attack

#: A search has converged if as many steps again, and at least MIN_FURTHER, add no more than this.
CONVERGED = 0.02
MIN_FURTHER = 20
#: A point found without gradients beats the attack if it gains this much more. The check fails
#: if that happens on more than BEATEN_ROWS of the rows: fewer are local optima.
BEATEN_BY = 0.1
BEATEN_ROWS = 0.25


@dataclass
class MendedSearch:
    attack: Attack
    work: ResumableWork
    effort: Effort
    #: Names the attack's work in the store.
    key: str
    found: Found = field(init=False)
    suspects: Suspects = field(init=False)
    #: The rows that count: of rival starts, the strongest.
    counted: Tensor = field(init=False)

    def run(self, *, may_use_half: bool) -> None:
        attack = self.attack
        self.counted = torch.arange(0, len(attack.reference), attack.starts).to(self.work.device)
        if attack.case.radius == 0:
            self.found = Found.at(
                torch.zeros_like(attack.scene.inputs[attack.reference]).flatten(1)
            )
            return
        if attack.case.attack not in CONTROLS:
            self.suspects = suspects_of(attack, self.counted[:1])
        if may_use_half and attack.case.attack not in CONTROLS:
            probe = self.on_pilot("precision", lambda rows: {"ok": half_is_harmless(attack, rows)})
            attack.half = bool(probe["ok"].float().mean() > 0.5)
        everything = torch.arange(len(attack.reference)).to(self.work.device)
        self.found = Found(
            **self.on("search", everything, lambda rows: vars(attack.find(rows)), attack.starts)
        )
        self.counted = strongest(self.found.gain, attack.starts)

    def on(
        self, name: str, rows: Tensor, compute: Callable[[Tensor], Columns], together: int = 1
    ) -> Columns:
        """Return `compute` of the attack's `rows`, as stored work."""
        return self.work.rows(
            f"{self.key} {name}",
            len(rows),
            lambda places: compute(rows[places]),
            piece=self.effort.piece,
            together=together,
        )

    def on_pilot(self, name: str, compute: Callable[[Tensor], Columns]) -> Columns:
        """Do what `on` does, for a few counted rows that are spread over the inputs."""
        return self.on(name, self.pilot, compute, len(self.pilot))

    @property
    def pilot(self) -> Tensor:
        places = torch.linspace(0, len(self.counted) - 1, self.effort.pilot).round().long().unique()
        return self.counted[places]

    @property
    def few(self) -> Tensor:
        """A counted row of one in 25 of the inputs, which are the same for every attack."""
        inputs = len(self.attack.attacked)
        chosen = torch.arange(0, inputs, 25)[: self.effort.pilot]
        return self.counted[chosen * (len(self.counted) // inputs)]

    @property
    def scope(self) -> Case | None:
        """What a hidden gradient casts doubt on. An encoder that hides it does so from all."""
        on_encoder = self.attack.batches is self.attack.scene.encoder_batches
        return None if on_encoder else self.attack.case

    def check(
        self, name: str, status: Literal["passed", "mended", "failed"], detail: str
    ) -> CheckResult:
        return CheckResult(name=name, status=status, detail=detail, case=self.attack.case)

    def outdo_black_box(self) -> CheckResult:
        """Try noise, the way to another input and a gradient-free search; keep what is better."""
        attack = self.attack

        def tried(rows: Tensor, queries: int) -> Columns:
            delta, gain = without_gradients(attack, rows, queries)
            ours = self.exact_gain(rows)
            size = torch.maximum(gain.abs(), ours.abs().nan_to_num()).clamp_min(1e-30)
            return {"row": rows, "delta": delta, "lead": (gain - ours) / size}

        beaten = 0.0
        mended: set[int] = set()
        for name, tries in (
            ("guesses", self.on("guesses", self.counted, lambda rows: tried(rows, 0))),
            ("queries", self.on_pilot("queries", lambda rows: tried(rows, self.effort.queries))),
        ):
            beaten = max(beaten, float((tries["lead"] > BEATEN_BY).float().mean()))
            if (better := tries["lead"] > 0.01).any() and attack.max_steps:
                self.found.delta[tries["row"][better]] = tries["delta"][better]
                self._go_on(f"from {name}", tries["row"][better], self._until_settled)
                mended.update(tries["row"][better].tolist())
        if beaten > BEATEN_ROWS:
            detail = (
                f"Noise or a search without gradients beat the attack on {beaten:.0%} of the "
                "inputs tried, so the gradient misleads. Remove rounding, detach() and other "
                "steps without a gradient from the adapter, or raise --steps."
            )
            return self.check("black-box", "failed", detail)
        if mended:
            detail = f"A guess beat the search on {len(mended)} of the inputs, and it went on."
            return self.check("black-box", "mended", detail)
        return self.check("black-box", "passed", "Nothing found without gradients did better.")

    def converge(self) -> CheckResult:
        """Double the steps of every counted row, in float32, for as long as a pilot gains by it."""
        doublings = 0
        while True:
            pilot = self.on_pilot(f"pilot {doublings}", self._pilot_gains)
            now, further = (pilot[name][pilot["now"].isfinite()].sum() for name in ("now", "then"))
            more = float((further - now) / further.abs().clamp_min(1e-30))
            detail = f"More steps would add {max(more, 0):.1%}"
            if not more > CONVERGED:
                if doublings:
                    steps = float(self.found.steps[self.counted].float().mean())
                    detail = f"The search went on to {steps:.0f} steps an input. {detail}."
                    return self.check("convergence", "mended", detail)
                return self.check("convergence", "passed", f"{detail}.")
            unspent = self.counted[self.found.steps[self.counted] < self.attack.max_steps]
            if not len(unspent):
                remedy = "Raise --steps" if self.attack.max_steps else "Drop --no-refine"
                detail = f"{detail}, but the cap of {self.attack.max_steps} is reached. {remedy}."
                return self.check("convergence", "failed", detail)
            self._go_on(f"doubling {doublings}", unspent, self._doubled)
            doublings += 1

    def _go_on(self, name: str, rows: Tensor, further: Callable[[Tensor], Found]) -> None:
        self.found.improve(rows, Found(**self.on(name, rows, lambda some: vars(further(some)))))

    def _pilot_gains(self, rows: Tensor) -> Columns:
        steps = self.found.steps[rows].clamp_min(MIN_FURTHER)
        return {"now": self.exact_gain(rows), "then": self._further(rows, steps, 0).gain}

    def _doubled(self, rows: Tensor) -> Found:
        spent = self.found.steps[rows]
        steps = torch.minimum(spent.clamp_min(MIN_FURTHER), self.attack.max_steps - spent)
        return self._further(rows, steps, 0)

    def _until_settled(self, rows: Tensor) -> Found:
        steps = self.attack.max_steps - self.found.steps[rows]
        return self._further(rows, steps, self.attack.pace.tolerance)

    def _further(self, rows: Tensor, steps: Tensor, tolerance: float) -> Found:
        attack = self.attack
        # Short steps, to stay near the point found, and most of their length along the surface.
        first_step = attack.pace.first_step / 5
        pace = replace(attack.pace, first_step=first_step, sideways=0.9, tolerance=tolerance)
        start = self.found.delta[rows]
        return search(attack.objective(), attack.region(rows), rows, start, steps=steps, pace=pace)

    def exact_gain(self, rows: Tensor) -> Tensor:
        x = self.attack.region(rows).inputs(self.found.delta[rows])
        return self.attack.objective().values(x, rows)
