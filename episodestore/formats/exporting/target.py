"""The interface of an exporter: a function `export(target)` in the format's module."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from episodestore.formats import interrupts

_BLOCK_BYTES = 8 << 20


@dataclasses.dataclass
class Target:
    """One export. Create `path`, as a file or a folder; the driver moves it to `dest` once it is whole.

    `fps` is the rate of all the episodes, or None if they have none or several. `rates` has each one's, by id.
    `state` holds the globs that choose the fields of a joined state vector.
    Raise `UsageError` for a store that cannot be exported.
    """

    store: Any
    path: Path
    dest: Path
    fps: float | None
    advance: Callable[[], None]
    state: tuple[str, ...] = ()
    rates: dict[int, float | None] = dataclasses.field(default_factory=dict)
    notes: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    written: tuple[int, int] | None = None  # Episodes and steps; set it if they are not all of the store's.

    @property
    def mixed_rates(self) -> bool:
        return self.fps is None and any(self.rates.values())

    @property
    def attrs(self) -> dict[str, Any]:
        """The store's attrs, with `fps`."""
        return dict(self.store.attrs) | ({"fps": self.fps} if self.fps else {})

    def episodes(self) -> Iterator[Any]:
        """Yield the store's episodes, and move the progress bar."""
        for position in range(len(self.store)):
            interrupts.check()
            yield self.store[position]
            self.advance()

    def note(self, kind: Literal["skipped", "converted", "guessed", "warning"], text: str) -> None:
        """Add a line to the closing report, such as what the format cannot carry. Equal lines are counted."""
        self.notes[kind, text] += 1


def blocks(length: int, step_bytes: int) -> Iterator[range]:
    """Cut an episode's steps into stretches that fit in memory."""
    size = max(1, _BLOCK_BYTES // max(1, step_bytes))
    for start in range(0, length, size):
        interrupts.check()
        yield range(start, min(start + size, length))
