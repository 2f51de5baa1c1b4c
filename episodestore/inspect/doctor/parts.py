"""A few whole episodes at a time, end to end, so that a check works on arrays of a bounded size."""

from collections.abc import Callable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import has_value, real_entries
from episodestore.display.timing import step_times
from episodestore.fields.field import row_bytes
from episodestore.inspect.doctor.findings import Finding, Steps, cut_around, stretches
from episodestore.inspect.series import rows_per_block, split_where_changed
from episodestore.storage.extent import portions_of
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot

#: Values of more bytes, such as point clouds, have no dimensions with a meaning of their own.
WIDEST = 32 << 10
_PART_STEPS = 1 << 17


class Part:
    """Values of whole episodes, in order. A *place* is a position among them.

    Attributes:
        ids: For each episode, its id.
        lengths: For each episode, its number of steps.
        pauses: For each episode, the steps of a pause.
        counts: For each episode, its number of places.
        firsts: For each episode, its first place.
        episode: For each place, the position of its episode in the part.
        step: For each place, its step.
        rows: For each place, its step's row in the store.
        follows: For each place, whether the one before it is of the same episode.
    """

    def __init__(self, episodes: Selection, pauses: Array, episode: Array, step: Array) -> None:
        self.episodes = episodes
        self.signature = episodes.signature
        self.pauses = pauses
        self.ids = episodes.column("id")
        self.lengths = episodes.column("length")
        self.counts = np.bincount(episode, minlength=len(episodes))
        self.firsts = np.cumsum(self.counts) - self.counts
        self.episode = episode
        self.step = step
        self.rows = episodes.column("start")[episode] + step
        self.follows = np.diff(episode, prepend=-1) == 0

    @staticmethod
    def of_steps(episodes: Selection, pauses: Array, *, with_finals: bool) -> "Part":
        """Return a place for every step, and perhaps for each final observation."""
        lengths = episodes.column("length")
        episode, step = _numbered(lengths + episodes.column("final") if with_finals else lengths)
        return Part(episodes, pauses, episode, step)

    @staticmethod
    def all_steps(episodes: Selection) -> Iterator["Part"]:
        """Yield all steps in parts, for a caller that has no use for pauses."""
        for positions in in_parts(episodes.column("length")):
            yield Part.of_steps(episodes.subset(positions), np.zeros_like(positions), with_finals=False)

    @staticmethod
    def of_field(episodes: Selection, pauses: Array, name: str, *, with_finals: bool) -> "Part":
        """Return a place for each of a field's real values: a stream's readings, or the steps that have one."""
        field = episodes.signature[name]
        if field.stream:
            return ReadingsPart(episodes, pauses, name)
        part = Part.of_steps(episodes, pauses, with_finals=with_finals and bool(field.observation))
        return part.having(name) if field.optional else part

    def having(self, name: str) -> "Part":
        """Return the places at which an optional field has a value."""
        kept = has_value(self.episodes.snapshot, name, self.rows)
        return Part(self.episodes, self.pauses, self.episode[kept], self.step[kept])

    def read(self, name: str, places: Array | slice) -> Array:
        """Return a field's values, as a new array."""
        return self.episodes.snapshot.gather(name, self.rows[places])

    def numbers(self, name: str, places: Array | slice) -> Array:
        """Return float64[places, dimensions], with NaN for whatever is not finite or not real."""
        return numbers_at(self.episodes.snapshot, name, self.rows[places])

    def steps_of(self, places: Array) -> Array:
        """Return the steps that some ascending places of one episode belong to."""
        return np.asarray(self.step[places])

    def spans(self, name: str, places: range | None = None) -> Iterator[slice]:
        """Cut these places, or all, into pieces of a field that fit in memory."""
        places = range(len(self.rows)) if places is None else places
        size = row_bytes(self.signature[name])
        if size <= WIDEST:
            size *= 8  # Each byte may become a float64.
        count = max(2, rows_per_block(size))
        for start in places[::count]:
            yield slice(start, min(start + count, places.stop))

    def verdicts(self, name: str, judge: Callable[[slice], Array], reach: int = 0) -> Array:
        """Call `judge` on each span of a field, and join its answers, of which there is one for each place.

        It also gets up to `reach` places on either side of the span, and its answers for those are dropped.
        """
        pieces = []
        for span in self.spans(name):
            first = max(0, span.start - reach)
            answers = judge(slice(first, span.stop + reach))
            pieces.append(answers[span.start - first : span.stop - first])
        return np.concatenate(pieces)

    def runs(self, marked: Array) -> Iterator[slice]:
        """Yield each run of marked places within an episode."""
        goes_on = np.append(marked[1:] & marked[:-1] & self.follows[1:], False)
        firsts = np.flatnonzero(marked & ~np.roll(goes_on, 1))
        lasts = np.flatnonzero(marked & ~goes_on)
        return map(slice, firsts.tolist(), (lasts + 1).tolist())

    def findings(self, check: str, name: str, marked: Array, describe: Callable[[int], str]) -> Iterator[Finding]:
        """Yield a finding, mended by cutting, for each episode with marked places. `describe` gets the first."""
        places = np.flatnonzero(marked)
        field = self.signature[name]
        is_observation = bool(field.observation) or field.stream  # A trim keeps readings up to the step after it.
        for bad_places in split_where_changed(places, self.episode[places]):
            position = self.episode[bad_places[0]]
            bad_steps = self.steps_of(bad_places)
            steps = Steps(first=int(bad_steps[0]), last=int(bad_steps[-1]))
            message = describe(int(bad_places[0]))
            if steps.last - steps.first >= len(bad_steps):
                message += f" (on {len(bad_steps):,} of these steps)"
            remedy = cut_around(bad_steps, int(self.lengths[position]), is_observation)
            id_ = int(self.ids[position])
            ranges = stretches(bad_steps)
            yield Finding(check, message, episode=id_, field=name, steps=steps, ranges=ranges, remedy=remedy)


