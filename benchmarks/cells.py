"""The models, inputs and attacks that the benchmarks run on."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

import vaeaudit
from vaeaudit.auditing.clean import set_scene
from vaeaudit.auditing.plan import cases_of, completed, effort_for
from vaeaudit.catalog.settings import Settings
from vaeaudit.cli.allocator import keep_freed_memory
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.data.draw import draw
from vaeaudit.model.setup import prepared
from vaeaudit.model.spec import input_spec
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.old_suite import ATTACKS

#: The search was tuned on the draws of seeds 0 to 2.
UNSEEN_SEED = 2028
MODELS = {
    "demo": (MODEL, {}),
    "nvae": (Path(__file__).parents[1] / "examples" / "fashion_small.pt", {}),
    "sd": ("stabilityai/sd-vae-ft-mse", {"size": 64}),
}
TASKS = {
    "supervised-l2": {"attack": "supervised"},
    "supervised-linf": {"attack": "supervised", "norm": "linf"},
    "unsupervised-l2": {"attack": "unsupervised"},
    "output-l2": {"attack": "output", "radius": 3},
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

    subject: object
    scene: object
    case: object

    def attack(self, steps=None):
        settings = self.scene.settings.model_copy(update={"steps": steps} if steps else {})
        return ATTACKS[self.case.attack](replace(self.scene, settings=settings), self.case)

    def hunt(self, *, half=True, steps=None):
        """Run our attack as an audit does, up to its checks."""
        hunt = MendedSearch(
            self.attack(steps), ResumableWork(self.subject.device), effort_for(self.subject), ""
        )
        hunt.run(may_use_half=half and self.subject.may_use_half)
        return hunt

    def gains(self, attack, rows, delta):
        """Score perturbations in the one way that all contestants share."""
        return attack.objective().values(attack.region(rows).adversarial(delta), rows).double()


@contextmanager
def cell(model, *, seed=UNSEEN_SEED, device="auto", **settings):
    keep_freed_memory()
    path, options = MODELS[model]
    adapter = vaeaudit.load_adapter(path, **options)
    chosen = Settings(seed=seed, anomaly=False, **settings)
    with prepared(adapter, chosen, device) as subject:
        chosen = completed(chosen, subject)
        counts = {"references": chosen.references, "targets": chosen.targets, "calibration": 0}
        drawn = draw(
            input_spec(adapter), photos(seed=seed) if model == "sd" else IMAGES, chosen, **counts
        )
        yield Cell(subject, set_scene(subject, drawn, chosen), cases_of(chosen, adapter.groups)[0])
