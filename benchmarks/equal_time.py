"""Unsupervised Ω on Stable Diffusion's VAE, in the time that 100-step Auto-PGD takes.

python -m benchmarks.equal_time [REFERENCES]
"""

import sys
from functools import partial

import torch

from benchmarks import peers
from benchmarks.cells import cell
from benchmarks.timing import timed

#: With eq. 4 and the weaker starts, this many steps are just under 100 gradients a reference.
STEPS = 72


def main(references=8):
    with cell("sd", attack="unsupervised", references=references, targets=1) as ready:
        attack = ready.attack()
        rows = torch.arange(0, len(attack.reference), attack.starts, device=ready.subject.device)
        peers.auto_pgd(attack, rows, steps=1, batch=references)
        hunt, our_seconds = timed(partial(ready.hunt, steps=STEPS))
        ours = ready.gains(attack, hunt.counted, hunt.found.delta[hunt.counted])
        delta, seconds = timed(partial(peers.auto_pgd, attack, rows, steps=100, batch=references))
        ratios = ours / ready.gains(attack, rows, delta)
    print("Our Ω over Auto-PGD's:", ", ".join(f"{ratio:.2f}" for ratio in ratios))
    print(
        f"Geometric mean {ratios.log().mean().exp():.2f}, in {our_seconds / seconds:.0%} the time"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