class ReadingsPart(Part):
    """The readings of one stream. A reading's step is the first that is not before it, or else the episode's last."""

    def __init__(self, episodes: Selection, pauses: Array, name: str) -> None:
        snapshot = episodes.snapshot
        portions = portions_of(snapshot.signature, name, episodes.records.T)
        episode, numbers = _numbered(portions.length)
        self._own = snapshot.own(name)
        self._own_rows = portions.start[episode] + numbers
        steps = [np.empty(0, np.int64)]
        for position in np.flatnonzero(portions.length).tolist():
            record = episodes.record(position)
            times = step_times(snapshot, record)
            assert times is not None
            readings = self._own.times.read(record.portions[name].start, record.portions[name].stop)
            steps.append(np.minimum(times.searchsorted(readings), record.length - 1))
        super().__init__(episodes, pauses, episode, np.concatenate(steps))

    def read(self, name: str, places: Array | slice) -> Array:
        return self._own.take(self._own_rows[places])

    def numbers(self, name: str, places: Array | slice) -> Array:
        return _finite_floats(self.read(name, places))

    def times(self) -> Array:
        """Return each reading's time in nanoseconds."""
        return self._own.times.take(self._own_rows)

    def steps_of(self, places: Array) -> Array:
        """A reading also belongs to the later steps that have no newer one."""
        position = self.episode[places[0]]
        first = self.firsts[position]
        own_steps = self.step[first : first + self.counts[position]]
        latest = first + own_steps.searchsorted(np.arange(self.lengths[position]), "right") - 1
        return np.union1d(self.step[places], np.flatnonzero(np.isin(latest, places)))


def in_parts(sizes: Array) -> list[Array]:
    """Return the positions of each part's episodes, given how many places each has."""
    return list(split_where_changed(np.arange(len(sizes)), np.cumsum(sizes) // _PART_STEPS)) if len(sizes) else []


def _numbered(counts: Array) -> tuple[Array, Array]:
    """Return for so many items of each episode, end to end, the episode's position and the item's number in it."""
    episode = np.repeat(np.arange(len(counts)), counts)
    return episode, np.arange(len(episode)) - (np.cumsum(counts) - counts)[episode]


def numbers_at(snapshot: Snapshot, name: str, rows: Array) -> Array:
    """Return float64[rows, dimensions] at rows of the steps, with NaN for whatever is not finite or not real."""
    values = _finite_floats(snapshot.gather(name, rows))
    return np.where(real_entries(snapshot, name, rows), values, np.nan) if name in snapshot.portioned else values


def _finite_floats(values: Array) -> Array:
    floats = values.reshape(len(values), -1).astype(np.float64)
    floats[np.isinf(floats)] = np.nan
    return floats
