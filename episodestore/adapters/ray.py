"""Ray Data: a store's episodes or samples as a Dataset. It needs the `ray` extra.

Workers read the snapshot that you opened, whatever is appended later. They need the store at the same path, or in a
bucket. Ray does not keep the order of rows unless you set its `preserve_order`.

For training, a `Sampler` on each rank is simpler. Ray Train's `datasets=` takes these too, and suits preprocessing that
needs more CPUs than the training hosts have. It drops a few rows to make the ranks' shares equal, and a full shuffle
goes through Ray's object store.
"""

# ruff: noqa: E402
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.extras import require

require("ray.data", "ray")

import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import Block, BlockAccessor, BlockMetadata

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import has_mask, row_bytes
from episodestore.fields.signature import Signature
from episodestore.formats.importing.cluster import connect
from episodestore.io import threads
from episodestore.sampling.choices import chosen_fields
from episodestore.sampling.plan import blank_of
from episodestore.sampling.samples.base import Samples
from episodestore.storage.extent import portions_of
from episodestore.storage.selection import Selection
from episodestore.storage.step_labels import signature_with_labels
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.store.store import Store, episodes_or_segments

__all__ = ["connect", "read_episodes", "read_samples"]

#: The value of any of `ray.data.read_datasource`'s keyword arguments.
Option = Any
#: Gives the columns of the rows at some positions, each as an array or a list. It must pickle.
ReadColumns = Callable[[Array], Mapping[str, object]]

#: A worker reads about this much at a time, or else one row.
_BLOCK_BYTES = 32 << 20


def read_samples(samples: Samples, /, **options: Option) -> Dataset:
    """Return a Dataset with one row for each sample, under the keys of a batch.

    Args:
        samples: `Windows`, `Transitions`, `Sequences` or a `Mixture`. Their `transform` runs on the workers, on blocks
            of any size, and must keep one row for each sample.
        **options: `ray.data.read_datasource`'s, such as `override_num_blocks`.

    Raises:
        NoSamplesError: If there are no samples.
        UsageError: If Ray is not running: see `connect`.
    """
    if not isinstance(samples, Samples):
        raise UsageError(f"read_samples takes samples, such as es.Windows, got {samples!r:.60}; see read_episodes")
    size = sum(np.asarray(values).nbytes for values in samples[[0]].values())
    source = _Source(samples.__getitem__, rows=len(samples), mean_bytes=size, most_bytes=size)
    return _dataset(source, options)


def read_episodes(store: Store, /, *, fields: Iterable[str] | None = None, **options: Option) -> Dataset:
    """Return a Dataset with one row for each episode, which must fit in a worker's memory.

    | Column | Holds |
    |---|---|
    | each field | Its steps as `[T, ...]`, with pictures decoded; or a per-episode field's value. |
    | `sample/final/<field>` | An observation's final value; zero or empty where `sample/has_final` is False. |
    | `mask/<column>` | For a ragged field, which rows are real; for an optional one or a stream, which values. |
    | `sample/readings/<field>`, `sample/reading_times/<field>` | All of a stream's readings, and their times in ns. |
    | `sample/times_ns` | In a store with times, those of the steps. It is empty for an episode that has none. |
    | `sample/episode_id`, `sample/length`, `sample/task` | As in a batch: the task is a position in `store.tasks`. |
    | `sample/terminated`, `sample/truncated`, `sample/has_final` | The ending. |
    | `sample/key`, `sample/attrs` | The key or `""`, and the attrs as JSON text. |

    Args:
        store: A store or a view. One of segments gives a row for each, with `sample/first_step`.
        fields: The fields and labels to read; by default all fields, and no labels.
        **options: `ray.data.read_datasource`'s, such as `override_num_blocks`.

    Raises:
        NoSamplesError: If there are no episodes.
        UsageError: If Ray is not running: see `connect`.
    """
    if not isinstance(store, Store):
        raise UsageError(f"read_episodes takes a store, got {store!r:.60}; call es.open(path)")
    if not len(store):
        raise NoSamplesError(f"there are no episodes to read; {store.path}, or this view of it, is empty")
    signature = signature_with_labels(episodes_or_segments(store).snapshot)
    chosen = {name: signature[name] for name in chosen_fields(signature, fields)}
    lengths = store.episodes["length"]
    readings = _reading_bytes(episodes_or_segments(store), chosen)
    source = _Source(
        functools.partial(_episode_columns, store, chosen),
        rows=len(store),
        mean_bytes=_episode_bytes(chosen, int(lengths.mean())) + int(readings.mean()),
        most_bytes=_episode_bytes(chosen, int(lengths.max())) + int(readings.max()),
    )
    return _dataset(source, options)


