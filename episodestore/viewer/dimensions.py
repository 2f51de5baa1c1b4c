"""The values of one dimension across episodes: a sample for the overview, and which episodes reach a range."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import real_entries
from episodestore.errors import UsageError
from episodestore.fields.field import Field, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import lookup
from episodestore.inspect.series import rows_per_block
from episodestore.storage.selection import Selection

_SAMPLED_STEPS = 50_000
#: Each value that is sampled from a bucket may be a request.
_SAMPLED_REMOTE_STEPS = 2_000


class Values(NamedTuple):
    """Some steps: the position of each one's episode, and its values as floats. One that is missing is NaN."""

    positions: Array
    values: Array


class Interval(NamedTuple):
    """The values of a flattened dimension from `low` up to, but without, `high`."""

    field: str
    dimension: int
    low: float
    high: float


def has_distribution(field: Field) -> bool:
    return field.dtype.kind in "biuf" and not field.ragged and not is_picture(field) and math.prod(field.shape) > 0


def sample(episodes: Selection, name: str, dimensions: slice) -> tuple[Values, int]:
    """Return all steps of a field, or of a large store a random sample, and how many there are in all."""
    total = int(_counts(episodes, name).sum())
    most = _SAMPLED_REMOTE_STEPS if episodes.snapshot.folder.remote else _SAMPLED_STEPS
    numbers = np.sort(np.random.default_rng(0).choice(total, min(total, most), replace=False))
    size = rows_per_block(row_bytes(episodes.signature[name]))
    blocks = list(_read(episodes, name, dimensions, (numbers[at : at + size] for at in range(0, len(numbers), size))))
    positions = np.concatenate([block.positions for block in blocks])
    return Values(positions, np.concatenate([block.values for block in blocks])), total


def reaching(episodes: Selection, interval: Interval) -> Array:
    """Say for each episode whether any of its steps lies in the interval. Every step is read."""
    name, dimension, low, high = interval
    field = lookup(episodes.signature, name)
    if not has_distribution(field) or dimension >= math.prod(field.shape):
        raise UsageError(f"{name!r} has no dimension {dimension} of numbers")
    total = int(_counts(episodes, name).sum())
    size = rows_per_block(row_bytes(field))
    blocks = (np.arange(at, min(at + size, total)) for at in range(0, total, size))
    reaches = np.zeros(len(episodes), bool)
    for positions, values in _read(episodes, name, slice(dimension, dimension + 1), blocks):
        reaches[positions[(low <= values[:, 0]) & (values[:, 0] < high)]] = True
    return reaches


def _counts(episodes: Selection, name: str) -> Array:
    return np.ones(len(episodes), np.int64) if episodes.signature[name].per_episode else episodes.column("length")


def _read(episodes: Selection, name: str, dimensions: slice, blocks: Iterator[Array]) -> Iterator[Values]:
    """Yield the values for each block of numbers, which count the steps of all episodes."""
    counts = _counts(episodes, name)
    ends = counts.cumsum()
    for numbers in blocks:
        positions = ends.searchsorted(numbers, "right")
        rows = episodes.rows(name, positions, numbers - ends[positions] + counts[positions])
        values = episodes.snapshot.gather(name, rows).reshape(len(rows), -1)
        real = np.broadcast_to(real_entries(episodes.snapshot, name, rows), values.shape)
        yield Values(positions, np.where(real[:, dimensions], values[:, dimensions].astype(np.float64), np.nan))
