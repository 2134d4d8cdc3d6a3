"""Rows of text as aligned columns."""

from collections.abc import Mapping, Sequence


def table(rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None) -> str:
    """Rows as aligned text. `colours` has a terminal's code for each value under STATE."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    state = rows[0].index("STATE") if colours else 0
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        if colours and row[state] in colours:
            cells[state] = f"\x1b[{colours[row[state]]}m{cells[state]}\x1b[0m"
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
