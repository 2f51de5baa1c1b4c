"""What every check is given: the episodes to examine, and what each field is taken for.

| Role | Fields |
|---|---|
| Camera | Those whose `kind` is image or depth. Labels may rightly be empty or still. |
| Clock | One number a step, named `time`, `stamp` or `t`, or ending in `timestamp`, perhaps with a unit like `_ns`. |
| Counter | Clocks, names that end in `index`, `idx` or `id`, and those under `stamp/` and `age/`. |
| Action | `action`, `actions`, and the fields under them. |
| Reward | `reward` or `next.reward`. |
| Signal | Numeric observations and actions, and other floats except rewards, ending flags and `infos/...`. |
| State | The signals that are observations, or if there are none, all that are not actions. |
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.fields import roles
from episodestore.fields.field import Field, row_bytes
from episodestore.inspect.doctor.parts import WIDEST, Part, in_parts
from episodestore.inspect.doctor.scale import Scale
from episodestore.inspect.pace import known_rates
from episodestore.storage.extent import portions_of
from episodestore.storage.segments import Segment
from episodestore.storage.selection import Selection
from episodestore.storage.table import Record

_PAUSE_STEPS = 10
_PAUSE_SECONDS = 0.5
#: A dimension whose usual step is over this share of its range is noise.
NOISY = 0.15

#: What was found in episodes' frames, which a caller keeps from one call to the next.
Memo = dict[Hashable, Any]
T = TypeVar("T")


class DoctorInput:
    """At least one episode, and the names of the fields in each role.

    Attributes:
        usual: The episodes that say what is usual; by default, the same.
        rates: For each episode, its steps a second, or NaN.
        pauses: For each episode, the fewest steps for which standing still is more than a pause.
        movers: The states, and the actions that are signals.
    """

    def __init__(self, episodes: Selection, *, usual: Selection | None = None, memo: Memo | None = None) -> None:
        self.episodes = episodes
        self.usual = episodes if usual is None else usual
        self.memo = memo
        self.signature = episodes.signature
        self.num_steps = int(episodes.column("length").sum())
        self.rates = known_rates(episodes)
        steps_in_time = np.round(self.rates * _PAUSE_SECONDS)
        self.pauses = np.fmax(_PAUSE_STEPS, steps_in_time).astype(np.int64)
        self.shortest_pause = int(self.pauses.min())
        self._scales: dict[tuple[str, bool], Scale] = {}

        per_step = {name: field for name, field in self.signature.items() if not field.per_episode and row_bytes(field)}
        numeric = {name: field for name, field in per_step.items() if _is_plain_numbers(field)}
        scalars = [name for name, field in numeric.items() if field.shape in ((), (1,))]
        self.cameras = [name for name, field in per_step.items() if roles.kind_of(field) in ("image", "depth")]
        self.clocks = [name for name in scalars if roles.named_like_clock(name)]
        self.counters = [name for name in self.signature if name in self.clocks or roles.named_like_counter(name)]
        self.actions = roles.action_names(per_step)
        self.reward = roles.reward_name(self.signature)
        self.numbers = list(numeric)
        self.signals = [name for name in numeric if self._is_signal(name)]
        sensed = [name for name in self.signals if name not in self.actions]
        self.states = [name for name in sensed if numeric[name].observation] or sensed
        self.movers = self.states + [name for name in self.actions if name in self.signals]

    def _is_signal(self, name: str) -> bool:
        """Say whether a numeric field is something that the robot sensed or did."""
        field = self.signature[name]
        if name in self.counters:
            return False
        if field.observation or name in self.actions:
            return True
        return field.dtype.kind == "f" and not roles.named_like_outcome(name) and not roles.named_like_info(name)

    def is_needed(self, name: str) -> bool:
        """Say whether training cannot do without a field. A wrong yes costs little."""
        return roles.hints_at_action(name) or name in self.clocks or roles.named_like_outcome(name)

    def segments(self, record: Record) -> list[Segment]:
        """Return an episode's labelled segments, under whatever name."""
        return [one for named in self.episodes.snapshot.segments(record.attrs).values() for one in named]

    def scale(self, name: str, *, of_readings: bool = False) -> Scale:
        """Return what is usual for a numeric field, by step or for a stream's readings. It is worked out once."""
        if (name, of_readings) not in self._scales:
            self._scales[name, of_readings] = Scale(self.usual, name, of_readings=of_readings)
        return self._scales[name, of_readings]

    def motion_limits(self, names: list[str], *, of_width: float, of_change: float) -> dict[str, Array]:
        """Return for each dimension how far is a motion: a share of its range or of a large step, whichever is less.

        Where some dimensions are smooth, those that are mere noise tell nothing, and their limit is infinite.
        """
        scales = {name: self.scale(name) for name in names}
        is_noise = {name: scale.usual_change > NOISY * scale.width for name, scale in scales.items()}
        any_smooth = any(((scale.usual_change > 0) & ~is_noise[name]).any() for name, scale in scales.items())
        limits = {}
        for name, scale in scales.items():
            limit = np.minimum(scale.width * of_width, scale.large_change * of_change)
            limits[name] = np.where(is_noise[name] & any_smooth, np.inf, limit)
        return limits

    def remembered(self, question: Hashable, episodes: Selection, position: int, answer: Callable[[], T]) -> T:
        """Return the answer to a question about one episode's values, from the memo if they have not changed."""
        if self.memo is None:
            return answer()
        record = episodes.record(position)
        checksums = episodes.snapshot.checksums(position if episodes.chosen is None else episodes.chosen[position])
        state = (record.length, record.final, *checksums)
        known = self.memo.get((question, record.id))
        if known is None or known[0] != state:
            known = self.memo[question, record.id] = (state, answer())
        found: T = known[1]
        return found

    def parts(self) -> Iterator[Part]:
        """Yield all steps in parts."""
        for episodes, pauses in self._groups(self.episodes.column("length")):
            yield Part.of_steps(episodes, pauses, with_finals=False)

    def parts_of(self, name: str, *, with_finals: bool = False) -> Iterator[Part]:
        """Yield all of a field's real values in parts: a stream's readings, or the steps that have one."""
        field = self.signature[name]
        sizes = self.episodes.column("length")
        if field.stream:
            sizes = portions_of(self.episodes.snapshot.signature, name, self.episodes.records.T).length
        for episodes, pauses in self._groups(sizes):
            part = Part.of_field(episodes, pauses, name, with_finals=with_finals)
            if len(part.rows):
                yield part

    def _groups(self, sizes: Array) -> Iterator[tuple[Selection, Array]]:
        for positions in in_parts(sizes):
            yield self.episodes.subset(positions), self.pauses[positions]


def _is_plain_numbers(field: Field) -> bool:
    """Say whether each dimension of a value is a quantity of its own."""
    return field.dtype.kind in "iuf" and not field.ragged and not roles.is_picture(field) and row_bytes(field) <= WIDEST
