"""The datasets that a checkpoint can name, and how an image is prepared for each."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

#: Height and width of CelebA's aligned photographs, and the square of them that models see.
CELEBA_SIZE = (218, 178)
CELEBA_FACE = (..., slice(40, 188), slice(15, 163))


@dataclass(frozen=True)
class Dataset:
    channels: int
    #: Side of the image that users give and that scores refer to.
    side: int
    #: Zero pixels that the network wants on each side of it.
    padding: int = 0
    crops_faces: bool = False

    @property
    def padded_side(self) -> int:
        return self.side + 2 * self.padding

    def prepare(self, image: Tensor, bits: int) -> Tensor:
        """Return one image in [0, 1], (channels, any, any), as the model's training saw it."""
        if self.crops_faces and image.shape[1:] == CELEBA_SIZE:
            image = image[CELEBA_FACE]
        if image.shape[1:] != (self.side, self.side):
            image = _centre_square(image, self.side)
        if bits < 8:
            image = (_bytes(image) >> (8 - bits)) / (2**bits - 1)
        return image

    def describe(self, bits: int) -> list[str]:
        """Return a sentence for each step that is particular to this dataset."""
        notes = []
        if self.padding:
            notes.append(
                f"Images are padded to {self.padded_side}×{self.padded_side} inside the model; "
                f"budgets and scores cover {self.side}×{self.side}. Grey pixels are not binarised."
            )
        if self.crops_faces:
            notes.append("Photographs of 178×218 get CelebA's 148×148 face crop before resizing.")
        if bits < 8:
            notes.append(
                f"Clean images are reduced to {bits} bits, as in training. Adversarial ones are "
                "not rounded to those levels."
            )
        return notes


DATASETS = {
    "mnist": Dataset(1, 28, padding=2),
    "omniglot": Dataset(1, 28, padding=2),
    "cifar10": Dataset(3, 32),
    "celeba_64": Dataset(3, 64, crops_faces=True),
    "celeba_256": Dataset(3, 256),
    "imagenet_32": Dataset(3, 32),
    "imagenet_64": Dataset(3, 64),
    "ffhq": Dataset(3, 256),
    "lsun_bedroom_128": Dataset(3, 128),
    "lsun_bedroom_256": Dataset(3, 256),
    "lsun_church_64": Dataset(3, 64),
    "lsun_church_128": Dataset(3, 128),
}


def _bytes(image: Tensor) -> Tensor:
    return (image * 255).round().clamp(0, 255).to(torch.uint8)


def _centre_square(image: Tensor, side: int) -> Tensor:
    from PIL import Image

    height, width = image.shape[1:]
    shorter = min(height, width)
    # Cropping comes first for a long strip, whose enlarged whole could fill the memory. The box
    # is the one that a centre crop of the resized image would cover.
    box = []
    for length in (width, height):
        resized = side * length // shorter
        start = round((resized - side) / 2)
        box.append((start * length / resized, (start + side) * length / resized))
    (left, right), (top, bottom) = box
    # Training resized 8-bit images with Pillow, whose rounding the likelihood can tell.
    planes = [
        Image.fromarray(plane).resize(
            (side, side), Image.Resampling.BILINEAR, box=(left, top, right, bottom)
        )
        for plane in _bytes(image).cpu().numpy()
    ]
    return torch.from_numpy(np.array(planes)).to(image.device) / 255
