import numpy as np
import pytest

from vaeaudit.report.formatting import interval, number, percent
from vaeaudit.result.record import Estimate


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-0.0, "0"),
        (0.5, "0.500"),
        (9.996, "10.0"),
        (-41.52, "-41.5"),
        (12345.6, "12,346"),
        (999_999, "1.00e6"),
        (2.34e11, "2.34e11"),
        (4.2e-7, "4.20e-7"),
        (None, "n/a"),
        (float("nan"), "n/a"),
    ],
)
def test_numbers_are_short(value, text):
    assert number(value) == text


def test_a_number_keeps_three_digits_at_any_size():
    for value in 10 ** np.random.default_rng(0).uniform(-20, 20, 500):
        assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5e-3, abs=0)


def test_only_none_and_all_read_as_0_and_100_percent():
    shares = [0, 1e-5, 0.05, 0.5, 0.99999, 1]
    assert [percent(s) for s in shares] == ["0%", "0.1%", "5.0%", "50%", "99.9%", "100%"]


def test_an_interval_never_has_a_dash_beside_a_minus():
    assert interval(Estimate(mean=-2, low=-3, high=-1)) == "-3.00 to -1.00"
    assert interval(Estimate(mean=2, low=1, high=3)) == "1.00–3.00"
    assert interval(Estimate(mean=2, low=None, high=None)) == ""
