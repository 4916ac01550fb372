"""A model and the inputs that its checks try it on."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from vaeaudit.data.inputs import Inputs
from vaeaudit.model.clean import CleanPass


class NotChecked(Exception):
    """A fault cannot be looked for. The message says what is lacking."""


@dataclass(frozen=True)
class Trial:
    clean: CleanPass
    #: Further normal inputs, which have not been through the model.
    others: Inputs
    #: The inputs are data or the model's own samples, and not noise.
    real: bool = True
    #: How many values were not finite later in an audit, by what they were of.
    not_finite: dict[str, int] = field(default_factory=dict)

    @property
    def few(self) -> Tensor:
        """Inputs for the checks that run the model several times, or keep its graph."""
        return self.clean.inputs[:4]

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """Return each part of the code and the reconstruction, for `few` or the last of them."""
        # Rounding at the edge of a token is no fault of the model.
        with self.clean.pipeline.smoothly():
            inference = self.clean.pipeline.infer(x, y=self.clean.y[: len(self.few)][-len(x) :])
            return vars(inference.code()) | {"reconstruction": inference.reconstruction()}


@dataclass(frozen=True)
class ModelCheck:
    #: In a result, and in `adapter check`, which says what holds for a sound adapter.
    name: str
    title: str
    #: Returns the fault and its remedy, or None.
    test: Callable[[Trial], str | None]
    #: What a result says of a pass. None for a check that only `adapter check` runs.
    passed: str | None = None


def member_behind(output: str) -> str:
    return "decode()" if output == "reconstruction" else "encode()"
