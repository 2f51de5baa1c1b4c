"""A column of steps or times as numbers that put rows in order. What is stored stays as the file has it."""

import datetime
import math
import re

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.logs.cells import Value

_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?([.,]\d+)?\s*([ap]m)?$", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4})([-/. ])(\d\d?|[a-z]{3,9})\2(\d{1,4})", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = 86_400


def tick(value: Value, *, day_first: bool) -> float:
    """Return a number that grows with the value, or NaN if it is no time. `day_first` settles 01/02/2024."""
    if isinstance(value, int | float):
        return float(value)
    if not isinstance(value, str):
        return math.nan
    try:
        moment = datetime.datetime.fromisoformat(value)
    except ValueError:
        return _day(value, day_first) * _DAY + _time_of_day(value)
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def past_midnight(ticks: Array) -> Array:
    """Return times of day, which have no date, so that they go on growing after midnight."""
    return np.unwrap(ticks, period=_DAY) if (ticks < _DAY).all() else ticks


def _day(text: str, day_first: bool) -> float:
    date = _DATE.match(text)
    if date is None:
        return 0 if _TIME_OF_DAY.match(text) else math.nan
    first, mark, middle, last = date.groups()
    try:
        month = int(middle) if middle.isdecimal() else _MONTHS.index(middle[:3].lower()) + 1
        if len(first) == 4:
            return datetime.date(int(first), month, int(last)).toordinal()
        if day_first or mark == "." or not middle.isdecimal():
            return datetime.date(int(last) or 2000, month, int(first)).toordinal()
        return datetime.date(int(last) or 2000, int(first), month).toordinal()
    except ValueError:
        return math.nan


def _time_of_day(text: str) -> float:
    time = _TIME_OF_DAY.search(text[:60])
    if time is None:
        return 0
    hours, minutes, seconds, fraction, half = time.groups()
    if seconds is None and fraction:  # A spreadsheet shows fractions of a second as mm:ss.0.
        return int(hours) * 60 + int(minutes) + float(fraction.replace(",", "."))
    hour = int(hours) % 12 + (12 if half.lower() == "pm" else 0) if half else int(hours)
    return hour * 3600 + int(minutes) * 60 + int(seconds or 0) + float((fraction or "0").replace(",", "."))
