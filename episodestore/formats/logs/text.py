"""The lines of a log, as text."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from episodestore.errors import FormatError
from episodestore.formats.importing.source import head

#: The most characters in a line, or in a quoted cell. A VGA picture, written out as a list, takes about 4 million.
MAX_LINE = 1 << 25
#: What may surround a cell or fill an empty line.
BLANK = " \t\r\n\0\xa0\u200b\ufeff\x1a"
# Western words have a few accents each. Another alphabet, read as Windows-1252, has nothing else.
_ANOTHER_ALPHABET = re.compile(r"[^\x00-\x7f\xa0]{4}")
_NAME_THE_ENCODING = "save it as UTF-8, or name its encoding, as in --set encoding=gbk, shift_jis or cp1251"


class TextFile:
    """A file whose lines can be read many times. Each ends with a plain newline, except perhaps the last."""

    def __init__(self, path: Path, given_encoding: str | None) -> None:
        self.path = path
        self.encoding = given_encoding or encoding(path)
        self.is_guessed = not given_encoding and self.encoding == "cp1252"

    def __iter__(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding) as file:
                lines = iter(lambda: file.readline(MAX_LINE + 1), "")
                for number, line in enumerate(lines, 1):
                    self._check(number, line)
                    yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise FormatError(f"the file is not valid text ({error}); {_NAME_THE_ENCODING}") from None

    def _check(self, number: int, line: str) -> None:
        if len(line) > MAX_LINE:
            raise FormatError(
                f"line {number} is longer than the limit of {MAX_LINE:,} characters; each line must be one step"
            )
        if self.is_guessed and not line.isascii() and _ANOTHER_ALPHABET.search(line):
            raise FormatError(f"line {number} is neither UTF-8 nor Western text; {_NAME_THE_ENCODING}")


def encoding(path: Path) -> str:
    """Return the file's encoding: by its BOM or its zero bytes, else UTF-8 if it is valid, else Windows'."""
    start = head(path, 4)
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(start) == 4 and start.count(0) == 2 and start[0] == start[2] == 0:
        return "utf-16-be"
    if len(start) == 4 and start.count(0) == 2 and start[1] == start[3] == 0:
        return "utf-16-le"
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(1 << 20):
                pass
    except UnicodeDecodeError:
        return "utf-8" if start.startswith(codecs.BOM_UTF8) else "cp1252"
    return "utf-8"
