"""Sizes, times, numbers and attributes in a few characters each."""

import datetime
import json

import numpy as np

from episodestore.aliases import Json
from episodestore.cli.output import jsonable
from episodestore.fields.field import Field, describe

_LONGEST_VALUE = 80


def local_time(iso_time: str | None) -> str:
    if iso_time is None:
        return "-"
    return f"{datetime.datetime.fromisoformat(iso_time).astimezone():%Y-%m-%d %H:%M:%S}"


def number(value: float) -> str:
    """Return a whole number in full, and any other in four significant digits or so."""
    if isinstance(value, int | np.integer | np.bool_):
        return f"{int(value):,}"
    if 1e4 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0:.4g}"  # Adding 0 turns -0.0 into 0.0.


def attribute(value: Json) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def field_type(field: Field) -> str:
    """Return such as float32[7], or for a single number only float32."""
    return describe(field).removesuffix("[]")
