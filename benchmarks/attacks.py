"""Our attacks beside Auto-PGD, Foolbox's PGD and the authors' procedure, in twelve cells.

    python -m benchmarks.attacks [--quick] [--models demo nvae sd] [--out FOLDER]

Cells that the folder holds are kept, so a stopped run goes on. See docs/benchmarks.md.
"""

import argparse
import json
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.cells import MODELS, TASKS, cell
from benchmarks.contest import Ladder, contest
from benchmarks.standings import plot, table

LADDERS = {
    "demo": Ladder((5, 10, 15, 25), (10, 15, 25, 50, 100), (25,), restarts=6, authors=10),
    "nvae": Ladder((5, 10, 15), (5, 10, 15, 25, 50, 100), (10, 25), authors=1),
    "sd": Ladder((30, 60), (50, 100), (25,), authors=1, replay=False),
}
QUICK = Ladder((), (10, 100), (10,))
#: References and targets of `supervised`, and references of `unsupervised` and of `output`.
COUNTS = {"demo": (50, 10, 50, 50), "nvae": (8, 2, 16, 16), "sd": (2, 2, 8, 3)}
QUICK_COUNTS = (2, 2, 4, 4)


def measured(model, task, options):
    *pairs, unsupervised, output = QUICK_COUNTS if options.quick else COUNTS[model]
    rows = {"supervised": pairs, "unsupervised": (unsupervised, 1), "output": (output, 1)}
    references, targets = rows[TASKS[task]["attack"]]
    ladder = replace(QUICK, replay=LADDERS[model].replay) if options.quick else LADDERS[model]
    counts = {"references": references, "targets": targets}
    with cell(model, device=options.device, **counts, **TASKS[task]) as ready:
        return contest(ready, ladder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="few rows and settings, and no sd")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("vaeaudit-results/benchmark"))
    options = parser.parse_args()
    models = options.models or (["demo", "nvae"] if options.quick else list(MODELS))
    out = options.out / ("quick" if options.quick else "full")
    out.mkdir(parents=True, exist_ok=True)
    cells = {}
    for model, task in product(models, options.tasks):
        stored = out / f"{model}-{task}-{options.device}.json"
        print(f"{model}, {task}{': kept from before' * stored.exists()}", file=sys.stderr)
        if not stored.exists():
            stored.write_text(json.dumps(measured(model, task, options)))
        cells[model, task] = json.loads(stored.read_text())
    plot(cells, out / "strength.png")
    print(table(cells))


if __name__ == "__main__":
    main()
