"""`vaeaudit run`: audit a model. `vaeaudit demo` is a run on the bundled one."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vaeaudit.catalog.settings import Settings
from vaeaudit.cli.commands.gate import deliver
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import RESULTS, RunOptions
from vaeaudit.common.text import printable
from vaeaudit.errors import InputError
from vaeaudit.gate.baselines import require_alike
from vaeaudit.gate.judge import judge, require_real_inputs
from vaeaudit.gate.policy import Policy
from vaeaudit.gate.stored import store_verdict
from vaeaudit.gate.verdict import Verdict
from vaeaudit.result import Result
from vaeaudit.result.comparable import require_current
from vaeaudit.result.export import MARKDOWN, PAGE
from vaeaudit.result.folder import REPORT_PAGE
from vaeaudit.result.record import SEARCH_VERSION

if TYPE_CHECKING:
    from vaeaudit.model.adapter import Adapter


def run(options: RunOptions) -> Exit:
    """Attack a model, print the report and write the result folder."""
    return _audit(options)


def demo(options: Annotated[RunOptions, "out", "device", "verbose"]) -> Exit:
    """Audit a bundled VAE on Fashion-MNIST, offline."""
    bundled = {"model": _short(MODEL), "data": _short(IMAGES)}
    return _audit(options.model_copy(update=bundled), "vaeaudit demo")


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _audit(chosen: RunOptions, command: str | None = None) -> Exit:
    if chosen.model is None:
        raise InputError("Say which model to audit with --model, or try `vaeaudit demo`.")
    policy, baselines = chosen.open_gate()
    require_alike(baselines)
    baseline = baselines[0] if baselines else None
    if chosen.junit and not (policy or baseline):
        raise InputError("--junit writes a gate's verdict. Add --policy or --baseline.")
    if policy:
        generated = baseline.record.data.generated if baseline else not chosen.data
        require_real_inputs(generated=generated)
    if chosen.out:
        require_apart(chosen.out, chosen.model)

    # Importing torch takes seconds.
    began = time.monotonic()
    from vaeaudit.adapters.identity import describe_model
    from vaeaudit.auditing.run import Job
    from vaeaudit.cli.progress import shown_progress
    from vaeaudit.runtime.ranks import torchrun_ranks

    with torchrun_ranks() as ranks, shown_progress() as progress:
        job = Job(
            chosen.given(Settings),
            chosen.data,
            chosen.anomalies,
            baseline,
            chosen.out,
            RESULTS,
            chosen.time_limit,
            progress if ranks.rank == 0 else None,
            ranks,
            command or chosen.command(),
            began,
        )
        adapter = load_like(chosen, baseline)
        if baseline and baseline.record.search_version != SEARCH_VERSION:
            require_current(baseline.record, describe_model(adapter))
        result, folder = job.run(adapter)
    if result is None or folder is None:
        return Exit.DONE
    if job.resumed:
        print("This run reused the saved work of an earlier attempt.", file=sys.stderr)
    code = present(result, folder, chosen, policy, baselines)
    job.finish()
    return code


def load_like(chosen: RunOptions, stored: Result | None) -> Adapter:
    try:
        return chosen.load(stored.record.model if stored else None)
    except InputError as error:
        if stored and not chosen.adapter and ":" in (used := stored.record.model.adapter):
            # A stored result never chooses the code that runs.
            raise InputError(f"{error} The baseline was made with --adapter {used}.") from error
        raise


def require_apart(out: Path, model: str) -> None:
    # A model may be a folder, or read the files beside it, and is told by their hash.
    home = model if os.path.isdir(model) else Path(model).parent  # noqa: PTH112 (never raises)
    if os.path.exists(model) and os.path.realpath(home) == os.path.realpath(out):  # noqa: PTH110
        raise InputError(
            f"{out} is the model's folder, which is never overwritten or added to. Choose another "
            "--out."
        )


def present(
    result: Result,
    folder: Path,
    chosen: RunOptions,
    policy: Policy | None = None,
    baselines: Sequence[Result] = (),
) -> Exit:
    """Write the page, print the report and deliver the verdict, if one was asked for."""
    try:
        return _presented(result, folder, chosen, policy, baselines)
    finally:
        print(printable(f"The result is in {folder}"), file=sys.stderr)


def _presented(
    result: Result,
    folder: Path,
    chosen: RunOptions,
    policy: Policy | None,
    baselines: Sequence[Result],
) -> Exit:
    from vaeaudit.report.html import render_page
    from vaeaudit.report.markdown import result_markdown
    from vaeaudit.report.terminal import print_report

    def write_page(verdict: Verdict | None) -> None:
        if verdict:
            store_verdict(verdict, result.record, folder)
        PAGE.write(folder / REPORT_PAGE, render_page(result, verdict))

    try:
        verdict = judge(result, policy, baselines) if policy or baselines else None
    except InputError as refusal:
        write_page(Verdict((), (str(refusal),)))
        raise
    write_page(verdict)
    print_report(result, gated=verdict is not None, verbose=chosen.verbose, folder=folder)
    if verdict:
        return deliver(verdict, result, baselines, chosen)
    if chosen.markdown:
        MARKDOWN.write(chosen.markdown, result_markdown(result))
    return Exit.DONE if result.record.conclusive else Exit.INCONCLUSIVE
