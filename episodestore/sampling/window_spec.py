"""What a window is: for each key, a field's steps at fixed offsets from the anchor."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers, whole_number
from episodestore.errors import UsageError
from episodestore.fields.signature import Signature, flatten, lookup
from episodestore.sampling.choices import PADS, choices_by_key
from episodestore.sampling.limits import MOST_STEPS
from episodestore.sampling.offsets import OffsetRows, rows_at
from episodestore.sampling.plan import Anchors, Plan, Read, RowSource

#: Offsets stay below this, so that adding one to a row's number cannot overflow.
_OFFSET_LIMIT = 1 << 53


class Window(NamedTuple):
    """What one key reads."""

    field: str
    #: One offset, with no axis, or a flat array of them.
    offsets: Array
    #: Whether the offset is a plain 0, which needs no padding and has no mask.
    is_anchor: bool
    is_observation: bool
    is_per_episode: bool
    #: Equal for windows that have the same rows, which are then worked out once.
    rows_key: tuple[int, bytes, bool]


class WindowSpec:
    """A `SampleSpec` of windows. Its arguments are those of `Windows`."""

    def __init__(
        self,
        signature: Signature,
        offsets: Mapping[str, object],
        *,
        pad: str | Mapping[str, str],
        skip_first: int,
        skip_last: int,
        anchors: str | None,
    ) -> None:
        if not isinstance(offsets, Mapping) or not offsets:
            raise UsageError(f"offsets must be a dict such as {{'action': range(16)}}, got {offsets!r:.60}")
        self.windows = {key: _window(signature, key, given) for key, given in flatten(offsets).items()}
        self.fields = [window.field for window in self.windows.values()]
        flat_pad = flatten(pad) if isinstance(pad, Mapping) else pad
        self.pads = choices_by_key(flat_pad, list(self.windows), PADS, what="pad", keys_are="the entries are")
        self.skip_first = whole_number(skip_first, "skip_first")
        self.skip_last = whole_number(skip_last, "skip_last")
        self.settings: dict[str, object] = {
            "offsets": {key: (window.field, window.offsets.tolist()) for key, window in self.windows.items()},
            "pad": self.pads,
            "skip_first": self.skip_first,
            "skip_last": self.skip_last,
            "anchors": anchors,
        }

    def plan(self, at: Anchors, source: RowSource) -> Plan:
        reads = {}
        shared: dict[tuple[int, bytes, bool], OffsetRows] = {}
        for key, window in self.windows.items():
            if window.is_anchor:
                reads[key] = Read(window.field, at["slot"] if window.is_per_episode else at["start"] + at["step"])
                continue
            if window.rows_key not in shared:
                shared[window.rows_key] = rows_at(at, window.offsets, observation=window.is_observation)
            rows, real, broken = shared[window.rows_key]
            reads[key] = Read(window.field, rows, real, broken, zero=self.pads[key] == "zero")
        return Plan(reads, {})

    def spacing(self, key: str) -> float:
        """Return how many steps lie between one value of a key's window and the next, on average."""
        offsets = self.windows[key].offsets
        return float(np.ptp(offsets)) / max(1, offsets.size - 1)


def _window(signature: Signature, key: str, given: object) -> Window:
    """Return the window for a value of `offsets=`: the offsets of the field `key`, or a pair of field and offsets."""
    name = key
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str):
        name, given = given
    field = lookup(signature, name)
    offsets = _as_array(key, given)
    if key.startswith(("mask/", "sample/")):
        raise UsageError(f"{key!r}: batches use the names that start with mask/ and sample/; rename the entry")
    if offsets.ndim > 1 or not offsets.size or max(int(offsets.max()), -int(offsets.min())) >= _OFFSET_LIMIT:
        raise UsageError(f"the offsets of {key!r} must be a number or a flat sequence of some, got {given!r:.60}")
    is_anchor = offsets.ndim == 0 and int(offsets) == 0
    if field.per_episode and not is_anchor:
        raise UsageError(f"{name!r} has one value an episode, so its offset can only be a plain 0")
    return Window(
        field=name,
        offsets=offsets,
        is_anchor=is_anchor,
        is_observation=bool(field.observation),
        is_per_episode=field.per_episode,
        rows_key=(offsets.ndim, offsets.tobytes(), bool(field.observation)),
    )


def _as_array(key: str, given: object) -> Array:
    """Return the offsets as a new array, without spelling out a range that is too long."""
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "__array__"):
        given = list(itertools.islice(given, MOST_STEPS + 1))
    offsets = integers(given, f"the offsets of {key!r}")
    if offsets.size > MOST_STEPS:
        raise UsageError(f"the window of {key!r} may have at most {MOST_STEPS:,} offsets, and has more; shorten it")
    return offsets.copy()
