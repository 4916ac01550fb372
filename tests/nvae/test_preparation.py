"""Images are prepared as each dataset's were for training."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.nvae.pairs import FASHION, REFERENCE
from vaeaudit.adapters.nvae import NVAE
from vaeaudit.adapters.nvae.datasets import DATASETS


def photograph(width, height):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def tensor(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1) / 255


def test_an_aligned_celeba_photograph_is_cropped_to_the_face_and_resized():
    image = photograph(178, 218)
    expected = image.crop((15, 40, 163, 188)).resize((64, 64), Image.Resampling.BILINEAR)
    assert torch.equal(DATASETS["celeba_64"].prepare(tensor(image), 8), tensor(expected))


@pytest.mark.parametrize(
    ("size", "resized", "box"),
    [
        ((256, 341), (64, 85), (0, 10, 64, 74)),
        ((383, 256), (95, 64), (16, 0, 80, 64)),
        ((178, 218), (64, 78), (0, 7, 64, 71)),
        ((20, 20), (64, 64), (0, 0, 64, 64)),
    ],
)
def test_other_images_are_resized_by_the_shorter_side_and_centre_cropped(size, resized, box):
    image = photograph(*size)
    expected = tensor(image.resize(resized, Image.Resampling.BILINEAR).crop(box))
    difference = (DATASETS["lsun_church_64"].prepare(tensor(image), 8) - expected).abs()
    # Pillow keeps a box in single precision, which can turn a tie in its rounding.
    assert difference.max() < 1.5 / 255 and difference.count_nonzero() < 0.01 * expected.numel()


def test_bit_reduction_matches_and_leaves_reduced_images_alone():
    adapter = NVAE(str(REFERENCE / "e_5bit.pt"))
    expected = load_file(REFERENCE / "e_5bit.expected.safetensors")
    for pixels, reduced in zip(expected["x_uint8"], expected["x"], strict=True):
        torch.testing.assert_close(adapter.prepare(pixels / 255), reduced)
        torch.testing.assert_close(adapter.prepare(reduced), reduced)


def test_grey_pixels_stay_as_given():
    image = torch.rand(1, 28, 28, generator=torch.Generator().manual_seed(0))
    assert torch.equal(NVAE(str(FASHION)).prepare(image), image)
