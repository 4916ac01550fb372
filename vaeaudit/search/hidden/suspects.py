"""Which operations between an attack's input and its gain may hide a slope."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vaeaudit.search.hidden.bridges import Bridges
from vaeaudit.search.hidden.flips import Flips, Shut, shut_steps
from vaeaudit.search.hidden.sites import Site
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
    #: The steps that noise does not move, what watches them, and those that no push moved either.
    shut: list[Shut]
    watch: Bridges
    unmoved: list[Site]
    #: Some such step is not the quantiser that the model declares.
    undeclared: bool

    @property
    def matter(self) -> bool:
        """Whether any of them changes the gradient, or might."""
        return bool(self.bridges or self.gaps or self.undeclared)

    @property
    def names(self) -> list[str]:
        moved = [shut.site for shut in self.shut if shut.site not in self.unmoved]
        return list(dict.fromkeys(map(str, [*moved, *self.cuts, *self.flats, *self.gaps])))


def suspects_of(task: Task, rows: Tensor) -> Suspects:
    """Watch one pass over clean and noisy inputs. A hairline flat gets its bridge for good."""
    region = task.region(rows)
    x = torch.cat([region.x, region.inputs(task.noise(rows, "survey"))])
    rows, exact, bridges = rows.repeat(2), task.objective(), Bridges()
    gaps = ["a TorchScript module, which cannot be watched"] * task.pipeline.is_opaque
    shut: list[Shut] = []
    unmoved: list[Site] = []
    undeclared = False
    try:
        with task.pipeline.undefended(), torch.enable_grad(), bridges:
            exact.gain(x.clone().requires_grad_(), rows)
        bridges.narrow.clear()
        if shut := shut_steps(bridges.take_steps()):
            unmoved = Flips(task, bridges, shut, rows[:1]).unmoved()
            undeclared = True
            if task.pipeline.code == "quantised":
                with task.pipeline.smoothly(), torch.enable_grad(), Bridges() as unquantised:
                    exact.gain(x.clone().requires_grad_(), rows)
                undeclared = bool(shut_steps(unquantised.take_steps()))
        matters = False
        if bridges.cuts or bridges.flats:
            with task.pipeline.undefended():
                plain, lent = (
                    o.slopes(x, rows)[1] for o in (exact, replace(exact, bridges=bridges))
                )
            matters = bool((lent - plain).norm() > 1e-3 * plain.norm())
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        # A model may do with a detached value what torch allows for no other.
        gaps += map(str, sorted({*bridges.cuts, *bridges.flats}))
        matters, shut, unmoved = False, [], sorted({step.site for step in shut})
    steps = shut, bridges, unmoved, undeclared
    gaps += map(str, sorted(bridges.gaps))
    if not matters:
        return Suspects(None, sorted(bridges.cuts), [], gaps, *steps)
    if not (bridges.cuts or any(bridges.flats.values())):
        # Such as clamp(1e-6, 1): it hides only the first step, and so needs no more than a bridge.
        task.bridges = bridges
        return Suspects(None, [], [], gaps, *steps)
    return Suspects(bridges, sorted(bridges.cuts), sorted(bridges.flats), gaps, *steps)
