"""The conditions of `Store.filter`, checked and worked out."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.errors import NotFoundError, UsageError
from episodestore.storage.selection import Selection
from episodestore.store.episode import Episode


def checked_mask(episodes: Selection, where: ArrayLike) -> Array:
    mask = np.asarray(where)
    if mask.shape != (len(episodes),) or (mask.size and mask.dtype != bool):
        got = f"{mask.dtype.name}{list(mask.shape)}"
        raise UsageError(f"a mask must be bool[{len(episodes)}], got {got}; for ids or a task use ids= or task=")
    return mask.astype(bool)


def has_id(episodes: Selection, ids: Iterable[int]) -> Array:
    wanted = integers(ids, "ids").reshape(-1)
    unknown = wanted[(wanted < 0) | (wanted >= episodes.snapshot.commit.next_id)]
    if len(unknown):
        raise NotFoundError(f"{episodes.snapshot.folder.path} never had an episode with id {unknown[0]}")
    return np.isin(episodes.column("id"), wanted)


def has_task(episodes: Selection, task: str | Iterable[str]) -> Array:
    wanted = set(task) if isinstance(task, Iterable) and not isinstance(task, str) else {task}
    if not all(isinstance(text, str) for text in wanted):
        raise UsageError(f"task= takes a task's text or several, got {task!r:.60}; see store.tasks")
    is_wanted = np.array([text in wanted for text in episodes.tasks], bool)
    return is_wanted.take(episodes.column("task"))


def meets(where: Callable[[Episode], object], episode: Episode) -> bool:
    answer = where(episode)
    shape = tuple(getattr(answer, "shape", ()))
    if math.prod(shape) != 1:
        raise UsageError(
            f"a filter must give one bool, got the shape {shape} for episode {episode.id}; add .any() or .all()"
        )
    return bool(answer)
