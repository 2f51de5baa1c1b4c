"""What a store holds, from its commit and its episode table alone."""

import contextlib
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import Layout
from episodestore.fields.field import is_text
from episodestore.inspect.pace import duration
from episodestore.io import threads
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.commit import TASKS, array_of
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode
from episodestore.store.store import Store

_BINS = 10


def summarize(store: Store, most_tasks: int | None = None) -> dict[str, Any]:
    """Return the report of `info --json`, with at most `most_tasks` tasks, largest first. No payload is read.

    Bytes and `removed_steps` are those of the whole store, also for a view.
    """
    records = store._records
    lengths, task_rows = np.ascontiguousarray(records[:, table.LENGTH]), np.ascontiguousarray(records[:, table.TASK])
    episodes, steps = np.bincount(task_rows), np.bincount(task_rows, lengths).astype(np.int64)
    used = np.flatnonzero(episodes)
    largest = used[np.argsort(-steps[used], kind="stable")[:most_tasks]]
    fields = _fields(store)
    return {
        "path": store.path,
        "episodes": len(store),
        "steps": int(lengths.sum()),
        "duration": duration(store),
        "bytes": sum(field["bytes"] for field in fields.values()),
        "removed_steps": _removed_steps(store),
        "attrs": store.attrs,
        "fields": fields,
        "lengths": _lengths(lengths) if len(store) else None,
        "endings": dict(zip(ENDINGS, np.bincount(records[:, table.ENDING], minlength=3).tolist())),
        "with_final": int(records[:, table.FINAL].sum()),
        "num_tasks": len(used),
        "tasks": [
            {"task": task, "episodes": count, "steps": total}
            for task, count, total in zip(
                task_names(store, largest), episodes[largest].tolist(), steps[largest].tolist()
            )
        ],
    }


def episode_row(episode: Episode) -> dict[str, Any]:
    """Return an episode's entry in `ls --json`."""
    record = episode._record
    return {
        "id": episode.id,
        "length": len(episode),
        "task": episode.task,
        "ending": ENDINGS[record[table.ENDING]],
        "has_final": bool(record[table.FINAL]),
        "key": episode.key,
        "attrs": episode.attrs,
    }


def task_names(store: Store, rows: Array) -> list[str]:
    """Return the tasks at these positions of `store.tasks`, without loading all of them for a few."""
    if len(rows) > 1000:
        return [store._snapshot.tasks[row] for row in rows.tolist()]
    return [store._snapshot.text(TASKS, row) or "" for row in rows.tolist()]


def _fields(store: Store) -> dict[str, dict[str, Any]]:
    snapshot, fields = store._snapshot, {}
    for name, field in store.signature.items():
        layout = snapshot.commit.arrays[array_of(name, field)]
        fields[name] = vars(field) | {
            "dtype": field.dtype.name,
            "bytes": _stored_bytes(snapshot.folder, layout),
            "decoded_bytes": None if is_text(field) else _rows(layout) * layout.row_bytes,
        }
    return fields


def _rows(layout: Layout) -> int:
    """Count the rows in an array's files, where retired ones stay until their whole shard goes."""
    return layout.stop - layout.start + layout.start % layout.shard_rows


def _stored_bytes(folder: Folder, layout: Layout) -> int:
    if layout.raw or not layout.shards:
        return _rows(layout) * layout.row_bytes
    sizes = [layout.end]

    def measure(shard: int) -> None:
        # A missing shard was evicted since, or is lost, which is for `verify` to tell: it takes no room.
        with contextlib.suppress(FileNotFoundError):
            sizes.append(folder.open(layout.shard_name(shard)).size)

    threads.each(measure, layout.shards[:-1])
    return sum(max(0, size - layout.body) for size in sizes)


def _removed_steps(store: Store) -> int:
    """Count the rows of deleted and trimmed steps, which a compaction would free."""
    snapshot = store._snapshot
    if len(snapshot.history) == len(snapshot.records):
        return 0
    layout = next(snapshot.commit.arrays[array_of(n, f)] for n, f in store.signature.items() if not f.per_episode)
    live = sum(int(snapshot.records[:, column].sum()) for column in (table.LENGTH, table.FINAL, table.LEAD))
    return max(0, layout.stop - layout.start - live)


def _lengths(lengths: Array) -> dict[str, Any]:
    low, high = int(lengths.min()), int(lengths.max())
    widths = (digit * 10**power for power in range(17) for digit in (1, 2, 5))
    width = next(width for width in widths if high // width - low // width < _BINS)
    counts = np.bincount(lengths // width - low // width).tolist()
    firsts = range(low - low % width, high + 1, width)
    return {
        "min": low,
        "median": float(np.median(lengths)),
        "mean": float(lengths.mean()),
        "max": high,
        "histogram": [
            {"min": max(first, low), "max": min(first + width - 1, high), "episodes": count}
            for first, count in zip(firsts, counts)
        ],
    }
