"""Which operations between an attack's input and its gain may hide a slope."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vaeaudit.search.hidden.bridges import Bridges, Site
from vaeaudit.search.task import Task


@dataclass(frozen=True)
class Suspects:
    """The operations between an attack's input and its gain that may hide a slope."""

    #: None unless they change the gradient.
    bridges: Bridges | None
    #: Cuts that have a bridge, flat stretches, and cuts that have none.
    cuts: list[Site]
    flats: list[Site]
    gaps: list[str]

    @property
    def matter(self) -> bool:
        """Whether any of them changes the gradient, or might."""
        return bool(self.bridges or self.gaps)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(map(str, [*self.cuts, *self.flats, *self.gaps])))


def suspects_of(task: Task, rows: Tensor) -> Suspects:
    """Watch one pass over clean and noisy inputs. A hairline flat gets its bridge for good."""
    region = task.region(rows)
    x = torch.cat([region.x, region.inputs(task.noise(rows, "survey"))])
    rows, exact, bridges = rows.repeat(2), task.objective(), Bridges()
    gaps = ["a TorchScript module, which cannot be watched"] * task.pipeline.is_opaque
    try:
        with task.pipeline.undefended(), torch.enable_grad(), bridges:
            exact.gain(x.clone().requires_grad_(), rows)
        bridges.narrow.clear()
        matters = False
        if bridges.cuts or bridges.flats:
            with task.pipeline.undefended():
                plain, lent = (
                    o.slopes(x, rows)[1] for o in (exact, replace(exact, bridges=bridges))
                )
            matters = bool((lent - plain).norm() > 1e-3 * plain.norm())
    except RuntimeError:
        # A model may do with a detached value what torch allows for no other.
        gaps += map(str, sorted({*bridges.cuts, *bridges.flats}))
        matters = False
    gaps += map(str, sorted(bridges.gaps))
    if not matters:
        return Suspects(None, sorted(bridges.cuts), [], gaps)
    if not (bridges.cuts or any(bridges.flats.values())):
        # Such as clamp(1e-6, 1): it hides only the first step, and so needs no more than a bridge.
        task.bridges = bridges
        return Suspects(None, [], [], gaps)
    return Suspects(bridges, sorted(bridges.cuts), sorted(bridges.flats), gaps)
