"""Ray Data: a store's episodes or samples as a Dataset."""

# ruff: noqa: E402
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from episodestore.extras import require

require("ray.data", "ray")

import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import Block, BlockAccessor, BlockMetadata

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.formats.importing.cluster import connect
from episodestore.io import threads
from episodestore.sampling.choices import chosen_fields
from episodestore.sampling.samples.base import Samples
from episodestore.store.episode import Episode
from episodestore.store.store import Store

__all__ = ["connect", "read_episodes", "read_samples"]

_BLOCK_BYTES = 32 << 20


def read_samples(samples: Samples, /, **options: Any) -> Dataset:
    """Return a Dataset with one row for each sample, under the keys of a batch, after the transform.

    Workers read the snapshot that `samples` has, from the same path. `options` are `ray.data.read_datasource`'s.
    """
    if not isinstance(samples, Samples):
        raise UsageError(f"read_samples takes samples, such as es.Windows, got {samples!r:.60}; see read_episodes")
    size = sum(np.asarray(values).nbytes for values in samples[[0]].values())
    return _dataset(samples.__getitem__, len(samples), size, size, options)


def read_episodes(store: Store, /, *, fields: Iterable[str] | None = None, **options: Any) -> Dataset:
    """Return a Dataset with one row for each episode of a store or view: its fields, whole, and `sample/` columns.

    Workers read the store's snapshot, from the same path. `options` are `ray.data.read_datasource`'s.
    """
    if not isinstance(store, Store):
        raise UsageError(f"read_episodes takes a store, got {store!r:.60}; call es.open(path)")
    if not len(store):
        raise NoSamplesError(f"there are no episodes to read; {store.path}, or this view of it, is empty")
    names, lengths = chosen_fields(store.signature, fields), store.episodes["length"]
    specs = [store.signature[name] for name in names]
    mean, most = (
        sum(row_bytes(field) * (1 if field.per_episode else int(steps) + 1) for field in specs)
        for steps in (lengths.mean(), lengths.max())
    )
    return _dataset(functools.partial(_episodes, store, names), len(store), mean, most, options)


def _episodes(store: Store, names: list[str], positions: Array) -> dict[str, Any]:
    rows = [_row(store, store[position], names) for position in positions]
    columns: dict[str, Any] = {key: [row[key] for row in rows] for key in rows[0]}
    table = {name: column[positions] for name, column in store.episodes.items() if name != "start"}
    return columns | {f"sample/{'episode_id' if name == 'id' else name}": column for name, column in table.items()}


def _row(store: Store, episode: Episode, names: list[str]) -> dict[str, Any]:
    row = {"sample/key": episode.key or "", "sample/attrs": json.dumps(episode.attrs)}
    has_final = episode.final is not None
    for name in names:
        field = store.signature[name]
        for prefix in ("", "mask/") if field.ragged else ("",):
            values = row[prefix + name] = episode[prefix + name]
            if field.observation:
                blank = np.full_like(values[:1], "" if values.dtype == object else 0)
                final = store.take(prefix + name, episode.id, [len(episode)]) if has_final else blank
                row[f"{prefix}sample/final/{name}"] = final[0]
    return row


def _dataset(read: Callable[[Array], Any], count: int, mean: int, most: int, options: dict[str, Any]) -> Dataset:
    if not ray.is_initialized():
        raise UsageError("Ray is not running; call ray.init(), or work inside `with adapters.ray.connect():`")
    dataset: Dataset = ray.data.read_datasource(_Rows(read, count, mean, most), **options)
    return dataset


class _Rows(Datasource):
    """`count` rows of `mean` bytes and at most `most`, of which `read` gives the columns at any positions."""

    def __init__(self, read: Callable[[Array], Any], count: int, mean: int, most: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._read, self._count, self._mean, self._step = read, count, mean, max(1, _BLOCK_BYTES // max(1, most))

    def get_name(self) -> str:
        return "EpisodeStore"

    def estimate_inmemory_data_size(self) -> int:
        return self._count * self._mean

    def get_read_tasks(self, parallelism: int, per_task_row_limit: int | None = None, *_: Any, **__: Any) -> Any:
        tasks = max(1, min(parallelism, self._count))
        return [
            ReadTask(
                functools.partial(_blocks, self._read, start, stop, self._step),
                BlockMetadata(
                    num_rows=stop - start, size_bytes=(stop - start) * self._mean, exec_stats=None, input_files=None
                ),
                per_task_row_limit=per_task_row_limit,
            )
            for start, stop in itertools.pairwise(self._count * task // tasks for task in range(tasks + 1))
        ]


def _blocks(read: Callable[[Array], Any], start: int, stop: int, step: int) -> Iterator[Block]:
    context: Any = ray.get_runtime_context()
    threads.limit(int(context.get_assigned_resources().get("CPU", 1)))
    for first in range(start, stop, step):
        yield BlockAccessor.batch_to_block(read(np.arange(first, min(first + step, stop))))
