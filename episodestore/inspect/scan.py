"""Passes over a store's rows, for the doctor. Memory follows the episodes and the longest one, not the store."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.display.pictures import picture_fields
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import action_names, reward_name
from episodestore.inspect.pace import episode_rates
from episodestore.inspect.series import BLOCK_BYTES
from episodestore.store.store import Store

_PART_STEPS = 1 << 17
_SAMPLE_BYTES = 8 << 20
#: Wider values, such as point clouds, have no dimensions with a meaning of their own.
_WIDEST = 4096 * 8

_CLOCK = re.compile(r"(.*[/.])?(\w*time_?stamps?|times?|stamp|t)(_(s|sec|ms|us|ns))?", re.IGNORECASE)
_COUNTER = re.compile(r"(.*[/._])?(index|idx|id)|(stamp|age)/.*")
_OUTCOME = re.compile(r"(.*[/._])?(rewards?|returns?|discounts?|dones?|terminals?|timeouts?|success)")
_INFO = re.compile(r"infos?/.*")


@dataclasses.dataclass
class Finding:
    """One fault. `steps` are its first and last; the final observation is step T."""

    check: str
    message: str
    episode: int | None = None
    field: str | None = None
    steps: tuple[int, int] | None = None
    #: The remedy: ("delete",), ("delete", the id that it copies), ("trim", start, stop), ("terminate",), ("drop",)
    #: or ("relabel", old task, new task).
    remedy: tuple[Any, ...] = ()


class Subject:
    """A store, and what each of its fields is for, as far as names and types tell."""

    def __init__(self, store: Store) -> None:
        self.store, self.signature = store, store.signature
        fields = {name: field for name, field in self.signature.items() if not field.per_episode and row_bytes(field)}
        self.cameras = picture_fields(fields)
        numeric = {
            name: field
            for name, field in fields.items()
            if field.dtype.kind in "iuf"
            and not field.ragged
            and name not in self.cameras
            and row_bytes(field) <= _WIDEST
        }
        self.clocks = [name for name, field in numeric.items() if _CLOCK.fullmatch(name) and field.shape in ((), (1,))]
        #: Fields that differ between two copies of one episode.
        self.counters = [name for name in self.signature if name in self.clocks or _COUNTER.fullmatch(name)]
        self.actions = action_names(fields)
        self.reward = reward_name(self.signature)
        outcomes = [name for name in fields if _OUTCOME.fullmatch(name) or _INFO.fullmatch(name)]
        #: What the robot sensed or did.
        self.signals = [
            name
            for name, field in numeric.items()
            if name not in self.counters
            and (field.observation or name in self.actions or (field.dtype.kind == "f" and name not in outcomes))
        ]
        others = [name for name in self.signals if name not in self.actions]
        self.states = [name for name in others if numeric[name].observation] or others
        #: For each episode, the fewest steps for which standing still is more than a pause.
        self.pauses = np.fmax(10, np.round(episode_rates(store) / 2)).astype(np.int64)
        self.pause = int(self.pauses.min())
        self._scales: dict[str, Scale] = {}

    def is_needed(self, name: str) -> bool:
        """Say whether training cannot do without a field. A wrong yes costs little, so any hint of an action counts."""
        return "action" in name.casefold() or name in self.clocks or bool(_OUTCOME.fullmatch(name))

    def scale(self, name: str) -> "Scale":
        if name not in self._scales:
            self._scales[name] = Scale(self.store, name)
        return self._scales[name]

    def limits(self, names: list[str], of_width: float, of_change: float) -> dict[str, Array]:
        """Return for each dimension how far is a motion: a share of its range or of a large step, whichever is less.

        Where some dimensions are smooth, those that are mere noise tell nothing, and have no limit.
        """
        scales = {name: self.scale(name) for name in names}
        noise = {name: scale.usual_change > 0.15 * scale.width for name, scale in scales.items()}
        smooth = any(((scale.usual_change > 0) & ~noise[name]).any() for name, scale in scales.items())
        limits = {name: np.minimum(s.width * of_width, s.large_change * of_change) for name, s in scales.items()}
        return {name: np.where(noise[name] & smooth, np.inf, limit) for name, limit in limits.items()}

    def parts(self, name: str | None = None) -> Iterator["Part"]:
        """Yield all episodes in parts; with the name of an observation field, final observations too."""
        final = name is not None and bool(self.signature[name].observation)
        ends = np.cumsum(self.store.episodes["length"])
        cuts = [0, *(np.flatnonzero(np.diff(ends // _PART_STEPS)) + 1).tolist(), len(ends)]
        for start, stop in itertools.pairwise(cuts):
            yield Part(self.store[start:stop], self.pauses[start:stop], final)


class Part:
    """Whole episodes, end to end. A place is a position among their rows."""

    def __init__(self, store: Store, pauses: Array, final: bool = False) -> None:
        self.pauses = pauses
        self.store, self.ids, self.lengths = store, store.episodes["id"], store.episodes["length"]
        counts = self.lengths + store.episodes["has_final"] * final
        #: For each episode its first place; for each place its episode, its step, and its row in the store.
        self.firsts = np.cumsum(counts) - counts
        self.episode = np.repeat(np.arange(len(store)), counts)
        self.step = np.arange(len(self.episode)) - self.firsts[self.episode]
        self.rows = store.episodes["start"][self.episode] + self.step

    def read(self, name: str, places: Array | slice) -> Array:
        return self.store._snapshot.gather(name, self.rows[places])

    def numbers(self, name: str, places: Array | slice) -> Array:
        """Return float64[places, dimensions], with NaN for whatever is not finite."""
        values = self.read(name, places)
        values = values.reshape(len(values), -1).astype(np.float64)
        values[np.isinf(values)] = np.nan
        return values

    def spans(self, name: str) -> Iterator[slice]:
        """Cut the places into pieces of a field that fit in memory."""
        field = self.store._snapshot.signature[name]
        size = max(2, BLOCK_BYTES // max(64, row_bytes(field) * (1 if row_bytes(field) > _WIDEST else 8)))
        return (slice(at, min(at + size, len(self.rows))) for at in range(0, len(self.rows), size))

    def each(self, name: str, judge: Callable[[slice], Array], reach: int = 0) -> Array:
        """Join one verdict for each place. `judge` also gets up to `reach` places on either side of its piece."""
        verdicts = []
        for span in self.spans(name):
            first = max(0, span.start - reach)
            verdicts.append(judge(slice(first, span.stop + reach))[span.start - first : span.stop - first])
        return np.concatenate(verdicts)

    def runs(self, marked: Array) -> tuple[Array, Array]:
        """Return the first place and the size of each run of marked places within an episode."""
        joined = np.append(marked[1:] & marked[:-1] & (self.step[1:] > 0), False)
        firsts = np.flatnonzero(marked & ~np.roll(joined, 1))
        return firsts, np.flatnonzero(marked & ~joined) - firsts + 1

    def findings(self, check: str, name: str, marked: Array, message: Callable[[int], str]) -> Iterator[Finding]:
        """Yield a finding for each episode with marked places. `message` describes the first of them."""
        places = np.flatnonzero(marked)
        for bad in np.split(places, np.flatnonzero(np.diff(self.episode[places])) + 1) if len(places) else ():
            at, steps = self.episode[bad[0]], self.step[bad]
            first, last = int(steps[0]), int(steps[-1])
            count = f" (on {len(steps):,} of these steps)" * (last - first >= len(steps))
            remedy = _around(steps, int(self.lengths[at]), bool(self.store._snapshot.signature[name].observation))
            yield Finding(check, message(int(bad[0])) + count, int(self.ids[at]), name, (first, last), remedy)


def _around(bad: Array, length: int, observation: bool) -> tuple[str | int, ...]:
    """Trim to the longest clean stretch if that is most of the episode, and else delete it."""
    starts = np.append(0, bad + 1)
    # The step after a trimmed end becomes the final observation, so it must be clean too.
    stops = np.append(bad - observation, length)
    start, stop = (int(edges[(stops - starts).argmax()]) for edges in (starts, stops))
    return ("trim", start, stop) if stop - start >= 0.75 * length else ("delete",)


class Scale:
    """What is usual for each dimension of a numeric field, from an even sample of steps and their successors."""

    def __init__(self, store: Store, name: str) -> None:
        snapshot, episodes = store._snapshot, store.episodes
        ends = np.cumsum(episodes["length"] - 1)
        count = min(int(ends[-1]), 20_000, max(64, _SAMPLE_BYTES // (8 * row_bytes(store.signature[name]))))
        picks = np.arange(count) if count == ends[-1] else np.random.default_rng(0).integers(0, ends[-1], count)
        at = ends.searchsorted(picks, "right")
        rows = episodes["start"][at] + episodes["length"][at] - 1 - (ends[at] - picks)
        width = snapshot.signature[name].shape
        here, there = (snapshot.gather(name, rows + ahead).reshape(count, int(np.prod(width))) for ahead in (0, 1))
        values, changes = here.astype(np.float64), np.abs(change(here, there))
        # Garbage may be common, as in each episode's first step, but it is not usual.
        wild = 10_000 * np.fmax.reduce(_ranked(np.abs(values), 0.9), initial=1)
        values[np.abs(values) > wild] = changes[changes > wild] = np.nan
        #: 98% of the values lie within `width` below `high`.
        self.high = _ranked(values, 0.99, 2)
        self.width = self.high + _ranked(-values, 0.99, 2)
        self.usual_change, self.large_change = _ranked(changes, 0.5), _ranked(changes, 0.99, 4)


def _ranked(values: Array, share: float, spared: int = 0) -> Array:
    """Return a quantile of each column's finite values, with at least `spared` of them above it."""
    finite = np.isfinite(values)
    ordered = np.sort(np.vstack([np.where(finite, values, np.nan), np.full(values.shape[1], np.nan)]), axis=0)
    last = finite.sum(axis=0) - 1
    ranks = np.minimum(last * share, np.maximum(last - spared, last / 2)).astype(np.int64)
    return np.asarray(ordered[np.maximum(ranks, 0), np.arange(values.shape[1])])


def change(before: Array, after: Array) -> Array:
    """Subtract, in float64. Nanosecond clocks are subtracted first, since they have more digits than a float."""
    if before.dtype.kind in "iu":
        return np.asarray(after.astype(np.int64) - before.astype(np.int64), np.float64)
    return np.asarray(after.astype(np.float64) - before)
