"""The data of the player's plots: any stretch of a field, reduced to a bounded number of points."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError
from episodestore.fields.field import Field, is_text
from episodestore.fields.signature import lookup
from episodestore.inspect.envelope import Block, drawn_dimensions, envelope_of
from episodestore.inspect.series import held_blocks, reading_blocks, step_blocks
from episodestore.storage.step_labels import may_be_labelled
from episodestore.storage.times import SECOND
from episodestore.store.episode import Episode, snapshot_of
from episodestore.viewer.steps import steps_of, times_of_steps
from episodestore.viewer.text import LONGEST_CELL

#: How many dimensions a plot draws at a time.
PAGE = 12
#: No plot has more pixels than this.
_MOST_POINTS = 2000


def series(episode: Episode, name: str, wanted: range, first_dimension: int) -> dict[str, Json]:
    """Return the wanted steps that a field has, from `start` up to `stop`, as one point for each `stride` of them.

    Numbers give each point's `low` and `high` for a page of dimensions, so that no spike is lost, and the points that
    are `bad`: not finite in some dimension. Text gives the points at which it `changes`. What is missing is None or "".
    """
    field = lookup(snapshot_of(episode).fields, name)
    steps = range(wanted.start, min(wanted.stop, steps_of(episode, field)))
    stride = max(1, math.ceil(len(steps) / _MOST_POINTS))
    blocks = _step_blocks(episode, name, steps.start, np.arange(len(steps)) // stride)
    points = _points(field, blocks, len(steps[::stride]), first_dimension)
    return {"start": steps.start, "stop": steps.stop, "stride": stride} | points


def series_by_time(episode: Episode, name: str, begin: float, end: float, first_dimension: int) -> dict[str, Json]:
    """Return `series` between two times, in seconds from the first step. Each point stands for an equal time.

    A stream's points are `stride` apart from `start`, and each has all of its readings, or else the one that still
    holds. Other fields have points only where they have steps, `at` these times.
    """
    field = lookup(snapshot_of(episode).fields, name)
    times = times_of_steps(episode)
    if times is None or begin >= end:
        raise UsageError(f"episode {episode.id} has no times from {begin:g} to {end:g} s; ask for its steps")
    edges = times[0] + np.linspace(begin * SECOND, end * SECOND, _MOST_POINTS + 1).round().astype(np.int64)
    edges[0] -= 1  # A cell does not have its first moment.
    stride = (end - begin) / _MOST_POINTS
    if field.stream:
        blocks = itertools.chain(reading_blocks(episode, name, edges), held_blocks(episode, name, edges))
        return {"start": begin + stride / 2, "stride": stride} | _points(field, blocks, _MOST_POINTS, first_dimension)
    start, stop = times[: steps_of(episode, field)].searchsorted(edges[[0, -1]], "right").tolist()
    shown = times[start:stop]
    _, firsts, cells = np.unique(edges.searchsorted(shown), return_index=True, return_inverse=True)
    points = _points(field, _step_blocks(episode, name, start, cells), len(firsts), first_dimension)
    return {"at": ((shown[firsts] - times[0]) / SECOND).tolist()} | points


def _step_blocks(episode: Episode, name: str, first_step: int, cells: Array) -> Iterable[Block]:
    """Labels override a text field on their steps, as they do in training."""
    if not may_be_labelled(snapshot_of(episode), name):
        return step_blocks(episode, name, first_step, cells)
    texts = episode.with_final(name)[first_step : first_step + len(cells), None]
    return [Block(cells=cells, values=texts, real=np.ones(texts.shape, bool))]


def _points(field: Field, blocks: Iterable[Block], count: int, first_dimension: int) -> dict[str, Json]:
    """`low` and `high` have a list of points for each dimension. `high` is None where it would repeat `low`."""
    if is_text(field):
        return {"changes": list(_changes(blocks, count))}
    dimensions = range(drawn_dimensions(field))[first_dimension : first_dimension + PAGE]
    envelope = envelope_of(blocks, count, dimensions)
    lows = _with_none_for_nan(envelope.low.T)
    highs = _with_none_for_nan(envelope.high.T)
    return {"low": lows, "high": None if highs == lows else highs, "bad": np.flatnonzero(envelope.is_bad).tolist()}


def _changes(blocks: Iterable[Block], count: int) -> Iterator[tuple[int, str]]:
    """Yield each point in which the text changes, with the last real text that it has."""
    texts: list[list[str]] = [[]] * count
    for block in blocks:
        is_real = block.real[:, 0]
        for point, value in zip(block.cells[is_real].tolist(), block.values[is_real].tolist()):
            texts[point] = value
    for point, value in enumerate(texts):
        if not point or value != texts[point - 1]:
            yield point, ", ".join(filter(None, value))[:LONGEST_CELL]


def _with_none_for_nan(values: Array) -> Json:
    return np.ma.masked_invalid(values).tolist()
