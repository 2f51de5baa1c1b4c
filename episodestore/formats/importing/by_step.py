"""A source's streams as fields of the steps, for a store that has them so."""

import dataclasses
import functools

from episodestore.fields.signature import Signature
from episodestore.formats.importing.conform import final_of
from episodestore.formats.source import Source, SourceEpisode, Value
from episodestore.formats.streams import blank, count_used, held
from episodestore.storage.times import with_final_time
from episodestore.wording import listing


def as_stored(
    episode: SourceEpisode, fields: Signature, stored: Signature, source: Source
) -> tuple[SourceEpisode, Signature]:
    """Return the episode and its fields, with steps in the place of each stream that is no stream in the store."""
    names = [name for name in episode.streams if name in stored and not stored[name].stream]
    if not names or episode.times_ns is None:
        return episode, fields
    result = dataclasses.replace(episode, steps=dict(episode.steps), streams=dict(episode.streams))
    fields = dict(fields)
    fillers = {}
    for name in names:
        fields[name] = dataclasses.replace(fields[name], stream=False, max_age=None)
        fillers[name] = None if stored[name].optional else blank(fields[name])
        result.steps[name] = held(result.streams.pop(name), episode.times_ns, fillers[name])
    if episode.final is not None:
        observed = {name: filler for name, filler in fillers.items() if fields[name].observation}
        result.final = functools.partial(_final_with_readings, episode, observed)
    total = sum(len(episode.streams[name].times_ns) for name in names)
    used = sum(count_used(episode.streams[name].times_ns, episode.times_ns) for name in names)
    source.note(
        "skipped",
        f"{total - used:,} of {total:,} readings, and the times of all, since the store has {listing(names, 4)} as "
        "fields of the steps; each step gets the latest, and a new store would keep every one",
    )
    return result, fields


def _final_with_readings(episode: SourceEpisode, fillers: dict[str, Value]) -> dict[str, Value]:
    assert episode.times_ns is not None
    time = with_final_time(episode.times_ns)[-1:]
    if episode.final_time_ns is not None:
        time[0] = episode.final_time_ns
    latest = {name: next(iter(held(episode.streams[name], time, filler))) for name, filler in fillers.items()}
    return (final_of(episode) or {}) | latest
