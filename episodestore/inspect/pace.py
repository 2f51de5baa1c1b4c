"""The rate of each episode of a store, and how long they take together."""

import dataclasses
import json

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.rates import rate_of
from episodestore.inspect.attributes import attrs_texts
from episodestore.storage.selection import Selection

#: An episode's own rate is in its attrs, each of which is compressed alone. Up to this many are read in a moment.
_QUICKLY_READ = 1000
#: Of more, this many decide whether the rest need reading. In a bucket, each costs a request.
_SAMPLED = 12


@dataclasses.dataclass
class Duration:
    """The time that all steps take. If it is `estimated`, the rates are those of a sample of the episodes."""

    seconds: float
    min_fps: float
    max_fps: float
    estimated: bool


def episode_rates(episodes: Selection) -> Array:
    """Return each episode's own rate, or else the store's, or NaN if neither has one."""
    store_attrs = episodes.snapshot.about()
    store_rate = rate_of(store_attrs) or np.nan
    attrs_rows = episodes.column("attrs")
    with_attrs = np.flatnonzero(attrs_rows >= 0)
    rows, row_of_episode = np.unique(attrs_rows[with_attrs], return_inverse=True)
    by_row = np.full(len(rows), store_rate)
    for at, text in enumerate(attrs_texts(episodes.snapshot, rows)):
        if '"fps"' in text:  # Most have none, and need no parsing.
            by_row[at] = rate_of(store_attrs, json.loads(text)) or np.nan
    rates = np.full(len(episodes), store_rate)
    rates[with_attrs] = by_row[row_of_episode]
    return rates


def duration(episodes: Selection, *, exact: bool) -> Duration | None:
    """Return how long the episodes take, or None unless each has a rate.

    Unless `exact`, a large store in which an even sample of episodes has one rate is taken to have only that one.
    """
    if not len(episodes):
        return None
    is_large = len(episodes) > _QUICKLY_READ and np.count_nonzero(episodes.column("attrs") >= 0) > _QUICKLY_READ
    if is_large:
        sampled = episode_rates(episodes.subset(np.linspace(0, len(episodes) - 1, _SAMPLED, dtype=np.int64)))
        if np.isnan(sampled).any():
            return None
        if not exact and sampled.min() == sampled.max():
            return _duration(episodes, sampled[:1], estimated=True)
    rates = episode_rates(episodes)
    return None if np.isnan(rates).any() else _duration(episodes, rates, estimated=False)


def _duration(episodes: Selection, rates: Array, *, estimated: bool) -> Duration:
    seconds = float((episodes.column("length") / rates).sum())
    return Duration(seconds=seconds, min_fps=float(rates.min()), max_fps=float(rates.max()), estimated=estimated)
