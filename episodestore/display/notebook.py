"""What a notebook shows for a store, a view or an episode that is a cell's last value.

A store shows its size, fields and most common tasks, with the rate of each stream and the coverage of what may be
missing. It reads no values. An episode shows five frames of each camera and small plots, drawn from at most 300 evenly
spread steps.
"""

import html
import itertools

import numpy as np

from episodestore.aliases import Attrs
from episodestore.display import markup
from episodestore.display.coverage import coverage_of
from episodestore.display.previews import preview
from episodestore.display.timing import duration_by_times, duration_text, has_times
from episodestore.errors import EpisodeStoreError
from episodestore.fields.field import describe, may_be_missing
from episodestore.fields.roles import is_picture
from episodestore.storage import step_labels, table
from episodestore.storage.names import TASKS
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import counted, listing

_MOST_FIELDS = 40
_MOST_TASKS = 8
_MOST_ATTRS = 8


def store_html(episodes: Selection) -> str:
    """Summarise the table and the signature."""
    snapshot = episodes.snapshot
    what = "Store" if episodes.chosen is None else "View of"
    facts = _sizes(episodes) + _duration(episodes) + _pairs(snapshot.about())
    labels = step_labels.names_in(episodes)
    if labels:
        facts.append(f"labels {listing(labels)}")
    rows = [
        [markup.text(name), markup.text(describe(field)), field.codec, markup.text(_remarks(episodes, name))]
        for name, field in itertools.islice(snapshot.fields.items(), _MOST_FIELDS)
    ]
    fields = markup.table(["field", "type", "codec", ""], rows, total=len(snapshot.fields))
    return markup.block(f"{what} {snapshot.folder.path}", facts, fields, _tasks(episodes))


def episode_html(snapshot: Snapshot, record: Record, task: str, first_step: int | None) -> str:
    """Show each field as frames, curves or text, and then the labels. Only a segment has a `first_step`."""
    labels = step_labels.names_on(snapshot, record, first_step or 0)
    fields = {name: field for name, field in snapshot.fields.items() if name not in labels}
    rows = []
    for name, field in itertools.islice(fields.items(), _MOST_FIELDS):
        try:
            shown = preview(snapshot, record, name)
        except EpisodeStoreError as error:  # Such as a codec that is not installed: the other fields still show.
            shown = html.escape(str(error))
        rows.append([markup.text(name), markup.text(describe(field)), shown])
    for name in labels[:_MOST_FIELDS]:
        segments = step_labels.segments_of(snapshot, record, name, first_step or 0)
        shown = " → ".join(f"{start}:{stop} {label}" for start, stop, label in segments)
        rows.append([markup.text(name), "labels", markup.text(shown)])
    title = f"Episode {record.id}" if first_step is None else f"Episode {record.id} from step {first_step:,}"
    if task:
        title += f": {task[: markup.LONGEST]}"
    ending = ending_in_words(table.ENDINGS[record.ending])
    facts = [counted(record.length, "step"), ending, *_pairs(snapshot.attrs(record.attrs))]
    return markup.block(title, facts, markup.table(["field", "type", ""], rows, total=len(fields) + len(labels)))


def ending_in_words(ending: str) -> str:
    """Return one of `table.ENDINGS` as a list of facts gives it."""
    return "no ending" if ending == "none" else ending


def _noun(episodes: Selection) -> str:
    return "segment" if isinstance(episodes, SegmentSelection) else "episode"


def _sizes(episodes: Selection) -> list[str]:
    lengths = episodes.column("length")
    facts = [counted(len(episodes), _noun(episodes)), counted(int(lengths.sum()), "step")]
    if len(episodes):
        facts.append(f"lengths {lengths.min():,} to {lengths.max():,}")
    for ending in (table.TERMINATED, table.TRUNCATED):
        count = np.count_nonzero(episodes.column("ending") == ending)
        if count:
            facts.append(f"{count:,} {table.ENDINGS[ending]}")
    return facts


def _duration(episodes: Selection) -> list[str]:
    """Return how long the steps take by their times, as one fact, or none unless all episodes have times."""
    found = duration_by_times(episodes, exact=False) if has_times(episodes).all() else None
    if found is None:
        return []
    return [("about " if found.estimated else "") + duration_text(found.seconds)]


def _tasks(episodes: Selection) -> str:
    """Return a table of the most common tasks, or nothing if no episode has one."""
    counts = np.bincount(episodes.column("task"))
    used = int(np.count_nonzero(counts))
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_TASKS, used)]
    if isinstance(episodes, SegmentSelection):
        tasks = {episodes.tasks[row]: counts[row] for row in commonest.tolist()}
    else:
        tasks = {episodes.snapshot.text(TASKS, row) or "": counts[row] for row in commonest.tolist()}
    if not any(tasks):
        return ""
    rows = [[markup.text(task or "(no task)"), f"{count:,}"] for task, count in tasks.items()]
    return markup.table(["task", f"{_noun(episodes)}s"], rows, total=used)


def _remarks(episodes: Selection, name: str) -> str:
    field = episodes.signature[name]
    remarks = [
        field.kind if is_picture(field) else None,
        "observation" if field.observation else None,
        "per episode" if field.per_episode else None,
        _coverage(episodes, name) if may_be_missing(field) else None,
        ", ".join(field.names or ()),
    ]
    return "; ".join(filter(None, remarks))


def _coverage(episodes: Selection, name: str) -> str:
    sort = "stream" if episodes.signature[name].stream else "optional"
    return f"{sort}: {coverage_of(episodes, name).in_words(len(episodes), _noun(episodes))}"


def _pairs(attrs: Attrs) -> list[str]:
    return [f"{name}={value!r:.40}" for name, value in itertools.islice(attrs.items(), _MOST_ATTRS)]
