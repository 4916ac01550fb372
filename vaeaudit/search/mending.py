"""Run one attack, and go on searching wherever a probe shows that more is to be had."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.runtime.batching import Columns
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search import probes
from vaeaudit.search.ascent import Found
from vaeaudit.search.hidden.probes import best_probe, unexplained
from vaeaudit.search.hidden.suspects import Suspects, suspects_of
from vaeaudit.search.task import Task
from vaeaudit.search.threat import NORMS


@dataclass
class Evidence:
    """What mending and probing a search brought to light. The checks judge it."""

    #: By how much of the gain each point found without gradients led, by kind of point.
    leads: tuple[Tensor, ...] = ()
    stepped: bool = False
    #: Rows that went on from such a point, and rows that took a point of the hidden-slope probes.
    guessed: int = 0
    probed: int = 0
    suspects: Suspects | None = None
    #: The share that those probes added, and the share of a path's gain that no gradient explains.
    hidden_gain: float = 0.0
    unexplained: float = 0.0
    #: The share that further steps would still add, after so many doublings, with so many steps.
    further_gain: float = 0.0
    doublings: int = 0
    steps: float = 0.0
    cap: int = 0
    #: For each counted row, whether it had no gradient. The rest are of the pilot.
    flat: Tensor | None = None
    slope_errors: Tensor | None = None
    succeeded_unbounded: Tensor | None = None


class MendedSearch:
    """Building one runs the first search. All its work is stored as it is done."""

    def __init__(self, task: Task, work: ResumableWork) -> None:
        self.task, self.work, self.effort = task, work, task.pipeline.effort
        self.evidence = Evidence(cap=task.max_steps, stepped=task.stepped)
        rows = torch.arange(len(task.reference), device=work.device)
        #: The rows that count: of rival starts, the strongest.
        self.counted = rows[:: task.starts]
        self.searched = not task.attack.is_control and task.case.radius > 0
        if self.searched:
            self.evidence.suspects = suspects_of(task, rows[:1])
        if self.searched and (defences := task.pipeline.defences) and defences.has_two_slopes:
            gains = self._on_pilot("slopes of the defence", self._gains_by_slope, apart=True)
            defences.straight = bool(gains.nansum(dim=0).argmax() == 0)
        if self.searched and task.pipeline.may_use_bfloat16:
            harmless = self._on_pilot(
                "precision", lambda some: probes.bfloat16_is_harmless(task, some)
            )
            task.bfloat16 = bool(harmless.float().mean() > 0.5)
        if task.case.radius > 0:
            self.found = self._searched(
                "search", rows, self._smallest if task.shrinking else task.find, task.starts
            )
            self.counted = self.found.strongest(task.starts)
        else:
            self.found = Found.at(torch.zeros_like(task.region(rows).low))

    def mend(self) -> Evidence:
        task, found, evidence = self.task, self.found, self.evidence
        if task.attack.minimises:
            self._restart()
            # Each row is mended and checked as an attack with its own radius as the budget.
            smallest = found.delta.clone()
            task.shrinking, task.radii = False, self._sizes(smallest)[:, None].clamp_min(1e-12)
            self.counted = self.counted[self._sizes(smallest) > 0]
            if len(self.counted):
                self._mend()
            self._shrink_again(smallest)
        else:
            if task.attack.borrows:
                self._borrow(task.context.earlier[task.attack.on_anomalies])
            self._mend()
        return evidence

    def _borrow(self, earlier: list[Tensor]) -> None:
        """Go on from what earlier cases found, wherever that already gains more."""
        task, found = self.task, self.found

        def tried(rows: Tensor) -> Columns:
            own, region = found.delta[rows], task.region(rows)
            deltas = torch.stack([own, *(region.project(each[rows]) for each in earlier)])
            gains = torch.stack([task.gain_at(rows, delta) for delta in deltas])
            best = gains.nan_to_num(-torch.inf).argmax(dim=0)
            return {"delta": deltas[best, torch.arange(len(rows))], "leads": best > 0}

        tries = self.on("borrowed", self.counted, tried) if earlier else None
        if tries and len(rows := self.counted[tries["leads"]]):
            found.delta[rows] = tries["delta"][rows]
            found.improve(rows, self._searched("from the borrowed", rows, self._until_settled))

    def _until_settled(self, rows: Tensor) -> Found:
        steps = self.task.max_steps - self.found.steps[rows]
        return self._further(rows, steps, self.task.schedule.tolerance)

    def _mend(self) -> None:
        task, found, evidence = self.task, self.found, self.evidence
        self._outdo_black_box()
        self.probe_hidden_slopes()
        self._converge()
        evidence.flat = ~found.sloped[self.counted] & found.finite[self.counted]
        # Half-way, since the gradient vanishes at an optimum.
        with task.pipeline.smoothly():
            evidence.slope_errors = self._on_pilot(
                "slopes", lambda rows: probes.slope_error(task, rows, found.delta[rows] / 2)
            )
        evidence.succeeded_unbounded = self._on_pilot(
            "unbounded", lambda rows: probes.succeeds_without_budget(task, rows, found.delta[rows])
        )

    def _smallest(self, rows: Tensor) -> Found:
        task = self.task
        found = task.find(rows)
        found.delta, reached = task.at_the_edge(rows, found.delta)
        if len(held := (~reached).nonzero()[:, 0]):
            # Before a row counts as above the cap, it gets a whole attack there.
            whole = copy(task)
            whole.shrinking, whole.radii = False, None
            further = whole.find(rows[held])
            further.delta, now = task.at_the_edge(rows[held], further.delta)
            if now.any():
                further.delta[now] = self._shrunk(rows[held[now]], further.delta[now])
            found.improve(held, further)
        return found

    def _restart(self) -> None:
        """Race more starts for the smallest change: on every row, if the pilot gains by it."""
        task, found, wider = self.task, self.found, copy(self.task)
        if task.deep or not task.attack.find:
            return
        wider.schedule = replace(
            task.schedule, openings=tuning.RESTARTS, first_heat=tuning.RESTART_HEAT
        )

        def tried(rows: Tensor) -> Columns:
            delta, reached = task.at_the_edge(rows, wider.find(rows).delta)
            smaller = reached & (self._sizes(delta) < self._sizes(found.delta[rows]))
            return {"": delta.where(smaller[:, None], found.delta[rows])}

        pilot, before = self.pilot, self._sizes(found.delta[self.pilot])
        found.delta[pilot] = self.on("restarts", pilot, tried)[""]
        gained = 1 - self._sizes(found.delta[pilot]) / before
        rest = self.counted[~torch.isin(self.counted, pilot)]
        if gained.nanmean() > tuning.BETTER and len(rest):
            found.delta[rest] = self.on("restarts of the rest", rest, tried)[""]

    def _shrunk(self, rows: Tensor, delta: Tensor) -> Tensor:
        """Return the smaller of `delta` at the edge, and of where a search from there ends."""
        task = self.task
        near = replace(task.schedule, first_step=tuning.FURTHER_STEP * task.schedule.first_step)
        first, broke = task.at_the_edge(rows, delta)
        second, breaks = task.at_the_edge(rows, task.climb(rows, first, schedule=near).delta)
        smaller = breaks & (~broke | (self._sizes(second) < self._sizes(first)))
        return second.where(smaller[:, None], first)

    def _shrink_again(self, before: Tensor) -> None:
        """Take the rows that mending moved back to the edge."""
        task, found = self.task, self.found
        task.shrinking = True

        def shrunk(rows: Tensor) -> Columns:
            delta, breaks = task.at_the_edge(rows, self._shrunk(rows, found.delta[rows]))
            smaller = breaks & (self._sizes(delta) <= self._sizes(before[rows]))
            return {"": delta.where(smaller[:, None], before[rows])}

        if len(moved := (found.delta != before).any(dim=1).nonzero()[:, 0]):
            found.delta[moved] = self.on("shrunk", moved, shrunk)[""]
        self.counted, task.radii = torch.arange(len(before), device=before.device), None

    def _sizes(self, delta: Tensor) -> Tensor:
        return NORMS[self.task.case.norm].size(delta)

    def _gains_by_slope(self, rows: Tensor) -> Tensor:
        """Return what a short search gains with a slope of 1, and with the defence's own."""
        task, gains = copy(self.task), []
        assert task.pipeline.defences
        task.shrinking = False
        for task.pipeline.defences.straight in (True, False):
            found = task.climb(
                rows, task.noise(rows, "slope"), min(task.max_steps, tuning.MIN_FURTHER)
            )
            gains.append(found.gain)
        return torch.stack(gains, dim=1)

    def on(
        self, name: str, rows: Tensor, compute: Callable[[Tensor], Columns], together: int = 1
    ) -> Columns:
        """Return `compute` of the attack's `rows`, as stored work."""
        key, piece = f"{self.task.case!r} {name}", self.effort.piece
        return self.work.rows(
            key, len(rows), lambda at: compute(rows[at]), piece=piece, together=together
        )

    @property
    def pilot(self) -> Tensor:
        """A few counted rows that are spread over the inputs."""
        places = torch.linspace(0, len(self.counted) - 1, self.effort.pilot).round().long().unique()
        return self.counted[places]

    def probe_hidden_slopes(self) -> None:
        task, found, evidence, suspects = (
            self.task,
            self.found,
            self.evidence,
            self.evidence.suspects,
        )
        if not (task.max_steps and suspects):
            return
        rows = self.pilot
        if not suspects.matter:
            swept = torch.arange(0, len(task.attacked), tuning.SWEPT_ONE_IN)[: len(rows)]
            rows = self.counted[swept * len(self.counted) // len(task.attacked)].unique()

        def tried(some: Tensor) -> Columns:
            delta = best_probe(task, suspects, some)
            return {"delta": delta, "ours": self._gain(some), "theirs": task.gain_at(some, delta)}

        def keep_better(some: Tensor, tries: Columns) -> None:
            better = tries["theirs"] > tries["ours"] + tuning.BETTER * tries["ours"].abs()
            found.delta[some[better]] = tries["delta"][better]
            found.gain[some[better]] = tries["theirs"][better]
            evidence.probed += int(better.sum())

        tries = self.on("probes", rows, tried)
        ours, best = _sums(tries["ours"], tries["ours"].maximum(tries["theirs"]))
        evidence.hidden_gain = (best - ours) / max(abs(ours), 1e-30)
        if suspects.cuts or suspects.gaps:

            def paths(some: Tensor) -> Columns:
                probed = tries["delta"][torch.searchsorted(rows, some)]
                with task.pipeline.smoothly():
                    return unexplained(task, suspects, some, found.delta[some], probed)

            evidence.unexplained = float(self.on("paths", rows, paths)["share"].quantile(0.75))
        keep_better(rows, tries)
        rest = self.counted[~torch.isin(self.counted, rows)]
        if evidence.hidden_gain > tuning.WORTH_SPREADING and len(rest):
            keep_better(rest, self.on("probes of the rest", rest, tried))

    def _outdo_black_box(self) -> None:
        """Try noise, the way to another input and a gradient-free search; keep what is better."""
        task, guessed = self.task, set()

        def tried(rows: Tensor, queries: int) -> Columns:
            delta, gain = probes.without_gradients(task, rows, queries)
            ours = self._gain(rows)
            size = torch.maximum(gain.abs(), ours.abs().nan_to_num()).clamp_min(1e-30)
            return {"row": rows, "delta": delta, "lead": (gain - ours) / size}

        # On a staircase the lent slope misses the nearest steps, which every row then feels for.
        felt, queries = self.counted if task.stepped else self.pilot, self.effort.queries
        together = 1 if task.stepped else len(felt)
        for name, tries in (
            ("guesses", self.on("guesses", self.counted, lambda rows: tried(rows, 0))),
            ("queries", self.on("queries", felt, lambda rows: tried(rows, queries), together)),
        ):
            self.evidence.leads += (tries["lead"],)
            if (better := tries["lead"] > tuning.BETTER).any() and task.max_steps:
                rows = tries["row"][better]
                self.found.delta[rows] = tries["delta"][better]
                self.found.improve(rows, self._searched(f"from {name}", rows, self._until_settled))
                guessed.update(rows.tolist())
        self.evidence.guessed = len(guessed)

    def _converge(self) -> None:
        """Double the steps of every counted row, for as long as a pilot gains by it."""
        evidence, found, cap = self.evidence, self.found, self.task.max_steps

        def tried(rows: Tensor) -> Columns:
            further = self._further(rows, found.steps[rows].clamp_min(tuning.MIN_FURTHER), 0)
            return vars(further) | {"before": self._gain(rows)}

        def doubled(rows: Tensor) -> Found:
            spent = found.steps[rows]
            return self._further(rows, spent.clamp_min(tuning.MIN_FURTHER).minimum(cap - spent), 0)

        while True:
            tries = self.on(f"pilot {evidence.doublings}", self.pilot, tried)
            now, then = _sums(tries.pop("before"), tries["gain"])
            evidence.further_gain = (then - now) / max(abs(then), 1e-30)
            evidence.steps = float(found.steps[self.counted].float().mean())
            unspent = self.counted[found.steps[self.counted] < cap]
            if not (evidence.further_gain > tuning.CONVERGED and len(unspent)):
                return
            reusable = found.steps[self.pilot] + tries["steps"] <= cap
            found.improve(self.pilot[reusable], Found(**tries)[reusable])
            if len(rest := unspent[~torch.isin(unspent, self.pilot[reusable])]):
                found.improve(rest, self._searched(f"doubling {evidence.doublings}", rest, doubled))
            evidence.doublings += 1

    def _further(self, rows: Tensor, steps: Tensor, tolerance: float) -> Found:
        usual = self.task.schedule
        step = tuning.FURTHER_STEP * usual.first_step
        near = replace(
            usual, first_step=step, sideways=tuning.FURTHER_SIDEWAYS, tolerance=tolerance
        )
        # float32 would show a search that rounding has stalled. A deep model is far rougher.
        further = self.task.climb(
            rows, self.found.delta[rows], steps, near, exact=not self.task.deep
        )
        if self.task.deep:
            further.gain = self.task.gain_at(rows, further.delta)
        return further

    def _gain(self, rows: Tensor) -> Tensor:
        return self.task.gain_at(rows, self.found.delta[rows])

    def _searched(
        self, name: str, rows: Tensor, search: Callable[[Tensor], Found], together: int = 1
    ) -> Found:
        return Found(**self.on(name, rows, lambda some: vars(search(some)), together))

    def _on_pilot(
        self, name: str, compute: Callable[[Tensor], Tensor], *, apart: bool = False
    ) -> Tensor:
        """With `apart`, no row's result depends on the others, so a time limit may split them."""
        together = 1 if apart else len(self.pilot)
        return self.on(name, self.pilot, lambda rows: {"": compute(rows)}, together)[""]


def _sums(before: Tensor, after: Tensor) -> tuple[float, float]:
    finite = before.isfinite()
    return float(before[finite].sum()), float(after[finite].sum())