def _episode_bytes(fields: Signature, length: int) -> int:
    rows = length + 1  # With the final observation.
    return sum(row_bytes(field) if field.per_episode else row_bytes(field) * rows for field in fields.values())


def _reading_bytes(episodes: Selection, fields: Signature) -> Array:
    """Return the size of each episode's readings, with their times."""
    sizes = np.zeros(len(episodes), np.int64)
    for name, field in fields.items():
        if field.stream:
            sizes += portions_of(episodes.snapshot.signature, name, episodes.records.T).length * (row_bytes(field) + 8)
    return sizes


def _episode_columns(store: Store, fields: Signature, positions: Array) -> dict[str, object]:
    rows = [_episode_row(store, store[position], fields) for position in positions]
    columns: dict[str, object] = {key: [row[key] for row in rows] for key in rows[0]}
    for name, column in store.episodes.items():
        if name != "start":
            key = "sample/episode_id" if name == "id" else f"sample/{name}"
            columns[key] = column[positions]
    return columns


def _episode_row(store: Store, episode: Episode, fields: Signature) -> dict[str, object]:
    row: dict[str, object] = {"sample/key": episode.key or "", "sample/attrs": json.dumps(episode.attrs)}
    if CLOCK in snapshot_of(episode).signature:
        times = episode.times_ns
        row["sample/times_ns"] = np.empty(0, np.int64) if times is None else times
    has_final = bool(record_of(episode).final)
    for name, field in fields.items():
        if field.stream:
            row[f"sample/reading_times/{name}"], row[f"sample/readings/{name}"] = episode.readings(name)
        if field.stream and field.ragged:
            _, row[f"mask/sample/readings/{name}"] = episode.readings(f"mask/{name}")
        prefixes = ["", "mask/"] if has_mask(field) else [""]
        for prefix in prefixes:
            values = episode[prefix + name]
            row[prefix + name] = values
            if not field.observation:
                continue
            if has_final:
                final = store.take(prefix + name, episode.id, [episode.first_step + len(episode)])
            else:
                final = np.full_like(values[:1], blank_of(values))
            row[f"{prefix}sample/final/{name}"] = final[0]
    return row


class _Source(Datasource):
    """Numbered rows, which Ray's tasks read in runs. `mean_bytes` and `most_bytes` are the sizes of one."""

    def __init__(self, read: ReadColumns, *, rows: int, mean_bytes: int, most_bytes: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._read = read
        self._rows = rows
        self._mean_bytes = mean_bytes
        self._rows_in_block = max(1, _BLOCK_BYTES // max(1, most_bytes))

    def get_name(self) -> str:
        return "EpisodeStore"

    def estimate_inmemory_data_size(self) -> int:
        return self._rows * self._mean_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, *_: object, **__: object
    ) -> list[ReadTask]:
        count = max(1, min(parallelism, self._rows))
        edges = [self._rows * task // count for task in range(count + 1)]
        tasks = []
        for start, stop in itertools.pairwise(edges):
            rows = stop - start
            read = functools.partial(_blocks, self._read, start, stop, self._rows_in_block)
            about = BlockMetadata(num_rows=rows, size_bytes=rows * self._mean_bytes, exec_stats=None, input_files=None)
            tasks.append(ReadTask(read, about, per_task_row_limit=per_task_row_limit))
        return tasks


def _dataset(source: _Source, options: dict[str, Option]) -> Dataset:
    if not ray.is_initialized():
        raise UsageError("Ray is not running; call ray.init(), or work inside `with adapters.ray.connect():`")
    dataset: Dataset = ray.data.read_datasource(source, **options)
    return dataset


def _blocks(read: ReadColumns, start: int, stop: int, rows_in_block: int) -> Iterator[Block]:
    """Run on a worker, with no more threads than the CPUs that Ray gave the task."""
    resources = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    threads.limit(int(resources.get("CPU", 1)))
    for first in range(start, stop, rows_in_block):
        positions = np.arange(first, min(first + rows_in_block, stop))
        yield BlockAccessor.batch_to_block(read(positions))
