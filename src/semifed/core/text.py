"""Users' text, made fit for a terminal."""

from collections.abc import Sequence
from itertools import starmap

from rich.cells import cell_len


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def aligned(rows: Sequence[Sequence[str]], names: int = 1) -> str:
    """A table with its first `names` columns to the left, and the rest to the right."""
    rows = [[printable(text) for text in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return text + gap if column < names else gap + text

    return "\n".join("  ".join(starmap(padded, enumerate(row))).rstrip() for row in rows)
