"""What an import or an export did."""

import dataclasses
from collections import Counter
from typing import Any, NamedTuple


class Failure(NamedTuple):
    """An episode that could not be imported; `episode` is None where a whole file could not be read."""

    source: str
    episode: str | None
    error: str

    def __str__(self) -> str:
        return f"{self.source}{f', {self.episode}' if self.episode else ''}: {self.error}"


@dataclasses.dataclass
class Report:
    """`episodes` and `steps` were written; `existing` were stored by an earlier run.

    `notes` counts each (kind, text), where the kind is "skipped", "converted", "guessed" or "warning".
    """

    formats: list[str] = dataclasses.field(default_factory=list)
    episodes: int = 0
    steps: int = 0
    existing: int = 0
    failed: list[Failure] = dataclasses.field(default_factory=list)
    notes: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)

    def to_json(self) -> dict[str, Any]:
        notes = [{"kind": kind, "text": text, "count": n} for (kind, text), n in self.notes.items()]
        return vars(self) | {"failed": [failure._asdict() for failure in self.failed], "notes": notes}
