"""Whole audits of the demo model through the command line, start-up included.

    python -m benchmarks.whole_audit [demo] [probes] [shared] [speed] [scale] [kills] [scoring]

demo     the demo, against the same with 128 plain draws for every anomaly score
probes   the share of default audits that the hidden-slope probes take
shared   one short audit alone against two at once, by how long idle threads spin
speed    500 supervised pairs, against the authors' procedure (extrapolated from 10 pairs)
scale    time and memory of 5,000 pairs, against 500
kills    a run killed at ten random moments, and one in two processes, against an undisturbed one
scoring  anomaly scores, against a plain batched float32 loop on the same noise
"""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import vaeaudit
from benchmarks import peers
from benchmarks.cells import MODELS, UNSEEN_SEED, cell
from benchmarks.timing import timed, timed_program
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.data.inputs import Inputs
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.runtime.randomness import generator_for
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search import mending

RUN = ["run", "--model", MODEL, "--data", IMAGES, "--seed", UNSEEN_SEED]
SUPERVISED = [*RUN, "--attack", "supervised"]


def demo(scratch):
    seconds = [
        timed_program("run", "--model", MODEL, "--data", IMAGES, "--out", scratch / name, *flags)[0]
        for name, flags in (("screened", ()), ("plain", ("--no-screening",)))
    ]
    ours, plain = (vaeaudit.load_result(scratch / name) for name in ("screened", "plain"))
    pairs = zip(ours.record.summaries, plain.record.summaries, strict=True)
    gap = max(abs(one.auroc.mean - other.auroc.mean) for one, other in pairs)
    alarms = (ours.samples["detected"] != plain.samples["detected"]).sum()
    print(
        f"Demo: {seconds[0]:.1f} s against {seconds[1]:.1f} s; AUROC within {gap:.4f}, "
        f"{alarms} other alarms"
    )


def probes(_):
    def clocked(function):
        def call(*arguments):
            outcome, seconds = timed(lambda: function(*arguments))
            spent.append(seconds)
            return outcome

        return call

    search = mending.MendedSearch
    for name in ("demo", "nvae"):
        spent, model = [], vaeaudit.load_adapter(MODELS[name][0])
        with (
            mock.patch.object(mending, "suspects_of", clocked(mending.suspects_of)),
            mock.patch.object(search, "probe_hidden_slopes", clocked(search.probe_hidden_slopes)),
        ):
            whole = timed(partial(vaeaudit.audit, model, IMAGES))[1]
        print(f"{name}: the probes add {sum(spent) / (whole - sum(spent)):.1%} to {whole:.1f} s")


def shared(scratch):
    def at_once(count):
        folders = [tempfile.mkdtemp(dir=scratch) for _ in range(count)]
        run = [*SUPERVISED, "--references", 20, "--no-anomaly", "--out"]
        with ThreadPoolExecutor() as pool:
            return max(pool.map(lambda folder: timed_program(*run, folder)[0], folders))

    for name, environment in {
        "default": {},
        "no spinning": {"OMP_WAIT_POLICY": "PASSIVE"},
        "libgomp's default": {"GOMP_SPINCOUNT": "300000"},
    }.items():
        with mock.patch.dict(os.environ, environment):
            one, two = at_once(1), at_once(2)
        print(f"{name}: {one:.1f} s alone, {two:.1f} s for two at once, {two / one:.2f}×")


def speed(scratch):
    ours, memory = timed_program(*SUPERVISED, "--out", scratch / "speed")
    with cell("demo", attack="supervised") as ready:
        rows = torch.arange(0, 500, 51, device=ready.pipeline.device)
        theirs = 50 * timed(lambda: peers.authors(ready.task(), rows))[1]
    print(f"500 pairs: {ours:.1f} s, {memory:.2f} GB; 1/{theirs / ours:.0f} of {theirs:.0f} s")


def scale(scratch):
    small, large = (
        timed_program(*SUPERVISED, "--references", count, "--out", scratch / str(count))
        for count in (50, 500)
    )
    print(
        f"5,000 pairs: {large[0] / small[0]:.1f}× the time, {large[1] / small[1]:.2f}× the memory"
    )


def kills(scratch):
    run = [*RUN, "--references", 30, "--anomaly-samples", 32, "--out"]
    seconds = timed_program(*run, scratch / "calm")[0]
    # A run that is out of time at once shows how long it takes to reach the first piece.
    brief = [sys.executable, "-m", "vaeaudit", *map(str, run), scratch / "brief", "--time-limit"]
    start_up = timed(lambda: subprocess.run([*brief, "0.001"], capture_output=True))[1]
    command, chance = ["-m", "vaeaudit", *map(str, run)], random.Random(0)
    for killed in range(10):
        moment = chance.uniform(0.7, 1) * start_up + chance.uniform(0, 0.1) * (seconds - start_up)
        try:
            ended = subprocess.run(
                [sys.executable, *command, scratch / "killed"], timeout=moment, capture_output=True
            )
            sys.exit(f"The run ended after only {killed} kills: {ended.stderr.decode()}")
        except subprocess.TimeoutExpired:
            continue
    timed_program(*run, scratch / "killed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    subprocess.run([*torchrun, *command, scratch / "two"], check=True, capture_output=True)
    calm = vaeaudit.load_result(scratch / "calm")
    for name in ("killed", "two"):
        other = vaeaudit.load_result(scratch / name)
        keys = ["attack", "reference", "target", "start"]
        scores = ["omega", "target_skl", "msssim_recon", "anomaly_score"]
        gap = (other.summary[scores] / calm.summary[scores] - 1).abs().max(axis=None)
        same = other.samples[keys].equals(calm.samples[keys])
        print(f"{name}: {'the same' if same else 'OTHER'} rows, mean scores within {gap:.4%}")


def scoring(_):
    with cell("demo", attack="noise", references=128, targets=1) as ready:
        adapter, clean, settings = ready.adapter, ready.context.clean, ready.context.settings
        x, net, seed, work = (
            clean.inputs,
            adapter.net,
            settings.seed,
            ResumableWork(ready.pipeline.device),
        )
        scorer = AnomalyScore.chosen(
            ready.pipeline, settings, clean.space.scale, Inputs.of(x), work
        )
        noise = torch.randn(128, 128, generator=generator_for(seed, "latents", 0)).to(x.device)

        def plain():
            posterior = adapter.encode(x)
            total = 0
            for draw in noise:
                hidden = (posterior.loc + posterior.scale * draw)[:, :, None, None]
                for layer in net.decoder["p_x_layers"]:
                    stock = isinstance(layer, torch.nn.ConvTranspose2d)
                    hidden = (
                        torch.nn.ConvTranspose2d.forward(layer, hidden) if stock else layer(hidden)
                    )
                cost = torch.nn.functional.binary_cross_entropy_with_logits(
                    hidden, x, reduction="none"
                )
                total += cost.sum(dim=(1, 2, 3))
            divergence = torch.distributions.kl_divergence(posterior, adapter.prior())
            return total / len(noise) + divergence.sum(dim=1)

        turns = [(timed(plain), timed(lambda: scorer(x))) for _ in range(3)]
    (theirs, slow), (ours, fast) = (
        min(side, key=lambda run: run[1]) for side in zip(*turns, strict=True)
    )
    precision = "bfloat16" if scorer.bfloat16 else "float32"
    gap = (ours / theirs - 1).abs().max()
    print(f"Scoring in {precision}: {slow / fast:.2f}× as fast, scores within {gap:.4%}")


PARTS = {part.__name__: part for part in (demo, probes, shared, speed, scale, kills, scoring)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(folder))
