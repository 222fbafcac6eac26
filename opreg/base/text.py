"""Makes users' names safe to show, and lines them up."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a parser would act on, such as escapes and line breaks."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    """Return rows as lines with aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells)]
    return [(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths))).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "2 nodes"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
