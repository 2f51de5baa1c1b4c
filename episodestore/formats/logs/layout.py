"""Where a CSV file's table is: its separator, its header, and its first step, below any titles and units.

General sniffers expect a table to start on the first line. A log's steps are known by their numbers instead.
"""

import csv
import re
import statistics
from typing import NamedTuple

from episodestore.errors import FormatError
from episodestore.formats.logs.cells import is_value, written_number
from episodestore.formats.logs.names import column_name, is_family_name, role_of

_SEPARATORS = "\t;,|"
_OTHER_SEPARATOR = re.compile(r"[\t;|]")
_IDENTIFIER = re.compile(r"[^\W\d][\w.\[\]]+")
_INNERMOST_LIST = re.compile(r"\[(?<!\w\[)[^\[\]]*\]|\([-\d][^()]*\)")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|#NV|#{3,}")
_LONGEST_SAMPLE_LINE = 1 << 16


class Layout(NamedTuple):
    """The header's cells, or none, and the places of its rows and of the first step among the rows that were given."""

    labels: list[str]
    header_rows: tuple[int, ...]
    first_step: int


class _Score(NamedTuple):
    makes_table: bool
    has_header: bool
    values: int


def find_separator(lines: list[str]) -> str:
    """Return the separator that makes a header as wide as the rows, and then the most numbers."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE | re.DOTALL)
    if declared:
        return declared[1]
    lines = [_without_lists(line)[:_LONGEST_SAMPLE_LINE] for line in lines]
    scores = {separator: _score(lines, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=lambda separator: scores[separator])
    is_spaced = not scores[best].makes_table and _is_spaced(lines)
    return " " if is_spaced else best


def _without_lists(line: str) -> str:
    """Return the line with a number for each list, whose own commas and spaces separate no cells."""
    for _ in range(4):
        if "]" not in line and ")" not in line:
            break
        line = _INNERMOST_LIST.sub("0", line)
    return line


def _score(lines: list[str], separator: str) -> _Score:
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
    except csv.Error:
        return _Score(makes_table=False, has_header=False, values=0)
    width = statistics.mode(len(cells) for cells in reversed(rows))
    upper_half = rows[: len(rows) // 2 + 1]
    has_header = any(len(cells) == width > 1 and not has_values(cells) for cells in upper_half)
    last_cells = [cell for cells in rows[-20:] for cell in cells[:100]]
    values = sum(is_value(cell) for cell in last_cells if not _OTHER_SEPARATOR.search(cell))
    return _Score(makes_table=width > 1 and values > 0, has_header=has_header, values=values)


def _is_spaced(lines: list[str]) -> bool:
    words = lines[-1].split()
    if len(words) < 2 or not has_values(words):
        return False
    return all(map(is_value, words[:100])) or all(len(line.split()) == len(words) for line in lines[-20:])


def find_layout(rows: list[list[str]], has_header: bool | None) -> Layout | None:
    """Return the layout of a file that starts with these rows, or None if none of them is a step.

    `has_header` is the user's word on whether a first row of numbers names the columns.
    """
    valued = [index for index, cells in enumerate(rows) if has_values(cells)]
    if len(valued) > 1 and _has_names_like_quantities(rows[valued[0]], rows[valued[1]]):
        del valued[0]
    steps = [index for index in valued if not is_comment(rows[index])]
    if not steps:
        return None
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = statistics.median_high(filled[index] for index in steps)
    first_full = next(index for index in steps if filled[index] >= usual or _counts_up(rows[index]))
    wordy = [index for index in range(first_full) if index not in valued]
    # pandas gives its index no name.
    candidates = [index for index in wordy if filled[index] + (0 if rows[index][0] else 1) > usual / 2]
    if candidates:
        header = max(candidates, key=lambda index: _likeness_to_header(rows[index]))
        return _below_names(rows, header, wordy, first_step=next(index for index in steps if index > header))
    below = [rows[index] for index in steps if index > first_full]
    if below and (_is_numbered_header(rows[first_full], below) if has_header is None else has_header):
        return Layout(labels=rows[first_full], header_rows=(first_full,), first_step=first_full + 1)
    first = next(index for index in steps if index == first_full or len(_values(rows[index])) == filled[index])
    return Layout(labels=[], header_rows=(), first_step=first)


def _below_names(rows: list[list[str]], header: int, wordy: list[int], first_step: int) -> Layout:
    upper = first_step - 2
    lower = first_step - 1
    if upper in wordy and lower in wordy and _names_groups(rows[upper], rows[lower]):
        return Layout(labels=_joined(rows[upper], rows[lower]), header_rows=(upper, lower), first_step=first_step)
    return Layout(labels=rows[header], header_rows=(header,), first_step=first_step)


def _has_names_like_quantities(cells: list[str], below: list[str]) -> bool:
    """Say whether a row's only numbers are such as 5s or 50%, above plain ones."""
    has_only_quantities = all(written_number(cell).unit for cell in _values(cells))
    return has_only_quantities and not any(written_number(cell).unit for cell in _values(below))


def has_values(cells: list[str]) -> bool:
    return any(map(is_value, cells))


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cells[0])


def is_name(cell: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(cell))


def _values(cells: list[str]) -> list[str]:
    return [cell for cell in cells if is_value(cell)]


def _likeness_to_header(cells: list[str]) -> tuple[int, int]:
    return len(set(cells) - {""}), sum(map(is_name, cells))


def _counts_up(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if cell.isdecimal()]
    if len(numbers) < 2 or numbers[0] not in ("0", "1"):
        return False
    expected = [str(int(numbers[0]) + offset) for offset in range(len(numbers))]
    return numbers == expected and numbers == _values(cells)


def _is_numbered_header(cells: list[str], below: list[list[str]]) -> bool:
    """Say whether a row such as 0,1,2 names the columns, as pandas does for those that have no name."""
    if not _counts_up(cells):
        return False
    numbers = _values(cells)
    if len(_values(below[0])) > len(numbers):
        return True
    are_whole = [cell.lstrip("-").isdecimal() for row in below for cell in _values(row)]
    if numbers[0] == "0" and not any(are_whole):
        return True
    if len(numbers) == 2 or (numbers[0] == "1" and any(are_whole)):
        return False
    if numbers[0] == "0" and not all(are_whole):
        return True
    raise FormatError(
        f"the first row, {', '.join(cells[:4])}, may number the columns or be a step; "
        "give --set header=yes or --set header=no"
    )


def _names_groups(upper: list[str], lower: list[str]) -> bool:
    """Say whether a header has two rows, of which the upper has a name such as obs over several of the lower's."""
    if len(upper) > len(lower) or is_comment(upper):
        return False
    groups = [column_name(cell) for cell in upper] + [""] * (len(lower) - len(upper))
    for index, group in enumerate(groups[:-1]):
        spans = groups[index + 1] in ("", group) and bool(lower[index + 1])
        if spans and is_family_name(group) and not is_family_name(column_name(lower[index]).split("_")[0]):
            return True
    return False


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    labels = []
    group = ""
    for index, label in enumerate(lower):
        own = upper[index] if index < len(upper) else ""
        group = own or group
        if not label:
            labels.append(own)
        elif not group or role_of(column_name(label)):
            labels.append(label)
        else:
            labels.append(f"{group}_{label}")
    return labels
