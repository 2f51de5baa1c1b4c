"""Edits as values, which can be shown, sent as JSON, previewed and applied later. The doctor's findings carry them."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Literal, Self, get_args

import numpy as np

from episodestore.errors import NotFoundError, UsageError
from episodestore.fields.signature import lookup
from episodestore.storage.names import field_name, payload_arrays
from episodestore.storage.selection import Selection
from episodestore.wording import episodes_named, listing

Action = Literal["trim", "delete", "relabel", "drop-field", "scale"]

#: What each action cannot do without, besides `ids`.
_NEEDS = {"trim": ("start", "stop"), "drop-field": ("field",), "scale": ("field", "factors")}
_TYPES = {"summary": str, "seen": str, "start": int, "stop": int, "task": str, "ending": str, "field": str}


class StaleFixError(UsageError):
    """What a fix was worked out from has changed since."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fix:
    """An edit that `Writer.apply` makes, if the data is still as it was. What does not apply is None.

    Attributes:
        action: "trim", "delete", "relabel", "drop-field" or "scale".
        summary: What it does, in words.
        ids: The episodes that it changes. A field is dropped from all, and has none.
        start: The first step that a trim keeps.
        stop: The step after the last that it keeps.
        task: The new task.
        ending: The new ending, or the one that a trim keeps.
        field: The field to drop or scale.
        factors: What to multiply each entry of the field's last axis by.
        original: The episode of which a deleted one is a copy. It must still be there.
        seen: A hash of the data that the fix was worked out from.
    """

    action: Action
    summary: str
    ids: tuple[int, ...] = ()
    start: int | None = None
    stop: int | None = None
    task: str | None = None
    ending: str | None = None
    field: str | None = None
    factors: tuple[float, ...] | None = None
    original: int | None = None
    seen: str = ""

    @classmethod
    def from_json(cls, value: object) -> Self:
        """Return the fix of which this is the JSON, as `doctor --json` or `dataclasses.asdict` gives it."""
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(value, Mapping) or value.keys() - names or value.get("action") not in get_args(Action):
            raise UsageError(f"a fix has an action and any of {listing(names[1:])}; got {value!r:.80}")
        given = {name: item for name, item in value.items() if item is not None}
        for name in ("summary", "seen", *_NEEDS.get(given["action"], ())):
            if name not in given:
                raise UsageError(f"this fix lacks its {name!r}")
        for name, item in given.items():
            if not _fits(name, item):
                raise UsageError(f"a fix cannot have {item!r:.60} as its {name!r}")
        return cls(**{name: tuple(item) if isinstance(item, list) else item for name, item in given.items()})  # type: ignore[arg-type]


def _fits(name: str, item: object) -> bool:
    if name == "ids":
        return isinstance(item, list | tuple) and all(_fits("original", id_) for id_ in item)
    if name == "original":
        return type(item) is int and 0 <= item < 1 << 63
    if name == "factors":
        return isinstance(item, list | tuple) and all(type(one) in (int, float) and 0 < one < math.inf for one in item)
    return type(item) is _TYPES.get(name, str)


def sealed(fix: Fix, everything: Selection) -> Fix:
    """Return a fix that holds only for the data as it is in this whole store."""
    return dataclasses.replace(fix, seen=_hash(fix, everything))


def check_fresh(fix: Fix, everything: Selection) -> None:
    """Raise unless the data is as it was when the fix was sealed."""
    try:
        is_fresh = fix.seen == _hash(fix, everything)
    except NotFoundError:
        is_fresh = False
    if not is_fresh:
        what = episodes_named(_watched(fix)) if fix.ids else f"the field {fix.field!r}"
        raise StaleFixError(
            f"{what} changed since this fix was worked out ({fix.summary}); nothing was written, so look again"
        )


def _watched(fix: Fix) -> list[int]:
    return [*fix.ids] if fix.original is None else [*fix.ids, fix.original]


def _hash(fix: Fix, everything: Selection) -> str:
    """Labels count only where the fix sets them, so judging an episode does not spoil its trim."""
    snapshot = everything.snapshot
    if fix.field is not None:
        lookup(snapshot.fields, fix.field)
    positions = everything.positions_of(np.array(_watched(fix), np.int64)) if fix.ids else np.arange(len(everything))
    digest = hashlib.blake2b(everything.column("id")[positions].tobytes(), digest_size=8)
    if fix.task is not None:
        digest.update(everything.column("task")[positions].tobytes())
        return digest.hexdigest()
    if fix.ending is not None:
        digest.update(everything.column("ending")[positions].tobytes())
    digest.update(everything.column("length")[positions].tobytes())
    arrays = enumerate(payload_arrays(snapshot.signature))
    columns = [column for column, array in arrays if fix.field in (None, field_name(array))]
    for position in positions.tolist():
        digest.update(np.array(snapshot.checksums(position), np.int64)[columns].tobytes())
    return digest.hexdigest()
