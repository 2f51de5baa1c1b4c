"""Export to Diffusion Policy's Zarr replay buffer."""

from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_text, row_bytes
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers.zarr_arrays import FIELD
from episodestore.formats.exporting.fields import ExportFields, check_distinct
from episodestore.formats.exporting.target import Target

#: zarr's classes. It is imported only on use, since that is slow.
Group = Any
ZarrArray = Any

_CHUNK_BYTES = 1 << 20
_WRITE_BYTES = 4 << 20


def export(target: Target) -> None:
    """Write a Diffusion Policy replay buffer, as Zarr version 2, which is what its own zarr reads.

    | In the store | In the buffer |
    |---|---|
    | the fields of the steps | `data/<name>`, without `obs/`, and with `_` for `/` |
    | `action`, or the fields under it | `data/action`, one vector |
    | pictures | pixels, with their channels last, each in a chunk of its own |
    | where a field is missing | `data/present_<name>` |
    | labels | `data/<name>`, a text for each step |
    | per-episode fields, tasks, mixed rates | `meta/<name>`, `meta/task`, `meta/fps` |
    | endings, final observations, an episode's attrs | nothing: the format has no place for them |

    The chunks are compressed with Blosc zstd. Importing the result restores the fields' names.
    """
    import zarr

    fields = ExportFields(target)
    fields.join_actions()
    fields.widen_lone_action()
    fields.put_channels_last(flat_too=False)
    keys = _keys(fields)
    root = zarr.open_group(target.path, mode="w-", zarr_format=2, attributes=fields.dataset_attrs(keys))
    data = root.create_group("data")
    appenders = {name: _Appender(_create_steps(data, key, fields, name)) for name, key in keys.items()}
    _write_meta(root.create_group("meta"), fields)
    for episode in target.episodes():
        for name, appender in appenders.items():
            for values in fields.blocks(episode, name, np.arange(len(episode))):
                appender.add(values)
        target.note_attrs_lost(episode)
        if episode.id in fields.with_final or episode.terminated or episode.truncated:
            target.note("skipped", "endings and final observations: the format has no place for them")


def _keys(fields: ExportFields) -> dict[str, str]:
    """Return the name under `data` of each field of the steps."""
    rewards = [fields.reward] if fields.reward else []
    names = [*fields.observations, *fields.actions, *rewards, *fields.others]
    keys = {name: (fields.observations.get(name) or name).replace("/", "_") for name in names}
    check_distinct(keys)
    fields.place_labels(keys, lambda name: name.replace("/", "_"), taken=("action", "actions", "reward", "rewards"))
    return keys


def _create(group: Group, key: str, **options: object) -> ZarrArray:
    import numcodecs

    compressor = numcodecs.Blosc("zstd", 5)
    return group.create_array(key, compressors=compressor, config={"write_empty_chunks": True}, **options)


def _create_steps(data: Group, key: str, fields: ExportFields, name: str) -> ZarrArray:
    field = fields.signature[name]
    if field.observation and not named_like_observation(name) and not fields.is_presence(name):
        fields.target.note("skipped", f"that {name!r} is an observation")
    rows = fields.target.store.num_steps
    fitting_rows = max(1, _CHUNK_BYTES // max(1, row_bytes(field)))
    # A picture is a chunk, since windows of them are read at random.
    chunk_rows = 1 if len(field.shape) > 2 else min(rows, fitting_rows)
    return _create(
        data,
        key,
        shape=(rows, *field.shape),
        chunks=(chunk_rows, *(max(1, edge) for edge in field.shape)),
        dtype=str if is_text(field) else field.dtype,
        attributes={FIELD: name} | fields.marks(name),
    )


def _write_meta(meta: Group, fields: ExportFields) -> None:
    """Write the arrays that have a row for each episode. A field named `fps` or `task` keeps that name."""
    target = fields.target
    keys = {name: name.replace("/", "_") for name in fields.values}
    check_distinct(keys, taken=["episode_ends"])
    columns = {"episode_ends": np.cumsum(target.store.episodes["length"], dtype=np.int64)}
    for name, key in keys.items():
        column = np.array([fields.value(episode, name) for episode in target.store])
        columns[key] = column.astype(str) if column.dtype == object else column
    if target.mixed_rates:
        columns.setdefault("fps", np.array([rate or np.nan for rate in target.rates.values()]))
    tasks = [episode.task for episode in target.store]
    if any(tasks):
        columns.setdefault("task", np.array(tasks))
    for key, column in columns.items():
        _create(meta, key, data=column)


class _Appender:
    """Fills an array from its start, in writes large enough that few chunks are written twice."""

    def __init__(self, array: ZarrArray) -> None:
        self._array = array
        self._written_rows = 0
        self._added_rows = 0
        self._held: list[Array] = []
        self._held_bytes = 0

    def add(self, values: Array) -> None:
        self._held.append(values)
        self._held_bytes += values.nbytes
        self._added_rows += len(values)
        if self._held_bytes >= _WRITE_BYTES or self._added_rows == self._array.shape[0]:
            self._array[self._written_rows : self._added_rows] = np.concatenate(self._held)
            self._written_rows = self._added_rows
            self._held = []
            self._held_bytes = 0
