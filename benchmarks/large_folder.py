"""Time and peak memory of picking 60 inputs from a small and a large folder of images.

python -m benchmarks.large_folder [--sizes 1000 100000]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

LABELS = 10
SIDE = 32
REFERENCES, TARGETS = 50, 10
# getrusage counts bytes on macOS and kibibytes elsewhere.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def fill(folder: Path, count: int) -> None:
    """Write `count` different images, in a subfolder for each label."""
    generator = np.random.default_rng(0)
    for label in range(LABELS):
        (folder / str(label)).mkdir()
    for index in range(count):
        pixels = generator.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / str(index % LABELS) / f"{index:07}.png")


def pick(folder: Path) -> tuple[float, float, float]:
    """Return the seconds that the draw takes, and the peak MiB before and after it."""
    from vaeaudit.catalog.settings import Settings
    from vaeaudit.data.draw import draw
    from vaeaudit.model.adapter import Adapter
    from vaeaudit.model.pipeline import Pipeline

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 2**20

    adapter = Adapter()
    adapter.input_shape = (3, SIDE, SIDE)
    before, start = peak(), time.perf_counter()
    draw(
        Pipeline(adapter).spec,
        folder,
        Settings(),
        references=REFERENCES,
        targets=TARGETS,
        calibration=0,
    )
    return time.perf_counter() - start, before, peak()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    print("| Images | Seconds | Peak memory, MiB | Of which the draw, MiB |\n|---|---|---|---|")
    for count in parser.parse_args().sizes:
        # A new process for each size, since a process's peak never falls.
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, spawn) as process:
            fill(Path(name), count)
            seconds, before, after = process.submit(pick, Path(name)).result()
        print(f"| {count:,} | {seconds:.2f} | {after:.0f} | {after - before:.0f} |")


if __name__ == "__main__":
    main()
