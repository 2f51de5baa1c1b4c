"""An imported episode as a draft, read and encoded a block of steps at a time."""

import itertools
from collections.abc import Iterator

from episodestore.aliases import Attrs
from episodestore.fields.field import is_sequential, row_bytes
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.conform import final_of
from episodestore.formats.importing.fit import check_held
from episodestore.formats.importing.jobs import reading
from episodestore.formats.source import Lazy, SourceEpisode, Steps
from episodestore.io import threads
from episodestore.storage.conform import conform_steps, count_steps
from episodestore.storage.draft import Draft, Part, RowEncoder, encode, ending_of, final_parts, value_parts
from episodestore.storage.labels import label
from episodestore.storage.segments import Segment, attrs_text

_BLOCK_BYTES = 8 << 20
#: Steps that come one by one are each a Python object, however small their values.
_BLOCK_STEPS = 1 << 15


def draft_of(episode: SourceEpisode, given: Signature, stored: Signature, *, key: str, attrs: Attrs) -> Draft:
    """Return the draft of an episode whose fields, `given`, fit the store's. Its parts are read as they are drawn."""
    place = f"episode {key!r}"
    segments = {name: [Segment(*segment) for segment in found] for name, found in episode.segments.items()}
    return Draft(
        signature=stored,
        parts=itertools.chain(_step_parts(episode, given, stored, place), _single_parts(episode, given, stored, place)),
        length=count_steps(episode.steps, place),
        final=episode.final is not None,
        ending=ending_of(episode.ending == "terminated", episode.ending == "truncated", place),
        task=label(episode.task or "", f"{place}: the task"),
        key=label(key, "a key"),
        attrs=attrs_text(attrs, segments, place),
        if_stored="skip",
    )


def step_bytes(signature: Signature) -> int:
    return sum(row_bytes(field) for field in signature.values() if not field.per_episode)


def block_steps(signature: Signature) -> int:
    """Return how many steps of these fields are held at once."""
    return max(1, min(_BLOCK_STEPS, _BLOCK_BYTES // max(1, step_bytes(signature))))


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


def _step_parts(episode: SourceEpisode, given: Signature, stored: Signature, place: str) -> Iterator[Part]:
    """Yield a block of each field in turn, since a reader may decode them all from one pass over its file."""
    size = block_steps(stored)
    columns = [blocks(steps, size) for steps in episode.steps.values()]
    encoders = {name: RowEncoder(stored[name]) for name in episode.steps if is_sequential(stored[name])}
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
        drawn.update({name: block for name, block in zip(episode.steps, row) if block})
        if encoders:  # A video is encoded in order, so the way to use several cores is one camera each.
            threads.each(encode_block, [name for name in drawn if name in encoders])
        for name in list(drawn):
            encode_block(name)
        yield from parts
        parts.clear()


def _single_parts(episode: SourceEpisode, given: Signature, stored: Signature, place: str) -> Iterator[Part]:
    """Yield the per-episode values and the final observation."""
    with reading():
        final = final_of(episode)
    for name, value in (episode.values | (final or {})).items():
        check_held(name, [value], given[name], stored[name])
    yield from value_parts(stored, episode.values, place)
    if final is not None:
        yield from final_parts(stored, final, place)
    interrupts.check()
