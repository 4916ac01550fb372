"""Write new weights as a drop-in model, and prove that it is the one that was trained."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from vaeaudit.adapters.writing import Copy
from vaeaudit.catalog.settings import Settings
from vaeaudit.data.inputs import Inputs
from vaeaudit.errors import InputError
from vaeaudit.hardening.weights import encoder_weights, holding
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.setup import set_up
from vaeaudit.runtime.randomness import generator_for

#: A trial changes each weight by about this share, which is far above the rounding allowed next.
_TRIAL_CHANGE, _ROUNDING = 0.05, 1e-3
#: Input values on which two models are compared.
_COMPARED = 2**14


@dataclass
class Delivery:
    copy: Copy
    pipeline: Pipeline
    settings: Settings
    some: Inputs
    #: The encoder's own weights, and for each the places in `copy` where it is stored.
    weights: list[nn.Parameter]
    places: list[list[Tensor]]

    @classmethod
    def of(
        cls, copy: Copy, adapter: Adapter, pipeline: Pipeline, settings: Settings, some: Inputs
    ) -> Delivery:
        weights = encoder_weights(adapter, pipeline, some)
        if not weights:
            raise InputError(
                f"The encoder of {pipeline.name} has no parameters that the decoder does not use "
                "too, so there is nothing to train. Give it some of its own, as nn.Parameter."
            )
        places = copy.places(adapter, list(weights))
        if not places:
            raise InputError(
                f"Adapter {pipeline.name} changes the encoder's weights as it loads them, so new "
                "ones cannot be written back. Load them as they are stored."
            )
        return cls(copy, pipeline, settings, some, [weights[n] for n in places], [*places.values()])

    @property
    def stored_as(self) -> list[torch.dtype]:
        return [places[0].dtype for places in self.places]

    def try_out(self, folder: Path) -> None:
        """Refuse before any long work if changed weights would not make a drop-in model."""
        changed = []
        for weight, kind in zip(self.weights, self.stored_as, strict=True):
            noise = torch.randn(weight.shape, generator=generator_for("trial")).to(weight)
            changed.append((weight.data * (1 + _TRIAL_CHANGE * noise)).to(kind).float())
        x, y = self._inputs()
        inference = self.pipeline.infer(x, 1, y)
        decoded = inference.reconstruction()
        with holding(self.weights, changed):
            if not _agree(inference.reconstruction(), decoded):
                raise InputError(
                    f"The decoder of {self.pipeline.name} changes with the encoder's weights, so "
                    "stored codes would lose their meaning. Give it a copy of those that it shares."
                )
        self.write(changed, folder)
        self.proved(changed, folder)

    def fill(self, values: list[Tensor]) -> None:
        for places, value in zip(self.places, values, strict=True):
            for place in places:
                place.detach().copy_(value.reshape(place.shape))

    def write(self, values: list[Tensor], folder: Path) -> None:
        self.fill(values)
        self.copy.write(folder)

    def proved(self, values: list[Tensor], folder: Path) -> list[str]:
        """Return the files in `folder` that load as the model with `values`.

        Bare tensors may lack settings that the adapter needs. The original's format must do.
        """
        with holding(self.weights, values):
            expected = self._outputs(self.pipeline)
        names = []
        for name in self.copy.names:
            try:
                loaded = self.copy.loaded(folder, name)
                with set_up(loaded, self.settings, str(self.pipeline.device)) as pipeline:
                    if not all(map(_agree, self._outputs(pipeline), expected, strict=True)):
                        raise InputError("It gives other outputs than the model that was written.")
                names.append(name)
            except InputError as error:
                if name == self.copy.names[-1]:
                    raise InputError(
                        f"A copy of the model with other weights does not load as it should. "
                        f"{error} Let the adapter read all that it needs from --model, and draw "
                        "no noise."
                    ) from error
        return names

    def _inputs(self) -> tuple[Tensor, Tensor]:
        count, device = max(2, _COMPARED // self.some.values[0].numel()), self.pipeline.device
        return self.some.values[:count].to(device), self.some.y[:count].to(device)

    def _outputs(self, pipeline: Pipeline) -> list[Tensor]:
        x, y = self._inputs()
        # Rounding may tip a token.
        with pipeline.smoothly():
            inference = pipeline.infer(x, y=y)
            return [*vars(inference.code()).values(), inference.reconstruction()]


def _agree(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool((one - other).norm() <= _ROUNDING * other.norm())
