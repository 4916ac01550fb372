import re

import numpy as np
import pytest

from vaeaudit.report.document import Chart, Line
from vaeaudit.report.pens import Pen
from vaeaudit.report.render.axes import Axis
from vaeaudit.report.render.svg import drawing
from vaeaudit.report.render.text_charts import HEIGHT, line_chart


def chart(*ys, **options):
    lines = [
        Line(
            mark, Pen(mark, "red", "red"), np.arange(len(y), dtype=float), np.array(y, dtype=float)
        )
        for y, mark in zip(ys, "su", strict=False)
    ]
    return Chart("title", "x", "y", lines, **options)


def plotted(drawn):
    return [line.split("|")[1] for line in drawn.plain.splitlines() if "|" in line]


@pytest.mark.parametrize("log", [False, True])
def test_every_axis_has_a_few_ticks_inside_it(log):
    generator = np.random.default_rng(0)
    for _ in range(500):
        low = 10 ** generator.uniform(-6, 12)
        high = low * (1 + 10 ** generator.uniform(-4, 6))
        ticks = Axis.over([np.array([low, high])], log=log).ticks()
        assert 2 <= len(ticks) <= 9
        assert low * (1 - 1e-4) - 1e-6 * high * (not log) <= ticks.min()
        assert ticks.max() <= high * (1 + 1e-4)


def test_lines_are_told_apart_without_colour():
    rows = plotted(line_chart(chart([0, 1], [1, 0]), 38))
    assert len(rows) == HEIGHT
    assert (rows[0][0], rows[0][-1], rows[-1][0], rows[-1][-1]) == ("u", "s", "s", "u")


def test_a_line_that_lies_on_another_is_not_hidden():
    drawn = line_chart(chart([0, 1], [0, 1]), 38)
    assert set("".join(plotted(drawn))) == {" ", "*"}
    assert "* overlap" in drawn.plain


@pytest.mark.parametrize("log", [False, True])
def test_a_point_lies_on_the_tick_of_its_value(log):
    drawn = drawing(chart([10, 100, 100], log_y=log))
    heights = [float(y) for y in re.findall(r" ([\d.]+)", drawn.traces[0].line)]
    assert heights[1] == {text: y for y, text in drawn.y_ticks}["100"] < heights[0]


@pytest.mark.parametrize("values", [[5], [0, 0], [np.nan, np.nan], [1, np.inf, 2], [-1, 0, 1]])
def test_degenerate_lines_are_drawn_without_fault(values):
    degenerate = chart(values, log_y=True)
    assert "nan" not in repr(drawing(degenerate))
    assert max(map(len, line_chart(degenerate, 38).plain.splitlines())) <= 38
