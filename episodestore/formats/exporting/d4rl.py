"""Export to D4RL's flat HDF5."""

import math

import numpy as np

from episodestore.errors import UsageError
from episodestore.fields.field import Field, is_text
from episodestore.fields.roles import is_picture
from episodestore.formats.containers.hdf5 import open_file
from episodestore.formats.exporting.fields import ExportFields, check_distinct, info_path
from episodestore.formats.exporting.hdf5 import Group, create, fill, write_attrs
from episodestore.formats.exporting.target import Target
from episodestore.formats.options import matches
from episodestore.wording import listing

#: A field with several axes and more entries than this stays out of the vector.
_LARGEST_TABLE = 1023
_JOINED = "sample/observations"  # No store has a field of this name.
_NEXT = "next_observations"
_PARTLY_KNOWN_NEXT = "infos/next_observations"
_OWN_INFOS = (_PARTLY_KNOWN_NEXT, "infos/has_next_observation", "infos/fps", "infos/task_id")


def export(target: Target) -> None:
    """Write a D4RL HDF5 file, in which every step is a row of one flat table. It needs the `hdf5` extra.

    | In the store | In D4RL |
    |---|---|
    | observations other than pictures and text, or those that `--state GLOB` names | `observations`, one vector |
    | final observations | the last row of `next_observations` |
    | `action`, or the fields under it | `actions`, one vector |
    | `reward` | `rewards`; zeros if there is none |
    | endings | `terminals` and `timeouts`; no ending is a timeout |
    | other fields, per-episode fields, mixed rates | `infos/`, on every row; pictures as pixels |
    | where a field is missing | `infos/present/<name>`, and `infos/next_present/<name>` for the next observation |
    | labels | `infos/<name>`, a text on every row |
    | tasks | the attribute `tasks`, and `infos/task_id` if there are several |
    | an episode's attrs | nothing: the format has no place for them |

    Learners trust `next_observations`, so none is made up. A store with no final observation gets no such array. If
    only some truncated episodes have one, it goes to `infos/next_observations`, with the flag
    `infos/has_next_observation`. A terminated episode may repeat its last, which no learner bootstraps from.
    """
    fields = ExportFields(target)
    fields.need_action_and_observation()
    fields.need_reward()
    fields.join_actions()
    state = _state_fields(fields)
    observed = state[0]
    if len(state) > 1:
        observed = _JOINED
        fields.join(observed, state)
    paths = {observed: "observations", "action": "actions"} | _info_paths(fields, state)
    if fields.reward:
        paths[fields.reward] = "rewards"
    check_distinct(paths, taken=["infos/next_present"] if fields.presence else [])
    fields.place_labels(paths, info_path, taken=_OWN_INFOS)
    next_path = _next_path(fields)
    with open_file(target.path, "w") as file:
        write_attrs(target, file, fields.dataset_attrs(paths))
        _write_steps(file, fields, paths, observed, next_path)
        _write_episodes(file, target, flag_next=next_path == _PARTLY_KNOWN_NEXT)


def _state_fields(fields: ExportFields) -> list[str]:
    """Return the fields that make up `observations`: those asked for, else all but pictures, else the first."""
    numbers = [name for name in fields.observations if not is_text(fields.signature[name])]
    if not numbers:
        raise UsageError("D4RL's observations are numbers, and this store's are all text")
    chosen: list[str] = []
    for glob in fields.target.state:
        found = [name for name in numbers if matches(name, glob)]
        if not found:
            raise UsageError(f"--state {glob!r} matches no observation; they are {listing(numbers, 40)}")
        chosen += [name for name in found if name not in chosen]
    return chosen or [name for name in numbers if _fits_in_a_vector(fields.signature[name])] or numbers[:1]


def _fits_in_a_vector(field: Field) -> bool:
    return not is_picture(field) and (len(field.shape) < 2 or math.prod(field.shape) <= _LARGEST_TABLE)


def _info_paths(fields: ExportFields, state: list[str]) -> dict[str, str]:
    """Return the places of the fields that D4RL has no name for."""
    paths = {}
    for name in (*fields.observations, *fields.others, *fields.values):
        if name in state:
            continue
        paths[name] = info_path(name)
        if name in fields.observations:
            fields.target.note("converted", f"{name!r} to {paths[name]!r}, since it is no part of the vector")
        if fields.signature[name].observation and fields.with_final and not fields.is_presence(name):
            fields.target.note("skipped", f"the final values of {name!r}")
    return paths


def _next_path(fields: ExportFields) -> str | None:
    """Return the place of the next observations, if they are written."""
    if not fields.with_final:
        return None
    table = fields.target.store.episodes
    if (table["has_final"] | table["terminated"]).all():
        return _NEXT
    fields.target.note("converted", f"the next observations to `{_PARTLY_KNOWN_NEXT}`, since some are not known")
    return _PARTLY_KNOWN_NEXT


def _write_steps(
    file: Group, fields: ExportFields, paths: dict[str, str], observed: str, next_path: str | None
) -> None:
    """Write each field at its path. With a `next_path`, write `observed` and its flags once more, a step later."""
    target = fields.target
    rows = target.store.num_steps
    datasets = {name: create(file, path, fields, name, rows) for name, path in paths.items()}
    next_paths = {}
    if next_path:
        next_paths = {observed: next_path} | {flags: f"infos/next_{flags}" for flags in fields.presence_of([observed])}
    following = {name: create(file, path, fields, name, rows) for name, path in next_paths.items()}
    start = 0
    for episode in target.episodes():
        target.note_attrs_lost(episode)
        steps = np.arange(len(episode))
        for name, dataset in datasets.items():
            fill(dataset, start, fields, episode, name, steps)
        last = len(episode) if episode.id in fields.with_final else len(episode) - 1
        for name, dataset in following.items():
            fill(dataset, start, fields, episode, name, np.minimum(steps + 1, last))
        start += len(episode)
    if fields.reward is None:
        file["rewards"] = np.zeros(rows, np.float32)


def _write_episodes(file: Group, target: Target, *, flag_next: bool) -> None:
    """Write the columns that tell the episodes apart: their endings, and their tasks and rates where these differ."""
    store = target.store
    lengths = store.episodes["length"]
    is_last = np.zeros(store.num_steps, bool)
    is_last[np.cumsum(lengths) - 1] = True
    terminated = np.repeat([target.as_terminated(episode) for episode in store], lengths)
    file["terminals"] = is_last & terminated
    file["timeouts"] = is_last & ~terminated
    columns = {}
    if flag_next:
        columns["has_next_observation"] = ~is_last | np.repeat(store.episodes["has_final"], lengths)
    if target.mixed_rates:
        columns["fps"] = np.repeat([rate or np.nan for rate in target.rates.values()], lengths)
    tasks, positions = np.unique([episode.task for episode in store], return_inverse=True)
    if any(tasks):
        write_attrs(target, file, {"tasks": tasks.tolist()})
    if len(tasks) > 1:
        columns["task_id"] = np.repeat(positions, lengths)
    for name, values in columns.items():
        if f"infos/{name}" in file:
            target.note("skipped", f"the episodes' `infos/{name}`, whose place a field takes")
        else:
            file[f"infos/{name}"] = values
