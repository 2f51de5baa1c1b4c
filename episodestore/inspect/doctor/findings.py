"""What the doctor can find, and the edits that it can advise."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array

Level = Literal["error", "warning", "note"]


class Check(NamedTuple):
    """How a report presents one kind of finding."""

    level: Level
    title: str
    advice: str = ""


_MOST_RANGES = 100
_IF_HELD = "Samples mask what is stale. A stream that is sent only when it changes needs max_age=math.inf."

#: Gravest first, which is the order of a report. Idle steps follow every check whose command names steps.
CHECKS = {
    "not-finite": Check("error", "NaN or infinity"),
    "units": Check("warning", "Other units than the rest"),
    "black-camera": Check("warning", "Black camera"),
    "black-final": Check("warning", "Black final frames"),
    "frozen-camera": Check("warning", "Frozen camera"),
    "duplicate": Check("warning", "Duplicate episodes"),
    "spike": Check("warning", "Spikes"),
    "time-gap": Check("warning", "Gaps in time"),
    "stream-gap": Check("warning", "Gaps in a stream", advice=_IF_HELD),
    "late-start": Check("warning", "Streams that start late"),
    "early-stop": Check("warning", "Streams that stop early", advice=_IF_HELD),
    "drift": Check(
        "warning",
        "Streams that drift",
        advice="Give all sensors the times of one clock. Writer.update_field can give a stream other times.",
    ),
    "idle": Check("warning", "Idle steps"),
    "lost-reward": Check(
        "warning",
        "Final rewards that Transitions leaves out",
        advice="Their step has no next observation and does not terminate. If the episodes did end there:",
    ),
    "task-spelling": Check("warning", "One task under two names"),
    "length": Check("note", "Outlying lengths", advice="Look at them with `episodestore show` first."),
    "last-reward": Check(
        "note",
        "Last rewards that Transitions leaves out",
        advice="Their step has no next observation; when recording, pass final= to keep it.",
    ),
    "constant": Check(
        "note", "Dimensions that never move", advice="Do not divide by their standard deviation, which is 0."
    ),
    "unbalanced": Check(
        "note", "Unbalanced tasks", advice='Sampler(order="random", weights="task") draws them evenly.'
    ),
}


@dataclasses.dataclass(frozen=True)
class Delete:
    """Delete the episode, for a fault of its own."""


@dataclasses.dataclass(frozen=True)
class DeleteCopy:
    """Delete the episode, since the one with the id `original` is the same."""

    original: int


@dataclasses.dataclass(frozen=True)
class Cut:
    """Keep one of these clean stretches, or none. `cutting` chooses, once all of the episode's findings are known."""

    starts: Array
    stops: Array


def cut_around(bad_steps: Array, length: int, is_observation: bool) -> Cut:
    # The step after a trimmed end becomes the final observation, so it must be clean too.
    stops = bad_steps - 1 if is_observation else bad_steps
    return Cut(starts=np.append(0, bad_steps + 1), stops=np.append(stops, length))


@dataclasses.dataclass(frozen=True)
class Trim:
    """Keep the episode's steps from `start` up to `stop`."""

    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class TrimIdle:
    """Keep these steps of the episode, and its ending, as `trim --idle` does."""

    kept: range


@dataclasses.dataclass(frozen=True)
class Terminate:
    """Mark the episode as terminated."""


@dataclasses.dataclass(frozen=True)
class DropField:
    """Drop the field from the whole store."""


@dataclasses.dataclass(frozen=True)
class RenameTask:
    """Give all episodes of one task another."""

    old: str
    new: str


@dataclasses.dataclass(frozen=True)
class Convert:
    """Multiply these dimensions of the field, in the episode."""

    factor: float
    dimensions: tuple[int, ...]


Remedy = Convert | Cut | Delete | DeleteCopy | Trim | TrimIdle | Terminate | DropField | RenameTask


class Steps(NamedTuple):
    """A stretch of an episode, with both ends. The final observation is step T."""

    first: int
    last: int


def stretches(steps: Array) -> list[Steps]:
    """Return ascending steps as stretches. Of very many, the nearest are joined."""
    gaps = np.diff(steps)
    breaks = np.flatnonzero(gaps > 1)
    breaks = np.sort(breaks[np.argsort(-gaps[breaks], kind="stable")[: _MOST_RANGES - 1]])
    return list(map(Steps, steps[np.append(0, breaks + 1)].tolist(), steps[np.append(breaks, -1)].tolist()))


@dataclasses.dataclass
class Finding:
    """One fault. `check` is a key of `CHECKS`, and `episode` an id. What does not apply is None.

    One that is about several episodes has their ids as `episodes`. If not all of `steps` are at fault, `ranges` are.
    """

    check: str
    message: str
    _: dataclasses.KW_ONLY
    episode: int | None = None
    field: str | None = None
    steps: Steps | None = None
    episodes: list[int] | None = None
    ranges: list[Steps] | None = None
    remedy: Remedy | None = None

    def withdraw_remedy(self, remark: str = "") -> None:
        """Take back a remedy that would do harm. The remark, which says why, ends the message."""
        self.remedy = None
        self.message += remark
