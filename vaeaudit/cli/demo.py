"""`vaeaudit demo`: audit the bundled model."""

from pathlib import Path
from typing import Annotated

from vaeaudit.cli.auditing import run_audit
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import RunOptions

_FOLDER = Path(__file__).parents[1] / "demo"
MODEL, IMAGES = _FOLDER / "model.safetensors", _FOLDER / "images.npz"


def demo(options: Annotated[RunOptions, "out", "device"]) -> Exit:
    """Audit a bundled VAE on Fashion-MNIST, offline."""
    bundled = {"model": _short(MODEL), "data": _short(IMAGES)}
    return run_audit(options.model_copy(update=bundled), "vaeaudit demo")


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
