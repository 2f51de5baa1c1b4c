"""The rate of each episode of a store, and how long they take together."""

import json

import numpy as np

from episodestore.aliases import Array
from episodestore.display.timing import Duration, duration_by_times, has_times, measured_rates
from episodestore.fields.rates import rate_of
from episodestore.inspect.attributes import attrs_texts
from episodestore.storage.selection import Selection

#: An episode's own rate is in its attrs, each of which is compressed alone. Up to this many are read in a moment.
_QUICKLY_READ = 1000
#: Of more, this many decide whether the rest need reading. In a bucket, each costs a request.
_SAMPLED = 12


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


def known_rates(episodes: Selection) -> Array:
    """Return each episode's stated rate, or else the one that its times show, or NaN."""
    stated = episode_rates(episodes)
    return np.where(np.isnan(stated), measured_rates(episodes), stated)


def duration(episodes: Selection, *, exact: bool) -> Duration | None:
    """Return how long the episodes take, or None unless each has times or a rate. Times count before a rate.

    Unless `exact`, an even sample of the episodes with times stands for many, and a large store in which such a sample
    has one rate is taken to have only that one.
    """
    is_timed = has_times(episodes)
    if not is_timed.any():
        return _by_rates(episodes, exact=exact)
    timed = duration_by_times(episodes.subset(np.flatnonzero(is_timed)), exact=exact)
    if timed is None or is_timed.all():
        return timed or _by_rates(episodes, exact=exact)
    others = _by_rates(episodes.subset(np.flatnonzero(~is_timed)), exact=exact)
    if others is None:
        return None
    return Duration(
        seconds=timed.seconds + others.seconds,
        min_fps=min(timed.min_fps, others.min_fps),
        max_fps=max(timed.max_fps, others.max_fps),
        estimated=timed.estimated or others.estimated,
    )


def _by_rates(episodes: Selection, *, exact: bool) -> Duration | None:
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
