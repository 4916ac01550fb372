from dataclasses import replace

import numpy as np

import vaeaudit
from vaeaudit.catalog.settings import Settings
from vaeaudit.data.dataset import open_dataset
from vaeaudit.data.draw import draw
from vaeaudit.model.pipeline import Pipeline


def model(*shape, **members):
    """An adapter with only what the readers look at."""
    return type("Model", (vaeaudit.Adapter,), {"input_shape": shape, **members})()


def spec(adapter):
    def reconstruct(x, conditions):
        return adapter.decode(adapter.encode(x).mean).mean

    conditional = bool(adapter.conditional)
    return replace(Pipeline(adapter).spec, reconstruct=reconstruct, conditional=conditional)


def chosen(condition=(), **settings):
    return Settings(**settings).model_copy(update={"condition": condition})


def opened(adapter, data, space=None, **settings):
    return open_dataset(spec(adapter), data, chosen(**settings), space=space)


def everything(dataset):
    return dataset.take(range(len(dataset)))


def values(adapter, data, **settings):
    return everything(opened(adapter, data, **settings)).values.numpy()


def drawn(adapter, data, references, targets=0, calibration=0, anomalies=None, **settings):
    counts = {"references": references, "targets": targets, "calibration": calibration}
    return draw(spec(adapter), data, chosen(**settings), anomalies=anomalies, **counts)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def unit(images):
    """What uint8 images (count, height, width[, channels]) must become."""
    images = images[..., None] if images.ndim == 3 else images
    return images.transpose(0, 3, 1, 2).astype(np.float32) / 255
