"""Inputs from the model's own prior, for an audit without data."""

import math

import numpy as np
import torch
from torch import Tensor

from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.inputs import Inputs, Space
from vaeaudit.data.source import chunks
from vaeaudit.data.space import feature_space, image_space
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.tables.columns import positions
from vaeaudit.data.units.features import Moments
from vaeaudit.errors import AdapterError, InputError

NAME = "samples from the model's prior"

# Each role has its own random stream, so that no count changes another role's inputs.
_ROLES = ("reference", "target", "calibration", "scale")
_SAMPLES_FOR_SCALE = 1000


def generated_space(spec: InputSpec, settings: ScoreSettings) -> tuple[Space, list[str]]:
    """Return the space of generated inputs, and notes on it."""
    if spec.is_image:
        return image_space(spec), []
    samples = _samples(spec, _SAMPLES_FOR_SCALE, settings.seed, _ROLES.index("scale"))
    features = spec.features or positions(spec.input_shape[0])
    return feature_space(spec, settings, features, Moments.of([samples]))


def generate(spec: InputSpec, count: int, seed: int, role: int, space: Space) -> Inputs:
    """Return `count` samples for role 0 (references), 1 (targets) or 2 (calibration)."""
    names = [f"generated {_ROLES[role]} {index}" for index in range(count)]
    values = _samples(spec, count, seed, role).clamp(space.low, space.high)
    return Inputs(values, names, [None] * count)


def _samples(spec: InputSpec, count: int, seed: int, role: int) -> Tensor:
    if spec.conditional or spec.sample is None:
        labelled = "labelled inputs" if spec.conditional else "some"
        raise InputError(
            f"Adapter {spec.name} cannot generate inputs. Give {labelled} with --data."
        )
    state = np.random.SeedSequence([seed, role]).generate_state(1)
    generator = torch.Generator().manual_seed(int(state[0]))
    values = torch.empty(count, *spec.input_shape)
    who = f"Adapter {spec.name}"
    # Small batches, since a decoder's activations are hundreds of times larger than its output.
    for run in chunks(count, math.prod(spec.input_shape), limit=2**17):
        with torch.no_grad():
            batch = spec.sample(run.stop - run.start, generator)
        if batch is None:
            raise InputError(f"{who} cannot generate inputs. Give some with --data.")
        if batch.shape != values[run].shape:
            raise AdapterError(
                f"{who} generated a batch of shape {tuple(batch.shape)}, not "
                f"{tuple(values[run].shape)}. Mend its decode() or sample(), or give --data."
            )
        values[run] = batch
    if not values.isfinite().all():
        raise InputError(f"{who} generates NaN or infinite values. Give real inputs with --data.")
    return values
