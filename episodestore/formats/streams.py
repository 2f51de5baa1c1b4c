"""A source's readings as steps see them: each step has the latest at or before its time."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_text, memory_dtype
from episodestore.formats.source import Lazy, Stream, Value


def latest_index(times: Array, step_times: Array) -> Array:
    """Return, for each step, the index of the last of `times` at or before it, or -1."""
    return np.searchsorted(times, step_times, "right") - 1


def count_used(times: Array, step_times: Array) -> int:
    """Return how many readings are some step's latest."""
    latest = latest_index(times, step_times)
    return len(np.unique(latest[latest >= 0]))


def blank(field: Field) -> Value:
    """Return what a field reads as where it has no value."""
    shape = (0, *field.shape[1:]) if field.ragged else field.shape
    filler = "" if is_text(field) else field.dtype.type(0)
    return np.full(shape, filler, memory_dtype(field)) if shape else filler


def held(stream: Stream, step_times: Array, filler: Value) -> Lazy:
    """Return each step's latest reading, and `filler` before the first."""

    def produce() -> Iterator[Value]:
        readings = iter(stream.values)
        value = filler
        for count in np.diff(latest_index(stream.times_ns, step_times), prepend=-1).tolist():
            for _ in range(count):
                value = next(readings)
            yield value

    return Lazy(len(step_times), produce)
