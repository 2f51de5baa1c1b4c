"""An imported episode as a draft, read and encoded a block of steps at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import SignatureError
from episodestore.fields.clock import with_clock
from episodestore.fields.field import is_sequential, row_bytes
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.conform import final_of
from episodestore.formats.importing.fit import check_held
from episodestore.formats.importing.jobs import reading
from episodestore.formats.source import Lazy, SourceEpisode, Steps
from episodestore.io import threads
from episodestore.storage.conform import conform_steps, count_steps
from episodestore.storage.draft import Draft, Part, RowEncoder, add_portions, encode, ending_of, last_parts
from episodestore.storage.labels import label
from episodestore.storage.readings import Timeline, checked_step_times
from episodestore.storage.segments import Segment, attrs_text
from episodestore.storage.times import as_nanoseconds

_BLOCK_BYTES = 8 << 20
#: Steps that come one by one are each a Python object, however small their values.
_BLOCK_STEPS = 1 << 15
#: What a stream stores beside its values, for each reading and for each step.
_TIMING_BYTES = 9


def draft_of(episode: SourceEpisode, given: Signature, stored: Signature, *, key: str, attrs: Attrs) -> Draft:
    """Return the draft of an episode whose fields, `given`, fit the store's. Its parts are read as they are drawn."""
    place = f"episode {key!r}"
    segments = {name: [Segment(*segment) for segment in found] for name, found in episode.segments.items()}
    draft = Draft(
        signature=stored,
        parts=[],
        length=count_steps(episode.steps, place) if episode.steps or not episode.length else episode.length,
        final=episode.final is not None,
        ending=ending_of(episode.ending == "terminated", episode.ending == "truncated", place),
        task=label(episode.task or "", f"{place}: the task"),
        key=label(key, "a key"),
        attrs=attrs_text(attrs, segments, place),
        if_stored="skip",
    )
    add_portions(draft, episode.steps, episode.values)
    draft.parts = itertools.chain(
        _time_parts(draft, episode, place),
        _column_parts(episode.steps, given, stored, place),
        _reading_parts(episode, given, stored, place),
        _single_parts(draft, episode, given, place),
    )
    return draft


def episode_bytes(episode: SourceEpisode, stored: Signature) -> int:
    """Return about how large the episode is, decoded."""
    size = episode.length * _step_bytes(stored, episode.steps)
    for name, stream in episode.streams.items():
        count = len(stream.times_ns)
        size += count * row_bytes(stored[name]) + (count + episode.length) * _TIMING_BYTES
    return size


def _step_bytes(signature: Signature, names: Iterable[str]) -> int:
    return sum(row_bytes(signature[name]) for name in names)


def block_steps(signature: Signature, names: Iterable[str]) -> int:
    """Return how many steps of these fields are held at once."""
    return max(1, min(_BLOCK_STEPS, _BLOCK_BYTES // max(1, _step_bytes(signature, names))))


def blocks(steps: Steps, size: int) -> Iterator[tuple[int, Steps]]:
    """Yield a field's steps in arrays or lists of at most `size`, each after the number of its first step."""
    start = 0
    with reading():
        for piece in _pieces(steps, size):
            for offset in range(0, len(piece), size):
                yield start + offset, piece[offset : offset + size]
            start += len(piece)
        if start != len(steps):
            raise ValueError(f"a field has {start:,} steps where {len(steps):,} were declared")


def _pieces(steps: Steps, size: int) -> Iterator[Steps]:
    if not isinstance(steps, Lazy):
        yield steps
    elif steps.blocks:
        yield from steps.blocks()
    else:
        rows = iter(steps)
        while piece := list(itertools.islice(rows, size)):
            yield piece


def _time_parts(draft: Draft, episode: SourceEpisode, place: str) -> list[Part]:
    """Give the draft its portions of the clock and the streams, and return all of their parts but the readings."""
    if episode.times_ns is None:
        if episode.streams:
            raise SignatureError(f"{place} has streams, but its steps have no times to line them up with")
        return []
    times = episode.times_ns
    if draft.final and episode.final_time_ns is not None:
        times = np.append(times, episode.final_time_ns)
    timeline = Timeline(draft, checked_step_times(times, in_seconds=False, draft=draft, place=place))
    draft.signature = with_clock(draft.signature)
    parts = timeline.step_parts()
    for name, stream in episode.streams.items():
        times = as_nanoseconds(stream.times_ns, in_seconds=False, place=f"{place}: {name!r}")
        if times.shape != (len(stream.values),) or (times[1:] < times[:-1]).any():
            raise SignatureError(f"{place}: the stream {name!r} needs a time for each reading, in ascending order")
        # The checked times are a copy. Many streams share theirs, and a long bag has no room for a copy each.
        parts += timeline.stream_parts(name, np.ascontiguousarray(stream.times_ns, np.int64), stream.max_age_ns)
    return parts


def _reading_parts(episode: SourceEpisode, given: Signature, stored: Signature, place: str) -> Iterator[Part]:
    """Yield the streams' values: the videos side by side, and then each other stream in blocks of its own size."""
    readings = {name: stream.values for name, stream in episode.streams.items()}
    videos = {name: values for name, values in readings.items() if is_sequential(stored[name])}
    yield from _column_parts(videos, given, stored, place)
    for name, values in readings.items():
        if name not in videos:
            yield from _column_parts({name: values}, given, stored, place)


def _column_parts(by_name: Mapping[str, Steps], given: Signature, stored: Signature, place: str) -> Iterator[Part]:
    """Yield a block of each field in turn, since a reader may decode them all from one pass over its file."""
    size = block_steps(stored, by_name)
    columns = [blocks(steps, size) for steps in by_name.values()]
    encoders = {name: RowEncoder(stored[name]) for name in by_name if is_sequential(stored[name])}
    drawn: dict[str, tuple[int, Steps]] = {}
    parts: list[Part] = []

    def encode_block(name: str) -> None:
        start, values = drawn.pop(name)
        where = f"{place}, counted from step {start}" if start else place
        check_held(name, values, given[name], stored[name])
        checked = conform_steps(name, stored[name], values, where)
        parts.extend(encode(name, stored[name], checked, where, encoders.get(name)))

    for row in itertools.zip_longest(*columns):
        interrupts.check()
        drawn.update({name: block for name, block in zip(by_name, row) if block})
        if encoders:  # A video is encoded in order, so the way to use several cores is one camera each.
            threads.each(encode_block, [name for name in drawn if name in encoders])
        for name in list(drawn):
            encode_block(name)
        yield from parts
        parts.clear()


def _single_parts(draft: Draft, episode: SourceEpisode, given: Signature, place: str) -> Iterator[Part]:
    """Yield the per-episode values and the final observation."""
    with reading():
        final = final_of(episode) or {}
    for name, value in (episode.values | final).items():
        check_held(name, [value], given[name], draft.signature[name])
    yield from last_parts(draft, episode.values, final, place)
    interrupts.check()
