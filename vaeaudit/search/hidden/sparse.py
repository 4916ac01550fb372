"""Starts that spend the whole budget on a few values, to cross thresholds that noise cannot."""

import torch
from torch import Tensor

from vaeaudit.search.objective import Objective
from vaeaudit.search.threat import Region

#: Values in a group, and whether each moves towards (1) or away from (−1) the wider side of its
#: range. They are tried in this order, as far as the queries allow.
_SWEEPS = ((4, 1), (16, 1), (64, 1), (1, 1), (1, -1), (4, -1), (16, -1))
STARTS = 2


def sparse_starts(
    objective: Objective, region: Region, row: Tensor, queries: int, generator: torch.Generator
) -> Tensor | None:
    """Return the best δ of each of the `STARTS` best sweeps over the one input in `region`.

    None means that the input has too many values for a sweep of so few `queries`.
    """
    free = (region.low < region.high)[0].nonzero()[:, 0]
    toss = torch.randint(2, region.low.shape, generator=generator).to(region.low) * 2 - 1
    room = (region.high + region.low).nan_to_num(0)
    wider = torch.where(room == 0, toss, room.sign())[0]
    found = []
    for size, side in _SWEEPS:
        groups = -(len(free) // -size)
        if groups > queries or size > len(free):
            continue
        queries -= groups
        order = torch.randperm(len(free), generator=generator).to(free.device)
        directions = wider.new_zeros(groups, len(wider))
        directions[order % groups, free] = side * wider[free]
        around = region[torch.zeros_like(free[:groups])]
        deltas = around.furthest(directions)
        gains = objective.values(around.inputs(deltas), row.expand(groups)).nan_to_num(0)
        found.append((float(gains.max()), deltas[gains.argmax()]))
    best = [delta for _, delta in sorted(found, key=lambda pair: -pair[0])]
    return torch.stack((best * STARTS)[:STARTS]) if best else None
