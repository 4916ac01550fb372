"""Train the encoder to keep its code under attack, and the original's code on clean inputs."""

import math
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, distributed, nn

from vaeaudit.catalog import hardening as tuning
from vaeaudit.catalog.hardening import Course
from vaeaudit.errors import Unfinished
from vaeaudit.hardening.inputs import Lessons
from vaeaudit.hardening.watch import Watch
from vaeaudit.hardening.weights import holding
from vaeaudit.model.codes import Code
from vaeaudit.result.hardened import Cost, Training
from vaeaudit.runtime.batching import flat
from vaeaudit.runtime.randomness import generator_for
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.search.objective import with_gradient

Values = list[Tensor]


@dataclass
class Steering:
    """All that training adapts as it goes."""

    updates: int = 0
    #: The peak rate, as a share of each weight's RMS.
    rate: float = 0.0
    radius: float = 0.0
    bfloat16: bool = False
    #: It is set so that clean training inputs drift by `wanted_drift`, and that so that held-out
    #: ones spend their allowance.
    clean_weight: float = 1.0
    wanted_drift: float = tuning.AIM / 2
    drift: float = 0.0
    #: Of the best weights so far, which are at first the original's.
    strength: float = 0.0
    kept_at: int = 0
    #: The strength that was last measured, within the allowance or not.
    latest_strength: float = 0.0


