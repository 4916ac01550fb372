"""The model under audit. Nothing outside this package calls an adapter."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.distributions import Normal

from vaeaudit.catalog.effort import MIB, Effort, effort_for
from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.inputs import Space
from vaeaudit.data.space import valid_range
from vaeaudit.data.spec import InputSpec
from vaeaudit.defences.chain import Defences
from vaeaudit.defences.hmc import moved_code
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.model import passes
from vaeaudit.model.adapter import Adapter, device_of
from vaeaudit.model.readings import BernoulliReading, GaussianReading
from vaeaudit.model.similarity import squared_error
from vaeaudit.model.views import CodeKind, QuantiserUse, View, conditional_members, quantised
from vaeaudit.runtime import hardware
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.user_code import users_code
from vaeaudit.runtime.winograd import Winograd

#: Activations of one batch that a CPU's cache can keep, and that fill a GPU.
_BATCH_BYTES = {"cpu": 24 * MIB, "cuda": 8192 * MIB}
#: Smaller batches spend more on reading the weights than they save in cache.
_EFFICIENT_BATCH = 16
_LARGEST_BATCH = 8192
#: Most input values in a batch. A model of large images may compute its activations again in the
#: backward pass, and then needs many times the memory that it is seen to keep.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**22}
#: With fewer weights than this, a pass is mostly overhead, to which casting would add.
_WORTH_CASTING = 1_000_000


@dataclass(frozen=True)
class Footprint:
    """Bytes that one input's gradient keeps. Unlike a timing, this is the same in every run."""

    encoder: int
    model: int
    weights: int
    #: Of each group's latents, top first.
    shapes: tuple[torch.Size, ...]


