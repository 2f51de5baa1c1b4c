"""The pieces of HTML that a notebook's output is made of. Colours are inherited, so any theme suits."""

import html
from collections.abc import Iterable

#: Characters of stored text that are shown.
LONGEST = 120


def text(stored: str) -> str:
    """Return stored text as markup that shows it, shortened if it is long."""
    return html.escape(stored if len(stored) <= LONGEST else stored[:LONGEST] + "…")


def table(head: list[str], rows: list[list[str]], total: int) -> str:
    """Return a table of cells that are markup already. `total` counts the rows that there would be with no limit."""
    if not rows:
        return ""
    body = "".join(_row("td", cells) for cells in rows)
    if total > len(rows):
        body += _row("td", [f"and {total - len(rows):,} more"])
    return f'<table style="margin:8px 0"><thead>{_row("th", head)}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: Iterable[str]) -> str:
    markup = "".join(f'<{tag} style="text-align:left;padding:3px 8px">{cell}</{tag}>' for cell in cells)
    return f"<tr>{markup}</tr>"


def block(title: str, facts: list[str], *tables: str) -> str:
    """Return a whole output: a title and a line of facts, which are plain text, over tables."""
    line = " · ".join(map(text, facts))
    head = f'<b>{html.escape(title)}</b><div style="opacity:.7">{line}</div>'
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{head}{"".join(tables)}</div>'
