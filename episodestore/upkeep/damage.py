"""A fault of a store, and the list of them that a scan builds."""

import dataclasses
from collections.abc import Iterable, Mapping

from episodestore.storage.names import shown_name
from episodestore.wording import listing

#: The first and the last of some versions. It stands for all that are kept between them.
Versions = tuple[int, int]

_MOST_RUNS = 6


@dataclasses.dataclass(frozen=True)
class Damage:
    """One fault.

    Attributes:
        episode: An id, or None where no single episode is to blame.
        field: Likewise a field, by the name that it had in the versions that are hit.
        problem: What is wrong.
        versions: If only earlier versions are hit, those, as runs (first, last). Else it is empty.
        tags: The tags of those versions.
    """

    episode: int | None
    field: str | None
    problem: str
    versions: tuple[tuple[int, int], ...] = ()
    tags: tuple[str, ...] = ()

    def __str__(self) -> str:
        place = []
        if self.episode is not None:
            place.append(f"episode {self.episode}")
        if self.field:
            place.append(repr(self.field))
        text = f"{', '.join(place)}: {self.problem}" if place else self.problem
        if not self.versions:
            return text
        tags = f", tagged {listing(self.tags)}" if self.tags else ""
        return f"{text} (only in earlier versions: {versions_text(self.versions)}{tags})"


def versions_text(runs: Iterable[Versions]) -> str:
    """Return such as "2-5, 8"."""
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(parts[:_MOST_RUNS]) + (" and more" if len(parts) > _MOST_RUNS else "")


def field_of(array: str) -> str | None:
    return None if array.startswith(("episodes/", "history/")) else shown_name(array)


class Findings:
    """Gathers faults. One that is found in several versions is listed once."""

    def __init__(self) -> None:
        self._hits: dict[Damage, list[Versions]] = {}

    def __bool__(self) -> bool:
        return bool(self._hits)

    def add(
        self, problem: str, hits: Iterable[Versions] = (), *, episode: int | None = None, field: str | None = None
    ) -> None:
        self._hits.setdefault(Damage(episode=episode, field=field, problem=problem), []).extend(hits)

    def listed(self, current: int, tags: Mapping[str, int]) -> list[Damage]:
        """Return the faults, given the current version and that of each tag."""
        found = []
        for damage, hits in self._hits.items():
            runs = _merged(hits)
            if runs and runs[-1][1] < current:
                names = [name for name, at in tags.items() if any(first <= at <= last for first, last in runs)]
                found.append(dataclasses.replace(damage, versions=tuple(runs), tags=tuple(names)))
            else:
                found.append(damage)
        return found


def _merged(hits: list[Versions]) -> list[Versions]:
    runs: list[Versions] = []
    for first, last in sorted(hits):
        if runs and first <= runs[-1][1] + 1:
            runs[-1] = (runs[-1][0], max(last, runs[-1][1]))
        else:
            runs.append((first, last))
    return runs
