"""Checkpoints with the outputs that the official implementation gives for them."""

import argparse
from pathlib import Path

import torch

REFERENCE = Path(__file__).parent / "reference"
FASHION = Path(__file__).parents[2] / "examples" / "fashion_small.pt"


def assert_matches(actual, expected, name=""):
    assert actual.shape == expected.shape, name
    difference = (actual.detach() - expected).abs().max()
    assert difference <= 1e-4 * max(1, expected.abs().max()), name


def contents(path):
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(path, map_location="cpu", weights_only=True)
