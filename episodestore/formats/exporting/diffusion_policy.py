"""Export to Diffusion Policy's Zarr replay buffer."""

from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_text, row_bytes
from episodestore.fields.roles import named_like_observation
from episodestore.formats.diffusion_policy import FIELD
from episodestore.formats.exporting.outline import Outline, distinct
from episodestore.formats.exporting.target import Target


def export(target: Target) -> None:
    """Write Zarr version 2, which is what Diffusion Policy's own zarr reads."""
    import numcodecs
    import zarr

    outline = Outline(target, needs_action=False)
    outline.join_actions()
    outline.widen_lone_action()
    outline.put_channels_last(flat_too=False)
    steps = [*outline.observations, *outline.actions, *([outline.reward] if outline.reward else []), *outline.others]
    keys = distinct({name: (outline.observations.get(name) or name).replace("/", "_") for name in steps})
    root = zarr.open_group(target.path, mode="w-", zarr_format=2, attributes=outline.attrs(keys))
    data, meta = root.create_group("data"), root.create_group("meta")
    common: Any = {"compressors": numcodecs.Blosc("zstd", 5), "config": {"write_empty_chunks": True}}
    appenders = {}
    for name, key in keys.items():
        field, rows = outline.fields[name], target.store.num_steps
        # A picture is a chunk, since windows of them are read at random.
        chunk = 1 if len(field.shape) > 2 else min(rows, max(1, (1 << 20) // max(1, row_bytes(field))))
        shape, chunks = (rows, *field.shape), (chunk, *(max(1, edge) for edge in field.shape))
        dtype: Any = str if is_text(field) else field.dtype
        array = data.create_array(key, shape=shape, chunks=chunks, dtype=dtype, attributes={FIELD: name}, **common)
        appenders[name] = _Appender(array)
        if field.observation and not named_like_observation(name):
            target.note("skipped", f"that {name!r} is an observation")
    lengths, tasks = [], []
    value_keys = distinct({name: name.replace("/", "_") for name in outline.values}, ["episode_ends"])
    for name, key in value_keys.items():
        column = np.array([outline.value(episode, name) for episode in target.store])
        meta.create_array(key, data=column.astype(str) if column.dtype == object else column, **common)
    if target.mixed_rates and "fps" not in meta:
        meta.create_array("fps", data=np.array([rate or np.nan for rate in target.rates.values()]), **common)
    for episode in target.episodes():
        for name, appender in appenders.items():
            for _, values in outline.blocks(episode, name, np.arange(len(episode))):
                appender.add(values)
        lengths.append(len(episode))
        tasks.append(episode.task or "")
        outline.note_attrs_lost(episode)
        if episode.id in outline.with_final or episode.terminated or episode.truncated:
            target.note("skipped", "endings and final observations: the format has no place for them")
    meta.create_array("episode_ends", data=np.cumsum(lengths, dtype=np.int64), **common)
    if any(tasks) and "task" not in meta:
        meta.create_array("task", data=np.array(tasks), **common)


class _Appender:
    """Fills an array from its start, in writes large enough that few chunks are written twice."""

    def __init__(self, array: Any) -> None:
        self.array, self.written, self.rows, self.size = array, 0, 0, 0
        self.held: list[Array] = []

    def add(self, values: Array) -> None:
        self.held.append(values)
        self.rows, self.size = self.rows + len(values), self.size + values.nbytes
        if self.size >= 1 << 22 or self.rows == self.array.shape[0]:
            self.array[self.written : self.rows] = np.concatenate(self.held)
            self.held, self.written, self.size = [], self.rows, 0
