"""LeRobot's task table, and the columns whose numbers point into it: task_index, and GR00T's annotations.

An import keeps the numbers, and gives each episode an attr that leads from them to their texts, since two
datasets number differently. An export follows that attr, and numbers the texts anew.
"""

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.store.episode import Episode
from episodestore.store.store import Store

TASKS_ATTR = "tasks"


def is_annotation(name: str) -> bool:
    return name.startswith(("annotation.", "annotation/"))


def own_texts(attrs: Attrs) -> dict[int, str]:
    """Return the text of each number that an imported episode uses."""
    table = attrs.get(TASKS_ATTR)
    if not isinstance(table, dict) or not all(map(str.isdecimal, table)):
        return {}
    return {int(number): str(text) for number, text in table.items()}


def holds_tasks(store: Store) -> bool:
    """Say whether the field `task` refines each episode's own task, step by step."""
    field = store.signature.get("task")
    return field == Field((), "str") and all(not episode.task or episode.task in episode["task"] for episode in store)


class TaskTable:
    """The task table of an export. `numbers` grows as episodes are written; `pointers` are the annotation fields."""

    def __init__(self, store: Store) -> None:
        self._has_task_field = holds_tasks(store)
        self._has_index = "task_index" in store.signature
        # In the source's order, so that a whole dataset comes out with the numbers that it had.
        known = sorted({entry for episode in store for entry in own_texts(episode.attrs).items()})
        texts = dict.fromkeys(text for _, text in known)
        self.numbers = {text: number for number, text in enumerate(texts)}
        imported = self._has_index or bool(known)
        whole_numbers = [name for name, field in store.signature.items() if field.dtype.kind in "iu"]
        self.pointers = [name for name in whole_numbers if imported and is_annotation(name)]

    def number(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))

    def step_tasks(self, episode: Episode) -> list[str]:
        if self._has_task_field:
            return list(episode["task"])
        texts = own_texts(episode.attrs)
        if texts and self._has_index:
            tasks = [texts.get(number, episode.task) for number in episode["task_index"].ravel().tolist()]
            if episode.task in tasks:  # Otherwise it was relabelled.
                return tasks
        return [episode.task] * len(episode)

    def renumbered(self, episode: Episode, name: str, values: Array) -> Array:
        """Return an annotation's values as numbers of this table. A negative one means no text, and stays."""
        texts = own_texts(episode.attrs)
        if not texts and self._has_index:
            texts = {int(episode["task_index"].flat[0]): episode.task}
        result = values.astype(np.int64)
        for number in np.unique(values[values >= 0]).tolist():
            if number not in texts:
                raise UsageError(
                    f"{name!r} points into LeRobot's task table, but episode {episode.id} has no text for its number "
                    f"{number} in the attr {TASKS_ATTR!r}; import the dataset again or, if these are plain numbers, "
                    "give the field a name that does not start with 'annotation' (episodestore field rename)"
                )
            result[values == number] = self.number(texts[number])
        return result
