"""The bundled model and its images."""

from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "demo"
MODEL, IMAGES = _FOLDER / "model.safetensors", _FOLDER / "images.npz"
