"""The benchmark's table, and its plot of strength against time."""

from statistics import fmean, geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.contest import AUTO_PGD, DEFAULT, FLOAT32, FOOLBOX, OURS

#: A setting reaches the mark with this share of the best peer's gain.
MARK = 0.995


def strengths(task, entries):
    """Return the entries with their `strength`, which is 1 for the best peer setting."""
    # Ω differs by orders of magnitude between references, and a plain mean would hear only one.
    average = geometric_mean if task.startswith("unsupervised") else fmean
    gains = [average([max(gain, 1e-30) for gain in entry["gains"]]) for entry in entries]
    best = max(g for g, entry in zip(gains, entries, strict=True) if entry["name"] != OURS)
    return [entry | {"strength": g / best} for g, entry in zip(gains, entries, strict=True)]


def table(cells):
    lines = [
        "| Model | Attack | Strength | Fastest peer at the mark | Speed, default "
        "| Speed, to the mark | Of which Winograd | In the model | Floor |",
        "|---" * 9 + "|",
    ]
    speeds, notes = {"default": [], "to the mark": [], "default in float32": []}, []
    for (model, task), cell in cells.items():
        entries = strengths(task, cell["entries"])
        ours = {entry["setting"]: entry for entry in entries if entry["name"] == OURS}
        default = ours[DEFAULT]
        peer = _fastest_at_mark(entry for entry in entries if entry["name"] != OURS)
        quickest = _fastest_at_mark(ours.values())
        for name, entry in zip(
            speeds, (default, quickest or default, ours.get(FLOAT32, default)), strict=True
        ):
            speeds[name].append(peer["seconds"] / entry["seconds"])
        lines.append(
            f"| {model}{', bfloat16' * cell['bfloat16']} | {task} | {default['strength']:.1%} "
            f"| {peer['name']}, {peer['setting']} | {speeds['default'][-1]:.1f}× "
            + (f"| {speeds['to the mark'][-1]:.1f}× " if quickest else "| not reached ")
            + f"| {cell['winograd']:.1f}× "
            + (f"| {cell['in_model']:.0%} " if "in_model" in cell else "| ")
            + f"| {cell['floor'] / default['seconds']:.0%} |"
        )
        notes += _notes(model, task, cell, entries, default)
    means = ", ".join(f"{name} {geometric_mean(values):.2f}×" for name, values in speeds.items())
    return "\n".join([*lines, "", f"Geometric mean of speed: {means}.", *notes])


def plot(cells, path):
    models, tasks = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    figure = Figure((3.4 * len(tasks), 2.7 * len(models)), layout="constrained")
    grid = figure.subplots(len(models), len(tasks), squeeze=False)
    for (model, task), cell in cells.items():
        axes, entries = (
            grid[models.index(model), tasks.index(task)],
            strengths(task, cell["entries"]),
        )
        for name, marker in ((OURS, "o"), (AUTO_PGD, "s"), (FOOLBOX, "^")):
            own = [e for e in entries if e["name"] == name and e["setting"] != FLOAT32]
            points = sorted((e["seconds"], e["strength"]) for e in own)
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=name)
        axes.axhline(MARK, color="grey", linewidth=0.6)
        axes.axvline(cell["floor"], color="grey", linestyle=":", label="floor of our default")
        axes.set(title=f"{model}, {task}", xscale="log")
        axes.tick_params(which="minor", labelbottom=False)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
    figure.supxlabel("Seconds")
    figure.supylabel("Gain, as a share of the best peer's")
    grid[0, 0].legend(fontsize="small")
    figure.savefig(path, dpi=90)


def _fastest_at_mark(entries):
    reached = [entry for entry in entries if entry["strength"] >= MARK]
    return min(reached, key=lambda entry: entry["seconds"], default=None)


def _notes(model, task, cell, entries, default):
    peer = next(e for e in entries if (e["name"], e["setting"]) == (AUTO_PGD, "100 steps"))
    in_time = [e for e in entries if e["name"] == OURS and e["seconds"] <= peer["seconds"]]
    if (model, task) == ("sd", "unsupervised-l2") and in_time:
        ours = max(in_time, key=lambda entry: entry["seconds"])
        ratios = [a / b for a, b in zip(ours["gains"], peer["gains"], strict=True)]
        yield (
            f"sd, unsupervised-l2, {ours['setting']}: {geometric_mean(ratios):.2f}× the Ω of "
            f"100-step Auto-PGD in {ours['seconds'] / peer['seconds']:.0%} of its time. "
            f"By reference: {', '.join(f'{ratio:.2f}' for ratio in ratios)}."
        )
    if (model, task) == ("demo", "supervised-l2"):
        yield (
            f"demo, supervised-l2: {default['strength'] / peer['strength']:.2%} of 100-step "
            f"Auto-PGD's gain in {default['seconds'] / peer['seconds']:.1%} of its time."
        )
    if authors := cell.get("authors"):
        norms = authors["norms"]
        yield (
            f"{model}: at the norms that the authors' procedure reached ({min(norms):.1f} to "
            f"{max(norms):.1f}), ours has {authors['strength']:.1%} of its gain and is "
            f"{authors['speed']:.0f}× as fast, one pair at a time."
        )
