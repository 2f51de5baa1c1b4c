"""What the history records of a version, and how it is written as text.

Rows never change, so a version is no more than the arrays that it had and how many rows each had.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.storage.commit import Commit
from episodestore.storage.names import all_arrays
from episodestore.wording import episodes_named


@dataclasses.dataclass
class Edit:
    """One thing that a user did, and that `undo` takes back as a whole. An import's commits share one."""

    summary: str
    #: The first version of the edit that this one takes back, or 0.
    undoes: int = 0
    #: Whether it gives a field new values in chosen episodes only, so that the field still means what it did.
    partial: bool = False
    #: The version whose content it brings back, if it is a restore.
    restores: int | None = None
    #: The version that its first commit made, once there is one.
    first_version: int = 0
    #: The version that its latest commit made. It stays None if the edit changes nothing.
    last_version: int | None = None


class Schema(NamedTuple):
    """A version's fields, its label names, and the uid of each of its arrays by name. Versions share these."""

    signature: Signature
    uids: dict[str, int]
    labels: tuple[str, ...]

    @classmethod
    def of(cls, commit: Commit) -> "Schema":
        uids = {name: commit.arrays[name].uid for name in all_arrays(commit.signature)}
        return cls(signature=commit.signature, uids=uids, labels=commit.labels)

    def same_as(self, other: "Schema") -> bool:
        """Unlike `==`, this tells the order of the fields, and their kinds."""
        return self == other and _kinds(self.signature) == _kinds(other.signature)

    def to_text(self) -> str:
        return json.dumps({"signature": signature_to_json(self.signature), "uids": self.uids, "labels": self.labels})

    @classmethod
    def from_text(cls, text: str) -> "Schema":
        content = json.loads(text)
        signature = signature_from_json(content["signature"])
        return cls(signature=signature, uids=content["uids"], labels=tuple(content["labels"]))


def _kinds(signature: Signature) -> list[tuple[str, object]]:
    return [(name, field.kind) for name, field in signature.items()]


class Entry(NamedTuple):
    """One version. Its summary holds no user's text but names of fields, so that what is deleted can be erased."""

    version: int
    #: Seconds since 1970, or 0 if that is not known.
    time: float
    summary: str
    #: The first version of the edit that this one belongs to. It is 0 if this is no edit, as with recording.
    edit: int
    #: The `edit` that this version takes back, or 0.
    undoes: int
    #: A row of SCHEMAS.
    schema: int
    first_id: int
    next_id: int
    #: The start and the stop of each array, in the order of `all_arrays`.
    rows: list[tuple[int, int]]
    #: True if the edit is `Edit.partial`.
    partial: bool | None = None
    #: The version that a restore went back to.
    restores: int | None = None
    #: In the tag of a view: its episodes, as runs of ids (first, stop).
    ids: list[tuple[int, int]] | None = None
    #: In the tag of a view of segments: the label's name, and the (id, start) of each segment.
    segments: tuple[str, list[tuple[int, int]]] | None = None

    def to_text(self) -> str:
        content = {name: value for name, value in self._asdict().items() if value is not None}
        return json.dumps(content, separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> "Entry":
        return cls(**json.loads(text))


def with_added(summary: str, ids: Sequence[int]) -> str:
    """Return an edit's summary, naming these as the episodes that it added."""
    action = summary.partition(", adding ")[0]
    return f"{action}, adding {episodes_named(ids)}" if ids else summary


def entry_for(commit: Commit, *, schema: int, time: float, summary: str, edit: Edit | None = None) -> Entry:
    """Return the entry of a commit's version."""
    return Entry(
        version=commit.version,
        time=time,
        summary=summary,
        edit=(edit.first_version or commit.version) if edit else 0,
        undoes=edit.undoes if edit else 0,
        partial=True if edit and edit.partial else None,
        restores=edit.restores if edit else None,
        schema=schema,
        first_id=commit.first_id,
        next_id=commit.next_id,
        rows=rows_of(commit),
    )


def with_standing(newest_first: Iterable[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Yield each entry, and whether it is of an edit that stands: no undo or restore that stands has taken it back."""
    undone: set[int] = set()
    restored = math.inf
    for entry in newest_first:
        stands = bool(entry.edit) and entry.edit not in undone and entry.version <= restored
        if stands:
            undone.add(entry.undoes)
        if stands and entry.restores is not None:
            restored = entry.restores
        yield entry, stands


def rows_of(commit: Commit) -> list[tuple[int, int]]:
    return [(commit.arrays[name].start, commit.arrays[name].stop) for name in all_arrays(commit.signature)]
