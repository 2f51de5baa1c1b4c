"""The rate of each episode of a store, and how long they take together."""

import json

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.rates import rate_of
from episodestore.storage import table
from episodestore.storage.commit import ATTRS
from episodestore.store.store import Store

_BLOCK = 4096


def episode_rates(store: Store) -> Array:
    """Return each episode's own rate, or else the store's, or NaN if neither has one."""
    store_attrs = store.attrs
    rows, positions = np.unique(store._records[:, table.ATTRS], return_inverse=True)
    rates = np.full(len(rows), rate_of(store_attrs) or np.nan)
    stored = np.flatnonzero(rows >= 0)
    blocks = np.split(stored, np.flatnonzero(np.diff(rows[stored] // _BLOCK)) + 1) if len(stored) else []
    for block in blocks:
        first = int(rows[block[0]])
        texts = store._snapshot.texts(ATTRS, first, int(rows[block[-1]]) + 1)
        for place, row in zip(block.tolist(), rows[block].tolist()):
            text = texts[row - first]
            if '"fps"' in text:  # Most have none, and need no parsing.
                rates[place] = rate_of(store_attrs, json.loads(text)) or np.nan
    return rates[positions]


def duration(store: Store) -> dict[str, float] | None:
    """Return the `seconds` of all steps and the `min_fps` and `max_fps`, or None unless every episode has a rate."""
    rates = episode_rates(store)
    if not len(rates) or np.isnan(rates).any():
        return None
    seconds = (store.episodes["length"] / rates).sum()
    return {"seconds": float(seconds), "min_fps": float(rates.min()), "max_fps": float(rates.max())}
