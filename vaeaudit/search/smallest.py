"""Search for the smallest change that reaches a goal, in place of the most gain in a budget.

The ascent stays the same. After each gradient the ball is resized to where the goal is expected,
and the gain becomes the reciprocal of that radius.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.search.threat import Region


def resized(
    goal: Tensor | float, cap: float, region: Region, delta: Tensor, gain: Tensor, gradient: Tensor
) -> tuple[Region, Tensor, Tensor, Tensor]:
    """Return the four anew, by a Newton step on gain = c · radius^power."""
    size, gain = region.size(delta), gain.clamp_min(1e-30)
    power = ((gradient * delta).sum(dim=1) / gain).nan_to_num(1).clamp(*tuning.POWERS)
    change = (goal / gain).log() / power
    # The further it has to guess, the less an estimate is believed.
    # A gain that has levelled off past the goal says little of how far back the goal lies.
    believed = change.maximum((goal / gain).log() / max(tuning.POWERS))
    nearness = (-believed - tuning.DOUBT * believed.abs()).exp() / size.clamp_min(1e-30)
    at_rest = size == 0
    wanted = size * change.clamp(-tuning.LONGEST_RESIZE, tuning.LONGEST_RESIZE).exp()
    radius = torch.where(at_rest, region.radii[:, 0], wanted).clamp_max(cap)[:, None]
    region = replace(region, radius=radius)
    delta = region.project(delta * radius / size.clamp_min(1e-30)[:, None])
    nearness = nearness.where(~at_rest, 0)
    scale = (nearness / (gain * power)).where(~at_rest & (nearness > 0), 1)
    return region, delta, nearness, gradient * scale[:, None]


def at_the_edge(
    progress: Callable[[Tensor, Tensor], Tensor], region: Region, rows: Tensor, delta: Tensor
) -> tuple[Tensor, Tensor]:
    """Scale each δ until the judge only just finds the goal reached, and say where it is.

    `progress` is 1 at the goal, and `region` is at the cap, where a δ that falls short ends.
    """
    size = region.size(delta)
    most = region.radii[:, 0] / size.clamp_min(1e-30)
    factor, short = torch.ones_like(size), torch.zeros_like(size)
    enough = torch.full_like(size, torch.inf)
    # The logarithms of the last factor and of its progress.
    last = size.new_full((2, len(size)), torch.nan)
    live = torch.arange(len(rows), device=rows.device)
    for attempt in range(tuning.EDGE_ATTEMPTS):
        t = factor[live]
        reached = progress(region[live].adversarial(delta[live] * t[:, None]), rows[live]).float()
        now = torch.stack([t, reached.nan_to_num(0).clamp_min(1e-6)]).log()
        run, rise = now - last[:, live]
        last[:, live] = now
        power = (rise / run).nan_to_num(tuning.EDGE_POWER).clamp(*tuning.POWERS)
        beyond = reached > 1 + tuning.EDGE_ROUNDING
        enough[live], short[live] = t.where(beyond, enough[live]), short[live].where(beyond, t)
        low, high = short[live], enough[live]
        # Each miss aims a little further, so that a staircase is passed too.
        margin = tuning.EDGE_MARGIN * torch.where(high.isfinite(), 1, 2.5**attempt)
        past = now[1] / power
        guess = t * (margin - past.clamp(-1, 1)).exp()
        inside = (low < guess) & (guess < high) & (attempt < 6 or high.isinf())
        factor[live] = guess.where(inside, (low + high) / 2).minimum(most[live])
        near = beyond & (past < 2 * tuning.EDGE_MARGIN) & (attempt > 0)
        near |= low > (1 - 2 * tuning.EDGE_MARGIN) * high
        live = live[~near & (low < most[live]) & (size[live] > 0)]
        if not len(live):
            break
    found = enough.isfinite()
    return region.project(delta * enough.where(found, most)[:, None]), found
