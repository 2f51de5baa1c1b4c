"""An imported episode's tasks. Its task_index, and GR00T's annotations, hold numbers of the task table.

The numbers are stored as they are. Since two datasets number differently, each episode gets an attr that leads
from its numbers to their texts.
"""

import functools

import numpy as np

from episodestore.fields.field import Field
from episodestore.formats.lerobot.importing.meta import Meta
from episodestore.formats.lerobot.importing.tables import Values
from episodestore.formats.lerobot.layout import TASKS_ATTR, is_annotation
from episodestore.formats.source import Source, SourceEpisode


class Tasks:
    """Labels the episodes of one dataset."""

    def __init__(self, source: Source, meta: Meta) -> None:
        self._source = source
        self._meta = meta
        self._any_has_several = any(len(episode.tasks) > 1 for episode in meta.episodes.values())

    def label(self, episode: SourceEpisode, listed: list[str], columns: dict[str, Values]) -> None:
        """Give the episode its first step's task, and the texts of the `listed` tasks and of all that it points at."""
        pointers = [name for name, values in columns.items() if _points_at_tasks(name, values)]
        step_tasks = self._step_tasks(listed, columns["task_index"]) if "task_index" in columns else []
        used = {*listed, *step_tasks}
        for name in pointers:
            used.update(self._texts_of(name, columns[name]))
        episode.task = next(iter(step_tasks or listed), None) or None
        if len(used) > 1 or pointers:
            numbers = sorted(number for text in used for number in self._numbers_by_text.get(text, ()))
            episode.attrs[TASKS_ATTR] = {str(number): self._meta.tasks[number] for number in numbers}
        is_annotated = any(map(is_annotation, [*self._meta.features, *columns]))
        if (self._any_has_several or is_annotated) and step_tasks and "task" not in episode.steps:
            self._source.note("converted", "episodes have several tasks: the field `task` holds each step's")
            self._source.fields["task"] = Field((), "str")
            episode.steps["task"] = step_tasks

    @functools.cached_property
    def _numbers_by_text(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, text in self._meta.tasks.items():
            numbers.setdefault(text, []).append(number)
        return numbers

    def _texts_of(self, name: str, values: Values) -> list[str]:
        """Return the texts that an annotation points at."""
        numbers = np.unique(values).tolist()
        texts = [self._meta.tasks[number] for number in numbers if number in self._meta.tasks]
        if len(texts) < len(numbers):
            self._source.note("warning", f"{name}: it has a number that is not in meta's tasks, and so has no text")
        return texts

    def _step_tasks(self, listed: list[str], task_index: Values) -> list[str]:
        """Return each step's task. Its task_index decides, as it does in LeRobot."""
        note = self._source.note
        texts = [self._meta.tasks.get(number) for number in np.ravel(task_index).tolist()]
        if None in texts:
            note("warning", "a task_index is not in meta's tasks, so the episode's own task stands for it")
        if listed and not set(texts) <= {*listed, None}:
            note("warning", "an episode's task_index contradicts the tasks that meta lists for it, and is taken")
        own = listed[0] if listed else ""
        return [own if text is None else text for text in texts]


def _points_at_tasks(name: str, values: Values) -> bool:
    return is_annotation(name) and isinstance(values, np.ndarray) and values.dtype.kind in "iu"
