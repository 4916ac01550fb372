"""A budget as people type it."""

from fractions import Fraction


def radius_text(radius: float) -> str:
    """Write `0.25`, `8/255` or `1/3` if that is exactly `radius`, and else four digits."""
    if float(decimal := f"{radius + 0.0:.6g}") == radius:
        return decimal
    fraction = Fraction(radius).limit_denominator(1024)
    # 5/255 is 1/51 too, but 85/255 was typed as 1/3.
    if (levels := round(255 * radius, 2)) / 255 == radius and fraction.denominator > 3:
        return f"{levels:g}/255"
    return str(fraction) if float(fraction) == radius else f"{radius:.4g}"
