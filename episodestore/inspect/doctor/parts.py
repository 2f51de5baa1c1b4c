"""A few whole episodes at a time, end to end, so that a check works on arrays of a bounded size."""

from collections.abc import Callable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import row_bytes
from episodestore.inspect.doctor.findings import Delete, Finding, Remedy, Steps, Trim
from episodestore.inspect.series import rows_per_block, split_where_changed
from episodestore.storage.selection import Selection

#: Values of more bytes, such as point clouds, have no dimensions with a meaning of their own.
WIDEST = 32 << 10
#: The share of an episode that a trim must keep. With less, the episode is deleted.
_WORTH_KEEPING = 0.75


class Part:
    """Whole episodes, with or without their final observations. A *place* is a position among all their rows.

    Attributes:
        ids: For each episode, its id.
        lengths: For each episode, its number of steps.
        pauses: For each episode, the steps of a pause.
        firsts: For each episode, its first place.
        episode: For each place, the position of its episode in the part.
        step: For each place, its step.
        rows: For each place, its row in the store.
    """

    def __init__(self, episodes: Selection, pauses: Array, *, with_finals: bool) -> None:
        self.episodes = episodes
        self.signature = episodes.signature
        self.pauses = pauses
        self.ids = episodes.column("id")
        self.lengths = episodes.column("length")
        counts = self.lengths + episodes.column("final") if with_finals else self.lengths
        self.firsts = np.cumsum(counts) - counts
        self.episode = np.repeat(np.arange(len(episodes)), counts)
        self.step = np.arange(len(self.episode)) - self.firsts[self.episode]
        self.rows = episodes.column("start")[self.episode] + self.step

    def read(self, name: str, places: Array | slice) -> Array:
        """Return a field's values, as a new array."""
        return self.episodes.snapshot.gather(name, self.rows[places])

    def numbers(self, name: str, places: Array | slice) -> Array:
        """Return float64[places, dimensions], with NaN for whatever is not finite."""
        values = self.read(name, places)
        values = values.reshape(len(values), -1).astype(np.float64)
        values[np.isinf(values)] = np.nan
        return values

    def spans(self, name: str) -> Iterator[slice]:
        """Cut the places into pieces of a field that fit in memory."""
        size = row_bytes(self.signature[name])
        if size <= WIDEST:
            size *= 8  # Each byte may become a float64.
        count = max(2, rows_per_block(size))
        for start in range(0, len(self.rows), count):
            yield slice(start, min(start + count, len(self.rows)))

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
        goes_on = np.append(marked[1:] & marked[:-1] & (self.step[1:] > 0), False)
        firsts = np.flatnonzero(marked & ~np.roll(goes_on, 1))
        lasts = np.flatnonzero(marked & ~goes_on)
        return map(slice, firsts.tolist(), (lasts + 1).tolist())

    def findings(self, check: str, name: str, marked: Array, describe: Callable[[int], str]) -> Iterator[Finding]:
        """Yield a finding, mended by cutting, for each episode with marked places. `describe` gets the first."""
        places = np.flatnonzero(marked)
        is_observation = bool(self.signature[name].observation)
        for bad_places in split_where_changed(places, self.episode[places]):
            position = self.episode[bad_places[0]]
            bad_steps = self.step[bad_places]
            steps = Steps(first=int(bad_steps[0]), last=int(bad_steps[-1]))
            message = describe(int(bad_places[0]))
            if steps.last - steps.first >= len(bad_steps):
                message += f" (on {len(bad_steps):,} of these steps)"
            remedy = _cutting(bad_steps, int(self.lengths[position]), is_observation)
            yield Finding(check, message, episode=int(self.ids[position]), field=name, steps=steps, remedy=remedy)


def _cutting(bad_steps: Array, length: int, is_observation: bool) -> Remedy:
    """Trim to the longest clean stretch if that is most of the episode, and else delete it."""
    starts = np.append(0, bad_steps + 1)
    # The step after a trimmed end becomes the final observation, so it must be clean too.
    stops = np.append(bad_steps - 1 if is_observation else bad_steps, length)
    longest = (stops - starts).argmax()
    trim = Trim(start=int(starts[longest]), stop=int(stops[longest]))
    return trim if trim.stop - trim.start >= _WORTH_KEEPING * length else Delete()
