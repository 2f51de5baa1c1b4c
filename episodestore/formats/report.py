"""What an import or an export did."""

import dataclasses
import os
from collections import Counter
from typing import Literal, NamedTuple

from episodestore.aliases import Json
from episodestore.fields.field import Field, field_to_json

NoteKind = Literal["skipped", "converted", "guessed", "warning"]


class Failure(NamedTuple):
    """An episode that could not be imported; `episode` is None where a whole file could not be read."""

    source: str
    episode: str | None
    error: str

    def __str__(self) -> str:
        is_whole_file = not self.episode or self.episode == os.path.basename(self.source)
        place = self.source if is_whole_file else f"{self.source}, {self.episode}"
        return f"{place}: {self.error}"


@dataclasses.dataclass
class Preview:
    """What a dry run would store. `finals` counts the episodes that have a final observation."""

    fields: dict[str, Field] = dataclasses.field(default_factory=dict)
    lengths: list[int] = dataclasses.field(default_factory=list)
    endings: Counter[str] = dataclasses.field(default_factory=Counter)
    tasks: Counter[str] = dataclasses.field(default_factory=Counter)
    finals: int = 0

    def to_json(self) -> dict[str, Json]:
        return vars(self) | {"fields": {name: field_to_json(field) for name, field in self.fields.items()}}


@dataclasses.dataclass
class Report:
    """What an import or an export did, and what it left out or changed.

    Attributes:
        formats: The formats that were read or written.
        episodes: How many episodes this run wrote.
        steps: How many steps those have.
        existing: How many episodes were stored already.
        failed: The `source`, `episode` and `error` of each one that `skip_bad` passed over.
        notes: How often each `(kind, text)` was noted. The kind is "skipped", "converted", "guessed" or "warning".
        version: The version that an import made, which `undo` takes. None if it changed nothing, and for an export.
        preview: After a dry run, what the store would get: its `fields`, and the episodes' `lengths`, `endings` and
            `tasks`. Else None.
    """

    formats: list[str] = dataclasses.field(default_factory=list)
    episodes: int = 0
    steps: int = 0
    existing: int = 0
    failed: list[Failure] = dataclasses.field(default_factory=list)
    notes: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    version: int | None = dataclasses.field(default=None, compare=False)
    preview: Preview | None = None

    def to_json(self) -> dict[str, Json]:
        """Return what `--json` prints: the same keys, with `notes` as a list of `kind`, `text` and `count`."""
        failed = [failure._asdict() for failure in self.failed]
        notes = [{"kind": kind, "text": text, "count": count} for (kind, text), count in self.notes.items()]
        found = vars(self) | {"failed": failed, "notes": notes}
        del found["preview"]
        return found | ({"preview": self.preview.to_json()} if self.preview else {})