class Trainer:
    """Call `begin` or `restore`, and then `update` until it is `done`."""

    def __init__(
        self,
        weights: list[nn.Parameter],
        stored_as: list[torch.dtype],
        watch: Watch,
        lessons: Lessons,
        course: Course,
        seed: int,
        ranks: Ranks,
    ) -> None:
        self._weights, self._stored_as, self._watch = weights, stored_as, watch
        self._lessons, self._course, self._seed, self._ranks = lessons, course, seed, ranks
        self._pipeline, self._space = watch.original.pipeline, watch.original.space
        # These share their memory with the user's model, and are only ever read.
        self._original = [weight.data for weight in weights]
        for weight in weights:
            weight.data = weight.data.clone()
            weight.requires_grad_()
        self._average, self.best = _copy(self._original), _copy(self._original)
        self._sizes = _sizes(self._original)
        groups = [{"params": [weight]} for weight in weights]
        self._optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
        self.steering = Steering()
        #: Of `best`. None while nothing has beaten the original within the allowance.
        self.cost: Cost | None = None

    @property
    def done(self) -> bool:
        return self.steering.updates >= self._course.updates

    def begin(self) -> None:
        """Measure the original, and choose the first radius, the precision and the rate."""
        steering, watch = self.steering, self._watch
        steering.radius = steering.latest_strength = watch.threat.radius
        # The first search may begin far from the radius that it looks for.
        for _ in range(1 if watch.threat.fixed else 2):
            steering.strength = self._measured_strength()
        steering.bfloat16 = self._pipeline.may_use_bfloat16
        steering.bfloat16 &= self._drift_with(self._original) < tuning.HARMLESS_ROUNDING
        if found := self._gradients():
            # At the allowance, both terms then weigh about the same.
            weight = found[1] / 2 / steering.wanted_drift
            steering.clean_weight = _within(weight, *tuning.CLEAN_WEIGHT_LIMITS)
        steering.rate = tuning.HIGHEST_RATE / 100
        for _ in range(3):
            stepped = [
                weight.data - steering.rate * size * _gradient(weight).sign()
                for weight, size in zip(self._weights, self._sizes, strict=True)
            ]
            factor = math.sqrt(self._course.first_move / max(self._drift_with(stepped), 1e-12))
            steering.rate = min(steering.rate * _within(factor, 0.05, 10), tuning.HIGHEST_RATE)
        self.steering = self._ranks.gather(steering)[0]

    def update(self) -> None:
        steering, total = self.steering, self._course.updates
        if found := self._gradients():
            drift = min(found[0], tuning.LARGEST_EXCESS * steering.wanted_drift)
            rising, falling = (steering.updates + 1) / total, 1 - steering.updates / total
            rate = steering.rate * min(rising / tuning.WARM_UP, falling)
            # Too high a rate shakes the codes more than any clean weight can hold them.
            rate *= _within(steering.wanted_drift / max(steering.drift, 1e-12), 0.1, 1)
            for group, size in zip(self._optimiser.param_groups, self._sizes, strict=True):
                group["lr"] = rate * size
            self._optimiser.step()
            steering.drift += (drift - steering.drift) * self._recent
            excess = _within(math.log(max(drift, 1e-12) / steering.wanted_drift), -1, 1)
            weight = steering.clean_weight * math.exp(tuning.CLEAN_WEIGHT_STEP * excess)
            steering.clean_weight = _within(weight, *tuning.CLEAN_WEIGHT_LIMITS)
        for average, trained in zip(self._average, self._weights, strict=True):
            average.lerp_(trained.data, self._recent)
        steering.updates += 1
        between = max(total // self._course.checks // tuning.STEERS_PER_CHECK, 10)
        if self.done or steering.updates % (between * tuning.STEERS_PER_CHECK) == 0:
            self._check()
        elif steering.updates % between == 0:
            with holding(self._weights, self._average):
                self._steer(self._ranks.gather(self._watch.cost())[0].spent)

    def summary(self, norm: str) -> Training:
        return Training(
            inputs=len(self._lessons),
            batch=self._lessons.batch_size,
            updates=self.steering.updates,
            kept_at=self.steering.kept_at,
            weights=sum(weight.numel() for weight in self.best),
            norm=norm,
            radius=self.steering.radius,
            clean_weight=self.steering.clean_weight,
            rate=self.steering.rate,
            cost=self.cost,
        )

    def state(self) -> dict[str, Any]:
        return {
            "steering": asdict(self.steering),
            "cost": self.cost and asdict(self.cost),
            "optimiser": self._optimiser.state_dict(),
            "values": self._values(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steering = Steering(**state["steering"])
        self.cost = state["cost"] and Cost(**state["cost"])
        # A copy, since the state is mapped from a file that the next save replaces.
        self._optimiser.load_state_dict(deepcopy(state["optimiser"]))
        for own, saved in zip(self._values(), state["values"], strict=True):
            own.copy_(saved)

    def _values(self) -> Values:
        return [*(weight.data for weight in self._weights), *self._average, *self.best]

    @property
    def _recent(self) -> float:
        """The latest update's share in an average."""
        return 1 / max(tuning.AVERAGED * self._course.updates, 5)

    def _outputs(self, x: Tensor, y: Tensor) -> tuple[Code, Tensor | None]:
        """A hierarchy's code says little of its reconstruction, so that is held too."""
        with self._precision():
            inference = self._pipeline.infer(x, y=y)
            decoded = inference.reconstruction() if self._pipeline.groups > 1 else None
            return inference.code(), decoded

    def _code(self, x: Tensor, y: Tensor) -> Code:
        with self._precision():
            return self._pipeline.infer(x, y=y).code()

    def _precision(self) -> torch.autocast:
        # Autocast's cache would go on serving a weight's old values.
        device, half = self._pipeline.device.type, self.steering.bfloat16
        return torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=False)

    def _drift_with(self, values: Values) -> float:
        clean, some = self._watch.original, slice(self._pipeline.encoder_batches.size)
        with holding(self._weights, values):
            code = self._code(clean.inputs[some], clean.y[some])
        return float(self._watch.drift(code, clean.codes[some]).mean().nan_to_num(math.inf))

    def _gradients(self) -> tuple[float, float] | None:
        """Give the weights the gradient of the next batch, with length 1, on all processes.

        Return the mean drift and harm, or None if the batch gave no finite gradient.
        """
        ranks, device, update = self._ranks, self._pipeline.device, self.steering.updates
        batch = self._lessons.batch(update, ranks.rank, ranks.count)
        shape = (self._lessons.batch_size, math.prod(batch.values.shape[1:]))
        noise = torch.randn(shape, generator=generator_for(self._seed, "start", update))
        noise = noise[ranks.rank :: ranks.count][: len(batch.values)]
        size = max(1, self._pipeline.encoder_batches.size // 2)
        parts = []
        for first in range(0, len(noise), size):
            x, y, start = (
                t[first : first + size].to(device) for t in (batch.values, batch.y, noise)
            )
            with holding(self._weights, self._original):
                wanted, decoded = self._outputs(x, y)
            parts.append((torch.cat([x, self._attacked(x, y, wanted, start)]), y, wanted, decoded))

        self._optimiser.zero_grad()
        tally = torch.zeros(3, device=device)
        for both, y, wanted, decoded in parts:
            with torch.enable_grad():
                # A reentrant checkpoint gives its weights no gradient unless its input has one.
                code, output = self._outputs(both.requires_grad_(), torch.cat([y, y]))
                own, moved = code[: len(y)], code[len(y) :]
                clean = self._watch.drift(own, wanted)
                attacked = self._watch.drift(moved, replace(wanted, mean=own.mean))
                if output is not None and decoded is not None:
                    clean = clean + self._watch.change(output[: len(y)], decoded)
                # The root keeps inputs that cannot be saved from outweighing those that can.
                harm = 2 * (attacked + tuning.SMOOTH_BELOW).sqrt()
                (harm + self.steering.clean_weight * clean).sum().backward()
            tally += torch.stack([clean.sum(), harm.sum(), clean.new_tensor(len(clean))])
        gradients = [_gradient(weight) for weight in self._weights]
        if ranks.count > 1:
            _sum_over_processes([*gradients, tally])
        length = nn.utils.get_total_norm(gradients)
        if not 0 < length < math.inf:
            return None
        # So that neither a rare, huge loss nor a change of the clean weight upsets Adam.
        for gradient in gradients:
            gradient /= length
        return float(tally[0] / tally[2]), float(tally[1] / tally[2])

    def _attacked(self, x: Tensor, y: Tensor, wanted: Code, noise: Tensor) -> Tensor:
        region = self._watch.threat.region.around(x, self._space, self.steering.radius)

        def drift(inputs: Tensor) -> Tensor:
            return self._watch.drift(self._code(inputs, y), wanted)

        delta = region.furthest(noise)
        for size in tuning.ATTACK_STEPS:
            slope = flat(with_gradient(drift, region.inputs(delta))[1] * self._space.scale)
            delta = region.project(delta + size * region.furthest(slope.nan_to_num()))
        return region.inputs(delta)

    def _steer(self, spent: float) -> None:
        steering = self.steering
        fitting = steering.drift * tuning.AIM / _within(spent, 1e-3, 1e6)
        steering.wanted_drift *= _within(fitting / steering.wanted_drift, 0.1, 2) ** 0.5

    def _check(self) -> None:
        self._steer(spent := self._judge(self._average))
        # If the last weights cost too much, some point on the way to the best ones may not.
        for share in (0.85, 0.7, 0.5, 0.25) if self.done else ():
            if spent > 1:
                pairs = zip(self.best, self._average, strict=True)
                spent = self._judge([best.lerp(last, share) for best, last in pairs])

    def _judge(self, values: Values) -> float:
        """Keep `values` if they are the best within the allowance, and return what they spend."""
        steering, kinds = self.steering, self._stored_as
        rounded = [value.to(kind).float() for value, kind in zip(values, kinds, strict=True)]
        with holding(self._weights, rounded):
            cost = self._ranks.gather(self._watch.cost())[0]
            if cost.spent > 1 and (self.done or self._watch.threat.fixed):
                return cost.spent
            strength = self._measured_strength()
        if cost.spent <= 1 and strength > steering.strength:
            self.best, self.cost = _copy(rounded), cost
            steering.strength, steering.kept_at = strength, steering.updates
        return cost.spent

    def _measured_strength(self) -> float:
        steering, threat = self.steering, self._watch.threat
        start = threat.radius if threat.fixed else steering.latest_strength
        strength = self._ranks.gather(self._watch.strength(start))[0]
        if not threat.fixed and strength > 0:
            steering.latest_strength, steering.radius = strength, tuning.RADIUS_SHARE * strength
        return strength


def _sum_over_processes(tensors: Values) -> None:
    """What DistributedDataParallel does. It needs one forward(), and an adapter has many calls."""
    joined = torch.cat([tensor.flatten() for tensor in tensors])
    try:
        distributed.all_reduce(joined)
    except RuntimeError as error:
        raise Unfinished("Another process of this run has ended.") from error
    for tensor, total in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))


def _gradient(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


def _sizes(weights: Values) -> list[float]:
    """Return the RMS of each. One that is still near 0, such as a bias, counts as typical."""
    sizes = torch.stack([weight.square().mean().sqrt() for weight in weights])
    return sizes.clamp_min(sizes.median() / 4).tolist()


def _copy(values: Values) -> Values:
    return [value.clone() for value in values]


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
