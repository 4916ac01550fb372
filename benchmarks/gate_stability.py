"""How often the default gate passes the demo model against itself, with other search seeds.

python -m benchmarks.gate_stability [--tries 20] [--references 50] [--targets 10]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import vaeaudit

DEMO = Path(vaeaudit.__file__).with_name("demo")
#: The share of tries that must pass.
WANTED = 19 / 20


def program(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "vaeaudit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--references", type=int, default=50)
    parser.add_argument("--targets", type=int, default=10)
    options = parser.parse_args()
    # No default rule on these attacks reads the anomaly score, the dearest part of the audit.
    run = ("run", "--model", DEMO / "model.safetensors", "--no-anomaly")
    passes, seconds = 0, []
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch, "baseline")
        counts = ("--references", options.references, "--targets", options.targets)
        first = program(*run, "--data", DEMO / "images.npz", *counts, "--out", baseline)
        if first.returncode:
            sys.exit(f"The baseline's audit failed:\n{first.stdout}{first.stderr}")
        for seed in range(1, options.tries + 1):
            out = Path(scratch, str(seed))
            audited = program(*run, "--baseline", baseline, "--search-seed", seed, "--out", out)
            started = time.perf_counter()
            gated = program("gate", out, "--baseline", baseline)
            seconds.append(time.perf_counter() - started)
            passes += gated.returncode == 0
            print(f"search seed {seed}: exit {gated.returncode}", flush=True)
            if gated.returncode:
                print(gated.stdout, gated.stderr, audited.stderr, sep="")
    print(f"{passes} of {options.tries} passed; the slowest gate took {max(seconds):.2f} s")
    return 0 if passes >= WANTED * options.tries else 1


if __name__ == "__main__":
    sys.exit(main())