class Pipeline:
    """Runs a model, in batches and a precision that suit its size and the machine."""

    def __init__(
        self,
        adapter: Adapter,
        settings: ScoreSettings | None = None,
        device: torch.device | None = None,
    ) -> None:
        self._adapter, self._settings = adapter, settings or ScoreSettings()
        self.name, self.groups = type(adapter).__name__, adapter.groups
        self.device = device or device_of(adapter)
        self._conditional = conditional_members(adapter)
        self._smooth = False
        #: Those that every input meets, once `defend` was called.
        self.defences: Defences | None = None
        self._scale: Tensor | float = 1.0

    def defend(self, space: Space, examples: Tensor) -> None:
        """Put the defences of the settings and of the adapter in place."""
        settings, space = self._settings, space.to(self.device)
        if settings.defence or self._adapter.defend:
            some = examples[:4].to(self.device)
            self.defences = Defences.of(
                settings.defence, self._adapter.defend, space, some, settings.seed
            )
            self._scale = space.scale
        if (
            self.defences
            and self.defences.hmc_steps
            and (self.groups > 1 or self.code != "gaussian")
        ):
            raise InputError("--defence hmc needs one group of Gaussian latents. Choose another.")

    @contextmanager
    def undefended(self) -> Iterator[None]:
        before, self.defences = self.defences, None
        try:
            yield
        finally:
            self.defences = before

    def _filtered(self, x: Tensor) -> Tensor:
        return self.defences.filtered(x, self.defences.draws(x)) if self.defences else x

    def infer(
        self, x: Tensor, groups: int | None = None, y: Tensor | None = None
    ) -> passes.Inference:
        """Infer the top `groups` groups (default: all), without noise. `y` is the conditions."""
        view, defences = self.view(y, len(x)), self.defences
        if defences is None:
            return passes.infer(view, x, groups, points=self.code != "gaussian")
        draws = defences.draws(x)
        x = defences.filtered(x, draws)
        inference = passes.infer(view, x, groups, points=self.code != "gaussian")
        if defences.hmc_steps:
            q, log_joint = (
                inference.posteriors[0],
                partial(passes.log_joint, view, self._named_likelihood),
            )
            z = moved_code(
                log_joint, x, q.loc, q.scale, defences.hmc_steps, draws, straight=defences.straight
            )
            inference.posteriors[0] = Normal(z, q.scale)
        return inference

    def _named_likelihood(self, mean: Tensor, x: Tensor) -> Tensor:
        if self._settings.likelihood is None:
            raise InputError(
                "--defence hmc follows the decoder's likelihood, but decode() gives only a mean. "
                "Name it with --likelihood bernoulli or gaussian."
            )
        named = (
            GaussianReading(self._scale)
            if self._settings.likelihood == "gaussian"
            else self.unit_range
        )
        return named.log_prob(mean, x)

    @cached_property
    def unit_range(self) -> BernoulliReading:
        """The Bernoulli on the adapter's bounds, with 0 and 1 for those that are open."""
        low, high = (limit.to(self.device) for limit in self.spec.valid_range)
        return BernoulliReading(low.nan_to_num(neginf=0.0), high.nan_to_num(posinf=1.0))

    @property
    def default_distance(self) -> str:
        return self._adapter.distance if self.code == "gaussian" else "mean"

    def reconstruction_error(self, x: Tensor, y: Tensor, scale: Tensor | float) -> Tensor:
        """Return the squared error against the input as the model gets it."""
        return squared_error(self._filtered(x), self.infer(x, y=y).reconstruction(), scale)

    def view(self, y: Tensor | None, count: int) -> Adapter:
        """Return the model under `y`, or else under the blank conditions of `count` inputs."""
        if self.code == "gaussian" and not self._conditional:
            return self._adapter
        use: QuantiserUse = (
            "left out" if self._smooth or self.code != "quantised" else self._quantiser_use
        )
        return View(
            self._adapter, self.blank_conditions(count) if y is None else y, self._conditional, use
        )

    def blank_conditions(self, count: int) -> Tensor:
        columns = len(self._settings.condition)
        blank = torch.zeros(count, columns) if columns else torch.zeros(count, dtype=torch.int64)
        return blank.to(self.device)

    @cached_property
    def code(self) -> CodeKind:
        if type(self._adapter).bottom_up is not Adapter.bottom_up:
            return "gaussian"
        x = self.blank(2 if math.prod(self.spec.input_shape) < 2**14 else 1)
        view = View(self._adapter, self.blank_conditions(len(x)), self._conditional, "left out")
        with users_code(
            f"Adapter {self.name}: encode(), on a float32 batch of shape {tuple(x.shape)},"
        ):
            is_point = isinstance(view.encode(x), Tensor)
        if self._adapter.quantise and not is_point:
            raise AdapterError(
                f"Adapter {self.name} has quantise(), so encode() must return one tensor."
            )
        return "quantised" if self._adapter.quantise else "point" if is_point else "gaussian"

    @cached_property
    def _quantiser_use(self) -> QuantiserUse:
        """A quantiser's own slope also covers what it does around the rounding, as FSQ's tanh."""
        with self.smoothly(), torch.no_grad():
            h = self.infer(self.blank()).posteriors[0].loc
        with torch.enable_grad():
            h = (
                torch.randn(h.shape, generator=torch.Generator().manual_seed(0))
                .to(h)
                .requires_grad_()
            )
            z = quantised(self._adapter, h)[0]
            slope = torch.autograd.grad(z, h, h, allow_unused=True)[0] if z.requires_grad else None
        return "own slope" if slope is not None and slope.any() else "straight through"

    def tokens(self, inference: passes.Inference) -> Tensor | None:
        """Return a quantised model's tokens, shape (batch, tokens)."""
        return (
            quantised(self._adapter, inference.posteriors[0].loc)[1]
            if self._adapter.quantise
            else None
        )

    @contextmanager
    def smoothly(self) -> Iterator[None]:
        """Leave out the steps whose slope is known to be lent, to test the model's own."""
        before, self._smooth = self._smooth, True
        try:
            with self.undefended():
                yield
        finally:
            self._smooth = before

    def score_name(self, settings: ScoreSettings) -> str:
        """Return the anomaly score to use. Without a posterior there is no ELBO."""
        if self.code == "gaussian" or settings.score in ("reconstruction", "adapter"):
            return settings.score
        if "score" in settings.model_fields_set:
            raise InputError(
                f"The score {settings.score} needs a posterior, and this model's code is a point. "
                "Use --score reconstruction."
            )
        return "reconstruction"

    def costs(
        self,
        x: Tensor,
        y: Tensor,
        noise: Sequence[Tensor],
        skips: Sequence[int],
        log_prob_of_mean: Callable[[Tensor, Tensor], Tensor],
        batches: Batches,
        *,
        analytic: bool,
        bfloat16: bool,
    ) -> Tensor:
        """Return `passes.drawn_costs` of each input and each draw of `noise`, which holds
        (draws, *latents) for each group. The shape is (batch, draws, skips)."""
        x = self._filtered(x)
        features, draws = self.view(y, len(x)).bottom_up(x), len(noise[0])
        pairs = torch.arange(len(x) * draws, device=x.device)

        def of_pairs(some: slice) -> Tensor:
            rows, chosen = pairs[some] // draws, pairs[some] % draws
            given = x[rows], [f[rows] for f in features], [n[chosen] for n in noise]
            with hardware.in_bfloat16(x.device, bfloat16):
                return passes.drawn_costs(
                    self.view(y[rows], len(rows)),
                    *given,
                    skips,
                    log_prob_of_mean,
                    analytic=analytic,
                )

        return batches.map(of_pairs, len(pairs), cost=len(skips)).view(len(x), draws, len(skips))

    def own_score(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        score = self.view(y, len(x)).score(self._filtered(x))
        if not isinstance(score, Tensor) or score.shape != (len(x),):
            raise InputError(
                f"Adapter {self.name} has no score() that returns one value for each input. Add "
                "one, or choose another --score."
            )
        return score.float()

    @cached_property
    def spec(self) -> InputSpec:
        adapter, device = self._adapter, self.device
        own = getattr(adapter.prepare, "__func__", None) is not Adapter.prepare
        return InputSpec(
            self.name,
            tuple(adapter.input_shape),
            adapter.bounds,
            adapter.scale,
            adapter.feature_names,
            (lambda x: adapter.prepare(x.to(device, copy=True))) if own else None,
            self._sample,
            lambda x, y: (
                self.infer(x.to(device), y=y if y is None else y.to(device)).reconstruction().cpu()
            ),
            bool(self._conditional),
        )

    def _sample(self, count: int, generator: torch.Generator) -> Tensor | None:
        own = getattr(self._adapter.sample, "__func__", None) is not Adapter.sample
        if self._conditional or not (own or self.code == "gaussian"):
            return None
        return self._adapter.sample(count, generator)

    def blank(self, count: int = 1) -> Tensor:
        """Return valid inputs that hold nothing."""
        x = torch.full((count, *self.spec.input_shape), 0.5)
        return x.clamp(*valid_range(self.spec)).to(self.device)

    @property
    def is_opaque(self) -> bool:
        """Whether some of its operations run where they cannot be watched."""
        return any(isinstance(part, torch.jit.ScriptModule) for part in self._adapter.modules())

    @cached_property
    def winograd(self) -> Winograd:
        """Faster convolutions for an attacker's gradients. The judge gets torch's own."""
        return Winograd(self._adapter)

    @cached_property
    def footprint(self) -> Footprint:
        weights = [*self._adapter.parameters(), *self._adapter.buffers()]
        own = {weight.untyped_storage().data_ptr() for weight in weights}
        kept: dict[int, int] = {}

        def note(saved: Tensor) -> Tensor:
            storage = saved.untyped_storage()
            if storage.data_ptr() not in own:
                kept[storage.data_ptr()] = storage.nbytes()
            return saved.detach()

        x = self.blank()
        with (
            self.undefended(),
            users_code(f"Adapter {self.name}: a gradient of one input"),
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved),
        ):
            inference = self.infer(x.requires_grad_())
            encoder = sum(kept.values())
            inference.reconstruction()
        return Footprint(
            encoder=encoder + x.nbytes,
            model=sum(kept.values()) + 2 * x.nbytes,
            weights=sum(weight.numel() for weight in weights),
            shapes=tuple(posterior.loc.shape[1:] for posterior in inference.posteriors),
        )

    @property
    def latents(self) -> tuple[int, ...]:
        """How many each group has."""
        return tuple(shape.numel() for shape in self.footprint.shapes)

    @property
    def effort(self) -> Effort:
        return effort_for(self.footprint.model, self.footprint.weights)

    @property
    def may_use_bfloat16(self) -> bool:
        """Whether bfloat16 is allowed and would be faster. Each use checks that it does no harm."""
        wanted = self._settings.precision == "auto" and self.footprint.weights >= _WORTH_CASTING
        return wanted and hardware.has_native_bfloat16(self.device)

    @cached_property
    def encoder_batches(self) -> Batches:
        return self.batches(self.footprint.encoder)

    @cached_property
    def model_batches(self) -> Batches:
        return self.batches(0 if self._settings.batch_size else self.footprint.model)

    def batches(self, bytes_per_input: int, *, gradients: bool = True) -> Batches:
        if self._settings.batch_size:
            return Batches(self._settings.batch_size)
        cost = max(bytes_per_input, 1)
        wanted = max(_BATCH_BYTES.get(self.device.type, 24 * MIB) // cost, _EFFICIENT_BATCH)
        if not gradients:
            # Only a few layers' activations are alive at a time.
            cost = max(cost // 3, 1)
        # The backward pass and the allocator need about as much again as what is kept.
        room = (1536 if self.device.type == "cpu" else 16384) * MIB
        fitting = min(hardware.free_memory(self.device) // 4, room) // cost
        most = _BATCH_VALUES.get(self.device.type, 2**20) // math.prod(self.spec.input_shape)
        return Batches(max(1, min(wanted, fitting, most, _LARGEST_BATCH)))
