"""One topic of a bag, as a first pass finds it: its fields, and when its messages came."""

import array
import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.ros.bags import Entry
from episodestore.formats.ros.commands import is_command
from episodestore.formats.ros.forms import Forms
from episodestore.formats.ros.leaves import Reading, Unread, reading
from episodestore.formats.ros.pictures import PICTURE_TYPES, EmptyPictureError
from episodestore.formats.source import natural

SECOND = 10**9
_MOST_LISTED = 100
#: A steady topic is heard more often than this.
PAUSE = SECOND // 2
_LONGEST_BURST = 2 * SECOND


class Damage(NamedTuple):
    time: int
    why: str


class Timeline(NamedTuple):
    """When some of a topic's joints or transforms were heard. A topic that has none has one timeline for all."""

    parts: tuple[str, ...]
    times: Array


class Topic:
    """Call `survey` with each message, and then `settle`. Times are those of receipt, in nanoseconds."""

    def __init__(self, name: str, type: str) -> None:
        self.name = name
        self.type = type
        self.place = name.strip("/")
        self.is_picture = type in PICTURE_TYPES
        self.is_joint_state = type.endswith("/JointState")
        self.looks_like_command = is_command(name, type)
        self.frame_id = ""
        self.has_stamps = False
        self.forms: dict[str, Forms] = defaultdict(Forms)
        self.fields: dict[str, Field] = {}
        #: Why some leaves are not imported.
        self.unread: dict[str, str] = {}
        #: The first few messages that are left out, their number, and whether any was more than an empty picture.
        self.damage: list[Damage] = []
        self.damaged = 0
        self.has_lost_data = False
        #: The times of the first message, and of each that brought a new leaf or joint.
        self.arrivals: list[int] = []
        #: Whether a JointJog's numbers are for other joints in some messages than in others.
        self.jogs_other_joints = False
        self._jogged: tuple[str, ...] | None = None
        self._is_latched = False
        #: A number for each set of leaves that a message has brought, and each message's number.
        self._leaf_sets: dict[frozenset[str], int] = {}
        self._set_numbers = array.array("i")
        self._times = array.array("q")
        self._stamps = array.array("q")
        self._times_by_parts: dict[frozenset[str], array.array[int]] = {}

    def read(self, entry: Entry) -> Reading:
        """Take one of the topic's messages apart, or raise FormatError if it is damaged."""
        if entry.type != self.type:
            raise FormatError(f"it is a {entry.type}, and the topic's first message a {self.type}")
        return reading(entry.message())

    def survey(self, entry: Entry) -> None:
        if self._times and entry.time < self._times[-1]:
            raise FormatError(f"time runs backwards on {self.name} at {entry.time}; import each file alone")
        try:
            heard = self.read(entry)
        except FormatError as error:
            self._leave_out(entry.time, error)
            return
        is_news = not self._times
        for leaf, value in heard.leaves.items():
            if isinstance(value, Unread):
                self.unread[leaf] = value.why
            elif self.forms[leaf].add(value, entry.time):
                is_news = True
        if is_news:
            self.arrivals.append(entry.time)
        brought = frozenset(leaf for leaf, value in heard.leaves.items() if not isinstance(value, Unread))
        self._set_numbers.append(self._leaf_sets.setdefault(brought, len(self._leaf_sets)))
        self._is_latched |= entry.is_latched
        if self.type.endswith("/JointJog"):
            self._survey_jog(heard)
        self._times.append(entry.time)
        self._stamps.append(heard.stamp or 0)
        if heard.stamp is not None:
            self.has_stamps = True
            self.frame_id = heard.frame_id
        if heard.parts:
            self._times_by_parts.setdefault(heard.parts, array.array("q")).append(entry.time)

    def _survey_jog(self, heard: Reading) -> None:
        names = heard.leaves.get("/joint_names")
        jogged = tuple(names) if isinstance(names, np.ndarray) else ()
        self.jogs_other_joints |= self._jogged not in (None, jogged)
        self._jogged = jogged

    def _leave_out(self, time: int, error: FormatError) -> None:
        self.damaged += 1
        if not isinstance(error, EmptyPictureError):
            self.has_lost_data = True
        if len(self.damage) < _MOST_LISTED:
            self.damage.append(Damage(time, str(error)))

    def settle(self) -> None:
        """Find the fields. Raise FormatError if the frames or the joints do not fit one."""
        for leaf, forms in self.forms.items():
            try:
                field = forms.field()
            except FormatError as error:
                if self.is_picture or self.is_joint_state:
                    raise FormatError(f"{self.name}{leaf}: {error}; leave it out with {self.exclusion}") from None
                self.unread[leaf] = str(error)
                continue
            if field is not None:
                self.fields[leaf] = field

    def times_of(self, leaf: str) -> Array:
        """Return the times of the messages that give a leaf a value. One that lacks a list gives it no rows."""
        numbers = [number for leaves, number in self._leaf_sets.items() if leaf in leaves]
        if self.forms[leaf].is_list or len(numbers) == len(self._leaf_sets):
            return self.times
        return self.times[np.isin(self._set_numbers, numbers)]

    @property
    def is_steady(self) -> bool:
        return len(self.beats) > 3 and self.interval <= PAUSE

    @property
    def is_latched(self) -> bool:
        """Whether a message stands until the next. Many sensors are latched too, but they keep on sending."""
        keeps_sending = self.is_steady and np.ptp(self.times) > _LONGEST_BURST
        return self.name.endswith("tf_static") or (self._is_latched and not keeps_sending)

    @property
    def exclusion(self) -> str:
        return f"--exclude obs/{self.place}"

    @functools.cached_property
    def times(self) -> Array:
        return np.frombuffer(self._times, np.int64)

    @functools.cached_property
    def stamps(self) -> Array:
        return np.frombuffer(self._stamps, np.int64)

    @functools.cached_property
    def timelines(self) -> list[Timeline]:
        """One for each set of parts that always come together, such as each of two arms that share the topic."""
        if not self._times_by_parts:
            return [Timeline((), self.times)]
        bringers: dict[str, list[frozenset[str]]] = defaultdict(list)
        for parts in self._times_by_parts:
            for part in parts:
                bringers[part].append(parts)
        together: dict[tuple[frozenset[str], ...], list[str]] = defaultdict(list)
        for part in sorted(bringers, key=natural):
            together[tuple(bringers[part])].append(part)
        timelines = []
        for sets, names in together.items():
            times = np.sort(np.concatenate([self._times_by_parts[parts] for parts in sets]))
            timelines.append(Timeline(tuple(names), times))
        return timelines

    @functools.cached_property
    def beats(self) -> Array:
        """The times at which the topic as a whole is renewed, once for each round of its publishers."""
        if len(self.timelines) == 1:
            return self.times
        most = max(len(timeline.times) for timeline in self.timelines)
        busiest = [timeline.times for timeline in self.timelines if len(timeline.times) >= most - 1]
        return max(busiest, key=lambda times: int(times[0]))  # The last to speak in a round finds the others fresh.

    @functools.cached_property
    def interval(self) -> float:
        """The usual time between two beats."""
        return usual_interval(self.beats)


def usual_interval(times: Array) -> float:
    """Return the nanoseconds between these times, with no regard to gaps. It is infinite if no time passes."""
    waits = np.diff(times)
    if not waits.any():
        return np.inf
    median = float(np.median(waits))
    mean = float(waits[waits <= 5 * np.quantile(waits[waits > 0], 0.9, method="lower")].mean())
    # The median ignores lost messages, but is far off where they arrive in bursts.
    return median if mean / 1.5 < median < mean * 1.5 else mean
