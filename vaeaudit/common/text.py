"""Word counts, and keep users' text (file names, labels) as text wherever it is written."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which terminals and XML act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """Return `3 files` or `1 file`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spreadsheet_cell(text: str) -> str:
    """Return `text` so that a spreadsheet shows it and does not evaluate it."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
