"""What the example studies share: work that is done once, and its write-up in Markdown."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from train_beta_vae import FASHION_MNIST

import vaeaudit
from vaeaudit.result.record import Estimate, Summary


def parser_for(description: str, name: str, *, epochs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description.splitlines()[0],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=Path, default=Path("vaeaudit-results", name), help="folder for the results")
    add("--models", type=Path, default=Path("vaeaudit-results/models"), help="folder of models")
    add("--data", type=Path, default=FASHION_MNIST, help="folder of Fashion-MNIST's IDX files")
    add("--epochs", type=positive, default=epochs, help="of a model that has to be trained")
    add("--steps", type=positive, help="most steps of a search; None lets vaeaudit choose")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def carry_out(
    study: Callable[[argparse.Namespace], list[str]], options: argparse.Namespace
) -> None:
    """Run `study`, then print the sections that it returns and write them to results.md."""
    if not options.data.is_dir():
        sys.exit(f"{options.data} is missing. Install dataset-fashion-mnist, or give --data.")
    _claim(options)
    try:
        text = "\n\n".join(study(options)) + "\n"
    except vaeaudit.InputError as error:
        sys.exit(f"Error: {error}")
    (options.out / "results.md").write_text(text, encoding="utf-8")
    print(text)


def _claim(options: argparse.Namespace) -> None:
    # Finished work is found by its name alone, so it must stem from the same options.
    now = {name: str(value) for name, value in vars(options).items() if name != "out"}
    stored = options.out / "options.json"
    if not stored.exists():
        options.out.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps(now, indent=1))
    before = json.loads(stored.read_text())
    if changed := [f"--{name.replace('_', '-')}" for name in now if before.get(name) != now[name]]:
        sys.exit(f"{options.out} holds work with another {', '.join(changed)}. Change --out.")


def audited(folder: Path, adapter: vaeaudit.Adapter, data: Any, **settings: Any) -> vaeaudit.Result:
    """Return the result in `folder`, after running or finishing its audit if need be."""
    if not (folder / "report.json").exists():
        print(f"Auditing into {folder}", file=sys.stderr)
        vaeaudit.audit(adapter, data, out=folder, **settings)
    return vaeaudit.load_result(folder)


def summaries_of(result: vaeaudit.Result, attack: str) -> list[Summary]:
    return [summary for summary in result.record.summaries if summary.attack == attack]


def table(title: str, rows: Sequence[Mapping[str, object]]) -> str:
    lines: list[Iterable[object]] = [rows[0], ["---"] * len(rows[0]), *(r.values() for r in rows)]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def with_interval(estimate: Estimate, spec: str) -> str:
    if estimate.low is None or estimate.high is None:
        return f"{estimate.mean:{spec}}"
    return f"{estimate.mean:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"


def failed_checks(results: Mapping[str, vaeaudit.Result]) -> str:
    """Name every figure that is only a lower bound on the damage."""
    rows = [
        {
            "Audit": name,
            "Check": check.name,
            "Covers": f"{check.case.attack}, radius {check.case.radius:g}" if check.case else "all",
            "Finding": check.detail,
        }
        for name, result in results.items()
        for check in result.record.checks
        if check.status == "failed"
    ]
    if not rows:
        return "No check of any audit failed."
    return table("Failed checks: these figures may understate the damage", rows)
