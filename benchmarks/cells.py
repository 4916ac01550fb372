"""The models, inputs and attacks that the benchmarks run on."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import vaeaudit
from vaeaudit.catalog.settings import Settings
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.cli.process import keep_freed_memory
from vaeaudit.data.draw import draw
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.setup import set_up
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.context import SearchContext
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.plan import cases_of, completed
from vaeaudit.search.task import Task

#: The search was tuned on the draws of seeds 0 to 2.
UNSEEN_SEED = 2028
MODELS = {
    "demo": (MODEL, {}),
    "nvae": (Path(__file__).parents[1] / "examples" / "fashion_small.pt", {}),
    "sd": ("stabilityai/sd-vae-ft-mse", {"size": 64}),
}
TASKS = {
    "supervised-l2": {"attack": "supervised"},
    "supervised-linf4": {"attack": "supervised", "norm": "linf", "radius": "4/255"},
    "supervised-linf16": {"attack": "supervised", "norm": "linf", "radius": "16/255"},
    "unsupervised-l2": {"attack": "unsupervised"},
    "output-l2": {"attack": "output", "radius": 3},
    "output-linf8": {"attack": "output", "norm": "linf", "radius": "8/255"},
}


def photos(count=64, seed=0):
    """Return 64-pixel crops of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    random, whole = np.random.default_rng(seed), load_sample_images().images
    crops = []
    for number in range(count):
        image, side = whole[number % 2], random.integers(128, 320)
        top, left = (random.integers(length - side) for length in image.shape[:2])
        crop = Image.fromarray(image[top : top + side, left : left + side])
        crops.append(np.asarray(crop.resize((64, 64), Image.Resampling.LANCZOS)))
    return np.stack(crops)


@dataclass
class Cell:
    """One attack on one model, with everything before the search done."""

    adapter: object
    context: object
    case: object

    @property
    def pipeline(self):
        return self.context.clean.pipeline

    def task(self, steps=None):
        settings = self.context.settings.model_copy(update={"steps": steps} if steps else {})
        return Task(replace(self.context, settings=settings), self.case)

    def search(self, *, half=True, steps=None):
        """Run our attack as an audit does, up to its mending."""
        with patch.object(
            type(self.pipeline), "may_use_bfloat16", half and self.pipeline.may_use_bfloat16
        ):
            return MendedSearch(self.task(steps), ResumableWork(self.pipeline.device))

    def gains(self, task, rows, delta):
        """Score perturbations in the one way that all contestants share."""
        return task.objective().values(task.region(rows).adversarial(delta), rows).double()


@contextmanager
def cell(model, *, seed=UNSEEN_SEED, device="auto", **settings):
    """`model` is a name in MODELS, or an adapter that takes the demo's images."""
    keep_freed_memory()
    adapter = model
    if isinstance(model, str):
        path, options = MODELS[model]
        adapter = vaeaudit.load_adapter(path, **options)
    chosen = Settings(seed=seed, anomaly=False, **settings)
    with set_up(adapter, chosen, device) as pipeline:
        chosen = completed(chosen, pipeline)
        counts = {"references": chosen.references, "targets": chosen.targets, "calibration": 0}
        drawn = draw(
            pipeline.spec, photos(seed=seed) if model == "sd" else IMAGES, chosen, **counts
        )
        pipeline.defend(drawn.space, drawn.references.values)
        roles = [drawn.references, drawn.targets]
        context = SearchContext(CleanPass.of(pipeline, drawn.space, roles, chosen.k_a), chosen)
        yield Cell(adapter, context, cases_of(chosen, pipeline.groups)[0])
