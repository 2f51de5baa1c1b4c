"""What a store holds, from its commit and its episode table. Of the payload, it reads only some steps' times.

The attributes of these records are the keys that `info --json` and `ls --json` print.
"""

import contextlib
import dataclasses

import numpy as np

from episodestore.aliases import Array, Attrs, Json
from episodestore.arrays.layout import Layout
from episodestore.display.timing import Duration
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import is_text, may_be_missing
from episodestore.inspect.pace import duration
from episodestore.inspect.series import round_numbers
from episodestore.inspect.versions import is_past
from episodestore.io import threads
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.extent import STEPS, arrays_on, extents
from episodestore.storage.names import TASKS, array_of, payload_arrays
from episodestore.storage.row_sets import RowSet
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.space import bytes_of_rows
from episodestore.store.episode import Episode, record_of
from episodestore.store.store import Store, episodes_or_segments

_MOST_BINS = 10
#: Up to this many tasks are read one by one, which spares loading all of a store's.
_FEW_TASKS = 1000


@dataclasses.dataclass
class TaskSize:
    task: str
    episodes: int
    steps: int


@dataclasses.dataclass
class Bin:
    """How many episodes have from `min` to `max` steps."""

    min: int
    max: int
    episodes: int


@dataclasses.dataclass
class Lengths:
    min: int
    median: float
    mean: float
    max: int
    histogram: list[Bin]


@dataclasses.dataclass
class Summary:
    """A store or a view. Bytes and `removed_steps` are always those of the whole version.

    Each of `fields` has its Field's attributes, its `bytes` as stored, and its `decoded_bytes`, which text lacks.
    Those of a field that may be missing count its times and flags. `bytes` counts the steps' times too.
    """

    path: str
    episodes: int
    steps: int
    duration: Duration | None
    bytes: int
    removed_steps: int
    attrs: Attrs
    fields: dict[str, dict[str, Json]]
    lengths: Lengths | None
    endings: dict[str, int]
    with_final: int
    num_tasks: int
    tasks: list[TaskSize]


@dataclasses.dataclass
class EpisodeRow:
    """An episode without its fields."""

    id: int
    length: int
    task: str
    ending: str
    has_final: bool
    key: str | None
    attrs: Attrs


def summarize(store: Store, *, most_tasks: int | None, exact_duration: bool = False) -> Summary:
    """Summarise a store, with its `most_tasks` largest tasks. For `exact_duration`, see `pace.duration`."""
    episodes = episodes_or_segments(store)
    stored = {name: _field_summary(episodes.snapshot, name) for name in episodes.snapshot.signature}
    endings = np.bincount(episodes.column("ending"), minlength=len(table.ENDINGS))
    return Summary(
        path=store.path,
        episodes=len(store),
        steps=store.num_steps,
        duration=duration(episodes, exact=exact_duration),
        bytes=sum(field["bytes"] for field in stored.values()),
        removed_steps=_removed_steps(episodes.snapshot),
        attrs=store.attrs,
        fields={name: field for name, field in stored.items() if name != CLOCK},
        lengths=_lengths(episodes.column("length")) if len(store) else None,
        endings=dict(zip(table.ENDINGS, endings.tolist())),
        with_final=int(episodes.column("final").sum()),
        num_tasks=int(np.count_nonzero(np.bincount(episodes.column("task")))),
        tasks=largest_tasks(episodes, most_tasks),
    )


def episode_row(episode: Episode) -> EpisodeRow:
    record = record_of(episode)
    return EpisodeRow(
        id=record.id,
        length=record.length,
        task=episode.task,
        ending=table.ENDINGS[record.ending],
        has_final=bool(record.final),
        key=episode.key,
        attrs=episode.attrs,
    )


def largest_tasks(episodes: Selection, most: int | None = None) -> list[TaskSize]:
    """Return the tasks in use, those with the most steps first."""
    snapshot = episodes.snapshot
    counts = np.bincount(episodes.column("task"))
    steps = np.bincount(episodes.column("task"), episodes.column("length")).astype(np.int64)
    used = np.flatnonzero(counts)
    rows = used[np.argsort(-steps[used], kind="stable")[:most]].tolist()
    reads_all = len(rows) > _FEW_TASKS or isinstance(episodes, SegmentSelection)
    sizes = []
    for row in rows:
        task = episodes.tasks[row] if reads_all else snapshot.text(TASKS, row)
        sizes.append(TaskSize(task=task or "", episodes=int(counts[row]), steps=int(steps[row])))
    return sizes


def _field_summary(snapshot: Snapshot, name: str) -> dict[str, Json]:
    field = snapshot.signature[name]
    arrays = payload_arrays({name: field}) if may_be_missing(field) else {array_of(name, field): field}
    stored = 0
    decoded = 0
    for array, array_field in arrays.items():
        layout = snapshot.commit.arrays[array]
        if is_past(snapshot):  # Its files hold later versions' rows too.
            rows = RowSet.of([extents(snapshot.signature, array, array_field, snapshot.records.T)])
            stored += bytes_of_rows(snapshot, array, rows)
            decoded += rows.size * layout.row_bytes
        else:
            stored += _stored_bytes(snapshot.folder, layout)
            decoded += _decoded_bytes(layout)
    return vars(field) | {
        "dtype": field.dtype.name,
        "bytes": stored,
        "decoded_bytes": None if is_text(field) else decoded,
    }


def _decoded_bytes(layout: Layout) -> int:
    """Measure the rows in an array's files, where retired ones stay until their whole shard goes."""
    retired = layout.start % layout.shard_rows
    return (layout.stop - layout.start + retired) * layout.row_bytes


def _stored_bytes(folder: Folder, layout: Layout) -> int:
    if layout.raw or not layout.shards:
        return _decoded_bytes(layout)
    sizes = [layout.end]

    def measure(shard: int) -> None:
        # A missing shard was evicted since, or is lost, which is for `verify` to tell: it takes no room.
        with contextlib.suppress(FileNotFoundError):
            sizes.append(folder.open(layout.shard_name(shard)).size)

    threads.each(measure, layout.shards[:-1])
    return sum(max(0, size - layout.body) for size in sizes)


def _removed_steps(snapshot: Snapshot) -> int:
    """Count the rows of deleted and trimmed steps, which stay until a compaction forgets their versions."""
    if is_past(snapshot) or not snapshot.signature:
        return 0
    array = arrays_on(STEPS, snapshot.signature)[0]
    layout = snapshot.commit.arrays[array]
    live = sum(int(snapshot.records[:, column].sum()) for column in (table.LENGTH, table.FINAL, table.LEAD))
    return max(0, layout.stop - layout.start - live)


def _lengths(lengths: Array) -> Lengths:
    low = int(lengths.min())
    high = int(lengths.max())
    width = next(width for width in round_numbers() if high // width - low // width < _MOST_BINS)
    counts = np.bincount(lengths // width - low // width).tolist()
    firsts = range(low - low % width, high + 1, width)
    histogram = [
        Bin(min=max(first, low), max=min(first + width - 1, high), episodes=count)
        for first, count in zip(firsts, counts)
    ]
    return Lengths(min=low, median=float(np.median(lengths)), mean=float(lengths.mean()), max=high, histogram=histogram)
