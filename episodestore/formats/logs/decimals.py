"""Whether 1.234 and 1,234 hold decimals or thousands, as a log's other numbers show it."""

from collections.abc import Iterable

from episodestore.errors import FormatError
from episodestore.formats.logs.cells import EITHER_MARK

_OTHER = {".": ",", ",": "."}


class Marks:
    """What some numbers show of their decimal mark. Each dict has, for a mark, the place of its first example."""

    def __init__(self) -> None:
        self.proven: dict[str, str] = {}
        self.doubtful: dict[str, str] = {}
        self.spaced: str | None = None  # A number such as 100 200.
        self.has_both_marks = False  # In one number, such as 1.234,5.

    def see(self, digits: str, place: str) -> None:
        if "," not in digits and "." not in digits:
            if " " in digits and self.spaced is None:
                self.spaced = place
            return
        last = "," if digits.rfind(",") > digits.rfind(".") else "."
        if EITHER_MARK.fullmatch(digits):
            self.doubtful.setdefault(last, place)
            return
        is_repeated = digits.count(last) > 1
        self.proven.setdefault(_OTHER[last] if is_repeated else last, place)
        self.has_both_marks |= is_repeated or _OTHER[last] in digits

    def decimal(self) -> str | None:
        """Return the decimal mark, if these numbers leave no doubt of it."""
        if len(self.proven) != 1:
            return None
        (mark,) = self.proven
        return mark if self.has_both_marks or _OTHER[mark] not in self.doubtful else None


def combined(all_marks: Iterable[Marks]) -> Marks:
    whole = Marks()
    for marks in all_marks:
        whole.proven = marks.proven | whole.proven
        whole.doubtful = marks.doubtful | whole.doubtful
        whole.has_both_marks |= marks.has_both_marks
    return whole


def decimal_mark(column: Marks, file: Marks, given: str | None, separator: str | None) -> str:
    """Return the mark under which a column is read: by its own numbers, the user's word, or the file's numbers."""
    if given is None and separator in (",", None):
        _check_not_lists(column, file)
    mark = column.decimal() or given or file.decimal()
    if mark or not column.doubtful:
        return mark or "."
    # Semicolons separate cells where the comma marks decimals.
    usual = "," if separator == ";" else "."
    if list(column.doubtful) == [usual] and _OTHER[usual] not in file.proven:
        return usual
    odd = _OTHER[usual] if _OTHER[usual] in column.doubtful else usual
    if list(column.doubtful) == list(file.proven) == [odd]:
        return odd
    raise FormatError(
        f"{column.doubtful[odd]}, where {odd!r} may mark decimals or thousands; "
        "give the decimal mark with --set decimal=. or --set decimal=,"
    )


def _check_not_lists(column: Marks, file: Marks) -> None:
    """Raise for cells such as 1,2 or 100 200, in a file whose other numbers are written with a point."""
    if "." not in file.proven or column.has_both_marks or "." in column.proven:
        return
    place = column.proven.get(",") or column.spaced
    if place:
        raise FormatError(
            f"{place}, which may be one number or a list; give --set decimal=, if it is one number, "
            "or write the list in square brackets"
        )
