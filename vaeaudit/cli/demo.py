"""`vaeaudit demo`: audit the bundled model."""

from pathlib import Path

from vaeaudit.cli import options
from vaeaudit.cli.auditing import run_audit
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.run import Out

_FOLDER = Path(__file__).parents[1] / "demo"
MODEL, IMAGES = _FOLDER / "model.safetensors", _FOLDER / "images.npz"


def demo(out: Out = None, device: options.Device = None) -> Exit:
    """Audit a bundled VAE on Fashion-MNIST, offline."""
    given = {"model": _short(MODEL), "data": _short(IMAGES), "out": out, "device": device or "auto"}
    return run_audit(given, "vaeaudit demo")


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
