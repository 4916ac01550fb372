"""Every attack and metric, gathered from the files that declare them."""

import pkgutil
from importlib import import_module
from operator import attrgetter
from typing import Any

from vaeaudit.catalog.attack import Attack
from vaeaudit.catalog.metric import Metric


def _declared(folder: str) -> list[Any]:
    package = import_module(f"vaeaudit.{folder}")
    names = (f"{package.__name__}.{file.name}" for file in pkgutil.iter_modules(package.__path__))
    found = [entry for name in names for entry in getattr(import_module(name), folder.upper())]
    return sorted(found, key=attrgetter("order"))


ATTACKS: dict[str, Attack] = {attack.name: attack for attack in _declared("attacks")}
_METRICS: list[Metric] = _declared("metrics")
#: Of attacked inputs: the columns of samples.csv, and the figures of a whole case.
METRICS = {metric.name: metric for metric in _METRICS if metric.of != "clean"}
#: Of inputs that nobody attacked.
CLEAN_METRICS = {metric.name: metric for metric in _METRICS if metric.of == "clean"}
