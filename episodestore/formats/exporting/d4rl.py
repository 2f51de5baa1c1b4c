"""Export to D4RL's flat HDF5."""

import math
from typing import Any

import numpy as np

from episodestore.errors import UsageError
from episodestore.fields.field import Field, is_text
from episodestore.fields.roles import is_picture
from episodestore.formats.containers.hdf5 import open_file
from episodestore.formats.exporting.hdf5 import create, write_attrs
from episodestore.formats.exporting.outline import Outline, distinct
from episodestore.formats.exporting.target import Target
from episodestore.formats.importing.source import matches
from episodestore.wording import listing

_LARGEST_TABLE = 1023
_JOINED = "sample/observations"  # No store has a field of this name.


def export(target: Target) -> None:
    """Write every step as a row of one flat table."""
    outline = Outline(target)
    outline.need_observations()
    outline.need_reward()
    outline.join_actions()
    parts = _state_fields(outline)
    observed = parts[0]
    if len(parts) > 1:
        observed = _JOINED
        outline.join(observed, parts)
    paths = {observed: "observations", "action": "actions"} | _info_paths(outline, parts)
    if outline.reward:
        paths[outline.reward] = "rewards"
    rows = target.store.num_steps
    next_path = _next_path(outline)
    with open_file(target.path, "w") as file:
        write_attrs(target, file, outline.attrs(distinct(paths)))
        arrays = {name: create(file, path, outline.fields[name], rows) for name, path in paths.items()}
        following = create(file, next_path, outline.fields[observed], rows) if next_path else None
        start = 0
        for episode in target.episodes():
            outline.note_attrs_lost(episode)
            steps = np.arange(len(episode))
            for name, array in arrays.items():
                outline.copy(episode, name, steps, array, start)
            if following is not None:
                last = len(episode) if episode.id in outline.with_final else len(episode) - 1
                outline.copy(episode, observed, np.minimum(steps + 1, last), following, start)
            start += len(episode)
        if outline.reward is None:
            file["rewards"] = np.zeros(rows, np.float32)
        _write_episodes(outline, file, flag_next=next_path == "infos/next_observations")


def _state_fields(outline: Outline) -> list[str]:
    """Return the fields that make up `observations`: those asked for, else all but pictures, else the first."""
    numbers = [name for name in outline.observations if not is_text(outline.fields[name])]
    if not numbers:
        raise UsageError("D4RL's observations are numbers, and this store's are all text")
    chosen: list[str] = []
    for glob in outline.target.state:
        found = [name for name in numbers if matches(name, glob)]
        if not found:
            raise UsageError(f"--state {glob!r} matches no observation; they are {listing(numbers, 40)}")
        chosen += [name for name in found if name not in chosen]
    return chosen or [name for name in numbers if _fits_in_a_vector(outline.fields[name])] or numbers[:1]


def _fits_in_a_vector(field: Field) -> bool:
    return not is_picture(field) and (len(field.shape) < 2 or math.prod(field.shape) <= _LARGEST_TABLE)


def _info_paths(outline: Outline, state: list[str]) -> dict[str, str]:
    """Return the places of the fields that D4RL has no name for. A per-episode field is repeated on each row."""
    paths = {}
    for name in (*outline.observations, *outline.others, *outline.values):
        if name in state:
            continue
        paths[name] = name if name.startswith("infos/") else f"infos/{name}"
        if name in outline.observations:
            outline.target.note("converted", f"{name!r} to {paths[name]!r}, since it is no part of the vector")
        if outline.fields[name].observation and outline.with_final:
            outline.target.note("skipped", f"the final values of {name!r}")
    return paths


def _next_path(outline: Outline) -> str | None:
    """Return the place of the next observations. Learners trust `next_observations`, so it holds none that is made up.

    After a termination the next observation is never used, so there the last one may be repeated.
    """
    if not outline.with_final:
        return None
    table = outline.target.store.episodes
    if (table["has_final"] | table["terminated"]).all():
        return "next_observations"
    outline.target.note("converted", "the next observations to `infos/next_observations`, since some are not known")
    return "infos/next_observations"


def _write_episodes(outline: Outline, file: Any, *, flag_next: bool) -> None:
    """Write the columns that tell the episodes apart: their endings, and their tasks and rates where these differ."""
    store = outline.target.store
    lengths = store.episodes["length"]
    is_last = np.zeros(store.num_steps, bool)
    is_last[np.cumsum(lengths) - 1] = True
    terminated = np.repeat([outline.ended(episode) for episode in store], lengths)
    file["terminals"] = is_last & terminated
    file["timeouts"] = is_last & ~terminated
    columns = {}
    if flag_next:
        columns["has_next_observation"] = ~is_last | np.repeat(store.episodes["has_final"], lengths)
    if outline.target.mixed_rates:
        columns["fps"] = np.repeat([rate or np.nan for rate in outline.target.rates.values()], lengths)
    tasks, positions = np.unique([episode.task for episode in store], return_inverse=True)
    if any(tasks):
        write_attrs(outline.target, file, {"tasks": tasks.tolist()})
    if len(tasks) > 1:
        columns["task_id"] = np.repeat(positions, lengths)
    for name, values in columns.items():
        if f"infos/{name}" in file:
            outline.target.note("skipped", f"the episodes' `infos/{name}`, whose place a field takes")
        else:
            file[f"infos/{name}"] = values
