"""Checkpoints with the outputs that the official implementation gives for them."""

from pathlib import Path

import torch

REFERENCE = Path(__file__).parent / "reference"
FASHION = Path(__file__).parents[2] / "examples" / "fashion_small.pt"


def assert_matches(actual, expected, name=""):
    assert actual.shape == expected.shape, name
    difference = (actual.detach() - expected).abs().max()
    assert difference <= 1e-4 * max(1, expected.abs().max()), name


def contents(path):
    # These are the tests' own files, and torch's restricted reader refuses the older format.
    return torch.load(path, map_location="cpu", weights_only=False)
