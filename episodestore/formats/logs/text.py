"""The lines of a log, as text."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from episodestore.errors import FormatError

#: The most characters in a line, or in a quoted cell. A VGA picture, written out as a list, takes about 4 million.
MAX_LINE = 1 << 25
#: What may surround a cell or fill an empty line.
BLANK = " \t\r\n\0\xa0\u200b\ufeff\x1a"
# Left to choose among all code pages, the library takes most short Western files for another one.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WIDE_ENCODINGS = ["utf_32", "utf_16_le", "utf_16_be"]
_BLOCK = 1 << 16
_SAMPLE_BYTES = 1 << 20
# Western words have a few accents each. Another alphabet, read as Windows-1252, has nothing else.
_ANOTHER_ALPHABET = re.compile(r"[^\x00-\x7f\xa0]{4}")
_NAME_THE_ENCODING = "save it as UTF-8, or name its encoding, as in --set encoding=gbk, shift_jis or cp1251"


class TextFile:
    """A file whose lines can be read many times. Each ends with a plain newline, except perhaps the last."""

    def __init__(self, path: Path, given_encoding: str | None) -> None:
        self.path = path
        self.encoding = given_encoding or _encoding(path)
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


def _encoding(path: Path) -> str:
    sample = _sample(path)
    # A few Western bytes also pass for Chinese in UTF-16, so that needs a byte-order mark or a zero byte.
    candidates = _WIDE_ENCODINGS if 0 in sample[:2] else _ENCODINGS
    # Numbers and symbols look like a mess to the library, so it judges validity by all bytes, and looks by a few.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=candidates, steps=1, chunk_size=32, threshold=math.inf)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)  # Valid UTF-8 is no accident.
    if best is None:
        raise FormatError(f"the file is not valid text; {_NAME_THE_ENCODING}")
    return best.encoding


def _sample(path: Path) -> bytes:
    """Return the file's first block and some that are not ASCII, with no character cut: a log can outgrow memory."""
    with path.open("rb") as file:
        sample = file.read(_BLOCK)
        for block in iter(lambda: file.read(_BLOCK), b""):
            ends_in_ascii = sample[-1:].isascii()
            if ends_in_ascii and len(sample) >= _SAMPLE_BYTES:
                break
            if not (ends_in_ascii and block.isascii()):
                sample += block
    return sample
