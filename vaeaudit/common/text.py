"""Keep users' text (file names, labels, model names) as text wherever it is written."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which terminals and XML act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def spreadsheet_cell(text: str) -> str:
    """Return `text` so that a spreadsheet shows it and does not evaluate it."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
