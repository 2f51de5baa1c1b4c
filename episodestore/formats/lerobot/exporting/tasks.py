"""The task table of a LeRobot export, and the columns that point into it: task_index, and GR00T's annotations.

An imported episode has its source's numbers, and an attr that leads from them to their texts. An export follows
that attr, and numbers the texts anew.
"""

import json
from pathlib import Path

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.fields.field import Field
from episodestore.formats.lerobot.layout import TASKS_ATTR, is_annotation
from episodestore.store.episode import Episode
from episodestore.store.store import Store

#: LeRobot reads the table with pandas, and expects the text to be its index.
_PANDAS_LAYOUT = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [{"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"}],
}


def texts_by_number(attrs: Attrs) -> dict[int, str]:
    """Return the text of each number that an imported episode uses. Any other episode has none."""
    table = attrs.get(TASKS_ATTR)
    if not isinstance(table, dict) or not all(map(str.isdecimal, table)):
        return {}
    return {int(number): str(text) for number, text in table.items()}


def holds_step_tasks(store: Store) -> bool:
    """Say whether the field `task` refines each episode's own task, step by step."""
    if store.signature.get("task") != Field((), "str"):
        return False
    return all(not episode.task or episode.task in episode["task"] for episode in store)


class TaskTable:
    """Numbers texts as they are met. `annotations` names the fields whose numbers must follow."""

    def __init__(self, store: Store) -> None:
        self._has_step_tasks = holds_step_tasks(store)
        self._has_task_index = "task_index" in store.signature
        self._numbers: dict[str, int] = {}
        # In the source's order, so that a whole dataset comes out with the numbers that it had.
        known = sorted({entry for episode in store for entry in texts_by_number(episode.attrs).items()})
        for _, text in known:
            self.number(text)
        is_imported = self._has_task_index or bool(known)
        whole_numbers = [name for name, field in store.signature.items() if field.dtype.kind in "iu"]
        self.annotations = [name for name in whole_numbers if is_imported and is_annotation(name)]

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, text: str) -> int:
        """Return a text's number, and add the text if it is new."""
        return self._numbers.setdefault(text, len(self._numbers))

    def step_tasks(self, episode: Episode) -> list[str]:
        """Return the task of each of the episode's steps."""
        if self._has_step_tasks:
            return list(episode["task"])
        texts = texts_by_number(episode.attrs)
        if texts and self._has_task_index:
            tasks = [texts.get(number, episode.task) for number in episode["task_index"].ravel().tolist()]
            if episode.task in tasks:  # Otherwise it was relabelled.
                return tasks
        return [episode.task] * len(episode)

    def renumbered(self, episode: Episode, name: str, values: Array) -> Array:
        """Return an annotation's values as numbers of this table. A negative one means no text, and stays."""
        texts = texts_by_number(episode.attrs)
        if not texts and self._has_task_index:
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

    def write(self, root: Path) -> None:
        columns = {"task_index": list(self._numbers.values()), "task": list(self._numbers)}
        table = require("pyarrow", "arrow").table(columns, metadata={"pandas": json.dumps(_PANDAS_LAYOUT)})
        require("pyarrow.parquet", "arrow").write_table(table, root / "meta/tasks.parquet")
