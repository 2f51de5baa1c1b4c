"""All that an exporter needs: write a function `export(target)`, and name it in `formats.TARGETS`.

It creates `target.path`, notes what the format cannot carry, and raises `UsageError` for a store that it cannot
write. Its docstring is the format's entry in the reference.

```python
def export(target):
    with target.path.open("w", encoding="utf-8") as file:
        for episode in target.episodes():
            print(json.dumps({"moves": episode["action"].tolist()}), file=file)
    target.note("skipped", "all but the actions")
```
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from episodestore.aliases import Attrs
from episodestore.errors import NoSamplesError, UsageError
from episodestore.formats import interrupts
from episodestore.formats.report import NoteKind
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of

_BLOCK_BYTES = 8 << 20


class Amount(NamedTuple):
    episodes: int
    steps: int


@dataclasses.dataclass
class Target:
    """One export.

    Attributes:
        store: The episodes to write. There is at least one.
        path: Create this, as a file or a folder.
        dest: Where the driver moves `path` once it is whole.
        fps: The rate of all the episodes, or None if they have none or several.
        rates: Each episode's rate, by id.
        state: The globs that choose the fields of a joined state vector.
        written: All of the store. An exporter that leaves steps out sets what it did write.
    """

    store: Store
    path: Path
    dest: Path
    fps: float | None
    rates: dict[int, float | None]
    state: tuple[str, ...]
    written: Amount
    progress: Callable[[int, int], None] | None
    notes: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)

    @property
    def mixed_rates(self) -> bool:
        return self.fps is None and any(self.rates.values())

    @property
    def attrs(self) -> Attrs:
        """A copy of the store's attrs, with `fps`."""
        return dict(self.store.attrs) | ({"fps": self.fps} if self.fps else {})

    def episodes(self) -> Iterator[Episode]:
        """Yield the store's episodes, and move the progress bar. For any other pass over them, use `store`."""
        for done, episode in enumerate(self.store, start=1):
            interrupts.check()
            yield episode
            if self.progress:
                self.progress(done, len(self.store))

    def note(self, kind: NoteKind, text: str) -> None:
        """Add a line to the closing report, such as what the format cannot carry. Equal lines are counted."""
        self.notes[kind, text] += 1

    def note_attrs_lost(self, episode: Episode) -> None:
        if episode.attrs.keys() - {"fps"}:
            self.note("skipped", "attrs: the format has no place for them")

    def as_terminated(self, episode: Episode) -> bool:
        """Say whether the episode is terminated, for a format in which any other is truncated."""
        if not episode.terminated and not episode.truncated:
            self.note("converted", "an episode with no ending to a truncated one")
        return episode.terminated


def blocks(length: int, step_bytes: int) -> Iterator[range]:
    """Cut an episode's steps into stretches that fit in memory."""
    size = max(1, _BLOCK_BYTES // max(1, step_bytes))
    for start in range(0, length, size):
        interrupts.check()
        yield range(start, min(start + size, length))


def check_episodes(store: Store, verb: str) -> None:
    """Raise unless these are whole episodes, and there are some. `verb` says what for."""
    if not isinstance(store, Store):
        raise UsageError(f"give a store or a view to {verb}, not {store!r:.60}; call es.open(path)")
    selection_of(store)  # It refuses a view of segments.
    if not len(store):
        raise NoSamplesError(f"there are no episodes to {verb}; the store or the selection is empty")
