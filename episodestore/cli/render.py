"""Lines and tables for people: coloured and fitted on a terminal, plain and uncut when piped.

Everything printed here goes through `plain`, so stored text is never taken as an escape.
"""

import functools
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click

from episodestore.cli.output import plain

_STYLES = {
    "bold": functools.partial(click.style, bold=True),
    "dim": functools.partial(click.style, dim=True),
    "name": functools.partial(click.style, fg="cyan"),
    "chart": functools.partial(click.style, fg="blue"),
    "good": functools.partial(click.style, fg="green"),
    "warning": functools.partial(click.style, fg="yellow"),
    "error": functools.partial(click.style, fg="red", bold=True),
}
_PIPED_WIDTH = 100
#: A table's column is not shortened to fewer characters than this.
_NARROWEST = 12
#: The spaces between two of a table's columns.
GAP = 2


class Styled(NamedTuple):
    """Text with no style, or one of bold, dim, name, chart, good, warning and error."""

    text: str
    style: str = ""


Cell = str | Styled


def styled(cell: Cell) -> Styled:
    return Styled(cell) if isinstance(cell, str) else cell


def on_terminal() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    """Return how many columns charts may use."""
    return shutil.get_terminal_size().columns if on_terminal() else _PIPED_WIDTH


def text_width(text: str) -> int:
    """Return how many columns text takes. A Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Slow to load, and seldom needed.

    return cell_len(text)


def glyphs(unicode: str, ascii: str) -> str:
    """Return the first if the output can encode it, and else the second."""
    encoding = sys.stdout.encoding or ""
    return unicode if encoding.lower().startswith("utf") else ascii


def line(*cells: Cell) -> None:
    click.echo("".join(map(_painted, cells)))


def heading(text: str) -> None:
    line()
    line(Styled(text, "bold"))


def more(count: int, how: str) -> None:
    """Say that a list goes on, if it does, and how to see the rest."""
    if count:
        line(Styled(f"  and {count:,} more; {how}", "dim"))


def table(header: Sequence[str] | None, rows: Iterable[Sequence[Cell]], align: str = "", indent: int = 0) -> None:
    """Print columns. `align` has for each ">", "<", or "=", which is "<" but is never shortened to fit a terminal.

    A row with fewer cells than the others is a line of its own, which widens no column.
    """
    if header:
        rows = [[Styled(name, "dim") for name in header], *rows]
    cells = [[Styled(plain(text), style) for text, style in map(styled, row)] for row in rows]
    if not cells:
        return
    count = max(map(len, cells))
    align = align.ljust(count, "<")
    full_rows = (row for row in cells if len(row) == count)
    widths = [max(text_width(cell.text) for cell in column) for column in zip(*full_rows)]
    if on_terminal():
        widths = _fitted(widths, align, room=width() - indent - GAP * (count - 1))
    lines = []
    for row in cells:
        row_widths = widths if len(row) == count else [text_width(cell.text) for cell in row]
        text = (" " * GAP).join(map(_padded, row, row_widths, align))
        lines.append((" " * indent + text).rstrip())
    click.echo("\n".join(lines))


def aligned(texts: Iterable[str]) -> dict[str, str]:
    """Return each text at one width, for labels that several tables share. On a terminal, long ones are shortened."""
    labels = {text: plain(text) for text in texts}
    if on_terminal():
        labels = {text: _shortened(label, width() // 4) for text, label in labels.items()}
    widest = max(map(text_width, labels.values()), default=0)
    return {text: label + " " * (widest - text_width(label)) for text, label in labels.items()}


def _fitted(widths: list[int], align: str, room: int) -> list[int]:
    """Narrow the widest of the columns that may be shortened, until all fit or none can give more."""
    widths = list(widths)
    flexible = [column for column in range(len(widths)) if align[column] == "<"]
    while flexible and sum(widths) > room:
        widest = max(flexible, key=lambda column: widths[column])
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] = min(widths[widest] - 1, room)
    return widths


def _padded(cell: Styled, columns: int, side: str) -> str:
    text = _shortened(cell.text, columns)
    padding = " " * (columns - text_width(text))
    painted = _painted(Styled(text, cell.style))
    return padding + painted if side == ">" else painted + padding


def _shortened(text: str, columns: int) -> str:
    """Cut the middle out, since names and tasks tend to differ at their ends."""
    kept = columns
    short = text
    while text_width(short) > columns and kept > 0:
        kept -= 1
        tail = kept // 3
        short = text[: kept - tail] + glyphs("…", "~") + text[len(text) - tail :]
    return short


def _painted(cell: Cell) -> str:
    text, style = styled(cell)
    if style and text and _wants_colour():
        return _STYLES[style](plain(text))
    return plain(text)


def _wants_colour() -> bool:
    return on_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
