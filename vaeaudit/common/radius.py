"""A budget as people type it."""

from fractions import Fraction


def radius_text(radius: float) -> str:
    """Write `0.25`, `8/255` or `1/3` if that is exactly `radius`, and else four digits."""
    if float(decimal := f"{radius + 0.0:.6g}") == radius:
        return decimal
    if (levels := round(255 * radius, 2)) / 255 == radius:
        return f"{levels:g}/255"
    if float(fraction := Fraction(radius).limit_denominator(1024)) == radius:
        return str(fraction)
    return f"{radius:.4g}"
