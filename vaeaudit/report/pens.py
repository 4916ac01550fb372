"""How each line of a chart is drawn: the same in every chart."""

from typing import NamedTuple

from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.result.record import Record


class Pen(NamedTuple):
    #: Its character and colour in the terminal, and its class in page.css.
    mark: str
    colour: str
    css: str
    #: The page writes the line's label beside it.
    named: bool = False


GUIDE = Pen(".", "default", "dashed")
_NOISE = Pen(".", "default", "dashed noise", named=True)
_NOISE_ON_ANOMALIES = Pen(":", "default", "dotted noise", named=True)
#: By the role of an input, or the name of a scored set.
INPUTS = {
    "reference": Pen("r", "cyan", "reference"),
    "target": Pen("t", "yellow", "target"),
    "normal": Pen("o", "green", "green"),
    "calibration": Pen("c", "blue", "blue"),
    **dict.fromkeys(("anomalous", "test"), Pen("x", "red", "red")),
}
_COLOURS = ("red", "magenta", "blue", "green", "cyan", "yellow")


def dashed(pen: Pen) -> Pen:
    """Return the pen for the reconstruction of what `pen` draws."""
    return pen._replace(css=f"{pen.css} broken-line")


def pen_of(record: Record, name: str) -> Pen:
    """Give an attack the next colour, and its first letter or else the last that is free."""
    if (attack := record.attack(name)).is_control:
        return _NOISE_ON_ANOMALIES if attack.on_anomalies else _NOISE
    # Attacks that did not run count too, so that each looks the same in every report.
    known = (a for a in (ATTACKS | record.attacks | {name: attack}).values() if not a.is_control)
    marks = {role: INPUTS[role].mark for role in ("reference", "target")}
    names = [each.name for each in sorted(known, key=lambda each: each.order)]
    for each in names:
        marks[each] = next((c for c in each[:1] + each[::-1] if c not in marks.values()), "+")
    colour = _COLOURS[names.index(name) % len(_COLOURS)]
    return Pen(marks[name], colour, colour)
