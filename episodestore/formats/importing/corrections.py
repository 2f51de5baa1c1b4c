"""A source that was corrected after its import. Its episode has another key, and would join its own earlier copy."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError
from episodestore.fields import roles
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature
from episodestore.formats.containers.columns import rows_differ
from episodestore.formats.importing.destination import Destination
from episodestore.formats.importing.drafts import blocks
from episodestore.formats.source import SourceEpisode, Steps
from episodestore.formats.streams import blank, held
from episodestore.store.episode import Episode
from episodestore.wording import shell_word

_COMPARED_STEPS = 256
#: Every dataset has an episode 0, so only the newest namesakes are read.
_COMPARED_NAMESAKES = 8


def earlier_copy(destination: Destination, key: str, length: int, steps: Mapping[str, Steps] | Episode) -> int | None:
    """Return the id of a stored episode with the same name and length, and the same states at most steps."""
    namesakes = destination.known.namesakes(key)
    if not namesakes:
        return None
    store = destination.store
    as_long = [id_ for id_ in namesakes[-_COMPARED_NAMESAKES:] if len(store.by_id(id_)) == length]
    if not as_long:
        return None
    states = [name for name, field in store.signature.items() if _is_state(name, field) and name in steps]
    given = {name: _first_steps(steps[name]) for name in states}
    for id_ in as_long:
        stored = {name: store.take(name, id_, np.arange(len(values))) for name, values in given.items()}
        moving = [name for name in states if (stored[name] != stored[name][0]).any()]
        if moving and all(_is_mostly_equal(stored[name], given[name]) for name in moving):
            return id_
    return None


def check_is_no_correction(destination: Destination, key: str, episode: SourceEpisode, fields: Signature) -> None:
    """Raise if the store has an earlier copy of this episode."""
    steps = {name: values for name, values in episode.steps.items() if not fields[name].optional}
    if episode.times_ns is not None:
        first_times = episode.times_ns[:_COMPARED_STEPS]
        steps |= {name: held(stream, first_times, blank(fields[name])) for name, stream in episode.streams.items()}
    id_ = earlier_copy(destination, key, episode.length, steps)
    if id_ is not None:
        raise SignatureError(
            f"it is stored as episode {id_}, but some values have changed since; to take the source's, run "
            f"`episodestore delete {shell_word(destination.store.path)} --ids {id_}` and import again, "
            "or to keep both, import into a new store and merge that"
        )


def _is_state(name: str, field: Field) -> bool:
    """Say whether a field holds measurements that two takes would not share."""
    is_time = roles.named_like_clock(name) or roles.named_like_counter(name)
    is_plain = not (field.ragged or field.per_episode or roles.is_picture(field, name))
    return bool(field.observation) and field.dtype.kind == "f" and is_plain and not is_time


def _first_steps(steps: Steps) -> Array:
    _, first = next(blocks(steps, _COMPARED_STEPS))
    return np.asarray(first)


def _is_mostly_equal(stored: Array, given: Array) -> bool:
    if stored.shape != given.shape:
        return False
    exact = np.promote_types(stored.dtype, given.dtype)  # `rows_differ` would round the finer of two floats.
    return bool(rows_differ(stored.astype(exact), given.astype(exact)).mean() < 0.5)
