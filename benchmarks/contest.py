"""One cell of the benchmark: every contestant on the same rows, objective, budget and scoring."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from benchmarks import peers
from benchmarks.model_cost import floor_seconds, recorded_passes, replayed_seconds, winograd_speed
from benchmarks.timing import timed
from vaeaudit.search.task import Task

OURS, AUTO_PGD, FOOLBOX = "vaeaudit", "Auto-PGD", "Foolbox PGD"
DEFAULT, FLOAT32 = "default", "default, float32"
BATCH_SIZES = (8, 32, 128, 512)


@dataclass(frozen=True)
class Ladder:
    """The step counts at which each contestant runs."""

    ours: tuple[int, ...]
    auto_pgd: tuple[int, ...]
    foolbox: tuple[int, ...]
    #: Runs of the longest Auto-PGD of which each reference keeps its best, for `unsupervised`.
    restarts: int = 1
    #: Pairs for the authors' procedure.
    authors: int = 0
    #: Run our passes again through the bare model, to find its share of the time.
    replay: bool = True


def contest(cell, ladder):
    """Return the cell's entries: for each contestant and setting, seconds and every row's gain."""
    attack = cell.task()
    rows = torch.arange(0, len(attack.reference), attack.starts, device=cell.pipeline.device)
    entries = []

    def enter(name, setting, gains, seconds):
        entries.append(
            {"name": name, "setting": setting, "seconds": seconds, "gains": gains.tolist()}
        )

    def enter_ours(setting, **options):
        search, seconds = timed(partial(cell.search, **options))
        gains = cell.gains(search.task, search.counted, search.found.delta[search.counted])
        enter(OURS, setting, gains, seconds)
        return search

    def run_peer(peer, steps, seed=0):
        delta, seconds = timed(partial(peer, attack, rows, steps=steps, batch=batch, seed=seed))
        return cell.gains(attack, rows, delta), seconds

    # Nobody is timed while libraries load or kernels are chosen.
    batch = _best_batch(attack, rows)
    for peer in (peers.auto_pgd, peers.foolbox_pgd):
        peer(attack, rows[:1], steps=1, batch=1)
    cell.search(steps=1)

    for steps in ladder.ours:
        enter_ours(f"at most {steps} steps", steps=steps)
    with recorded_passes(cell.adapter) as passes:
        half = enter_ours(DEFAULT).task.bfloat16
    decodes = cell.case.attack == "output"
    outcome = {"bfloat16": half, "floor": floor_seconds(cell, passes, decodes, half)}
    outcome["winograd"] = winograd_speed(cell, batch, decodes)
    if ladder.replay:
        # The replay finds the model's kernels ready for each batch size, so ours must too.
        outcome["in_model"] = replayed_seconds(cell, passes, decodes) / timed(cell.search)[1]
    if half:
        enter_ours(FLOAT32, half=False)
    for steps in ladder.foolbox:
        enter(FOOLBOX, f"{steps} steps", *run_peer(peers.foolbox_pgd, steps))
    for steps in ladder.auto_pgd:
        best, seconds = run_peer(peers.auto_pgd, steps)
        enter(AUTO_PGD, f"{steps} steps", best, seconds)
    if cell.case.attack == "unsupervised" and ladder.restarts > 1:
        for seed in range(1, ladder.restarts):
            gains, more = run_peer(peers.auto_pgd, steps, seed)
            best, seconds = best.maximum(gains), seconds + more
        enter(AUTO_PGD, f"best of {ladder.restarts} × {steps} steps", best, seconds)
    if ladder.authors and (cell.case.attack, cell.case.norm) == ("supervised", "l2"):
        spread = torch.linspace(0, len(rows) - 1, ladder.authors).long()
        outcome["authors"] = _against_authors(cell, attack, rows[spread])
    return outcome | {"entries": entries}


def _against_authors(cell, attack, rows):
    """Run the authors' procedure, which has no budget, and ours at each norm that it reached."""
    delta, their_seconds = timed(partial(peers.authors, attack, rows))
    theirs = attack.objective().values(attack.region(rows).inputs(delta), rows)
    norms, ours, our_seconds = delta.norm(dim=1).tolist(), [], 0.0
    for row, norm in zip(rows.split(1), norms, strict=True):
        alike = Task(cell.context, cell.case.model_copy(update={"radius": norm}))
        found, seconds = timed(partial(alike.find, row))
        ours.append(float(cell.gains(alike, row, found.delta)))
        our_seconds += seconds
    return {
        "norms": norms,
        "strength": sum(ours) / float(theirs.sum()),
        "speed": their_seconds / our_seconds,
    }


def _best_batch(attack, rows):
    def seconds_a_row(size):
        some = rows[:size]
        objective = replace(attack.objective(), batches=replace(attack.batches, size=size))
        gradient = partial(objective.slopes, attack.region(some).x, some)
        return min(timed(gradient)[1] for _ in range(3)) / size

    sizes = {min(size, len(rows)) for size in BATCH_SIZES}
    return sizes.pop() if len(sizes) == 1 else min(sizes, key=seconds_a_row)
