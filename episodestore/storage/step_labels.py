"""Reading labels as a text for each step, and finding out which names some episodes have labels under."""

import itertools
from collections.abc import Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NotFoundError, SignatureError
from episodestore.fields.field import Field, describe
from episodestore.storage.segments import Segment, holds_step_text
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import listing

#: What a name that only labels have is read as.
LABEL_FIELD = Field((), "str", observation=False)


def may_be_labelled(snapshot: Snapshot, name: object) -> bool:
    """Say, without reading anything, whether steps may have labels under this name."""
    if not isinstance(name, str) or name not in snapshot.commit.labels:
        return False
    return name not in snapshot.signature or holds_step_text(snapshot.signature[name])


def field_or_label(snapshot: Snapshot, name: str) -> Field:
    """Return the field that a name is read as, or raise an error that lists the fields and the labels."""
    if isinstance(name, str) and name in snapshot.signature:
        return snapshot.signature[name]
    if may_be_labelled(snapshot, name):
        return LABEL_FIELD
    labels = names_in(Selection(snapshot))
    also = f", and the labels are {listing(labels)}" if labels else ""
    raise NotFoundError(f"there is no field {name!r}; the fields are {listing(snapshot.signature)}{also}")


def check_step_text(snapshot: Snapshot, name: str) -> None:
    """Raise unless the name is that of labels, or of a field with a text for each step."""
    if may_be_labelled(snapshot, name):
        return
    field = snapshot.signature.get(name) if isinstance(name, str) else None
    if field is not None and holds_step_text(field):
        return
    texts = [other for other, field in snapshot.signature.items() if holds_step_text(field)]
    known = listing(dict.fromkeys(names_in(Selection(snapshot)) + texts))
    remedy = f"its labels and text fields are {known}. Writer.annotate adds labels"
    if field is None:
        raise NotFoundError(f"{snapshot.folder.path} has no labels named {name!r}; {remedy}")
    raise SignatureError(f"{name!r} is {describe(field)} in {snapshot.folder.path}, not a text for each step; {remedy}")


def names_in(episodes: Selection) -> list[str]:
    """Return the names under which any of the episodes has a label, in the order of their first use."""
    snapshot = episodes.snapshot
    if not snapshot.commit.labels:
        return []
    unseen = set(snapshot.commit.labels)
    for row in np.unique(episodes.column("attrs"))[::-1].tolist():  # Labelling puts an episode's attrs last.
        unseen -= snapshot.segments(row).keys()
        if not unseen:
            break
    return [name for name in snapshot.commit.labels if name not in unseen]


def labels_of(snapshot: Snapshot, record: Record, name: str) -> list[Segment]:
    """Return the segments that were put on an episode under a name."""
    return snapshot.segments(record.attrs).get(name, []) if may_be_labelled(snapshot, name) else []


def step_texts(snapshot: Snapshot, record: Record, name: str, count: int) -> Array:
    """Return an episode's first `count` texts: its labels, and between them the field's values or else ""."""
    if name in snapshot.signature:
        texts = snapshot.field(name).read(record.start, record.start + count).copy()
    else:
        texts = np.full(count, "", object)
    for segment in labels_of(snapshot, record, name):
        texts[segment.start : segment.stop] = segment.label
    return texts


def segments_of(snapshot: Snapshot, record: Record, name: str) -> list[Segment]:
    """Return an episode's runs of steps that have the same text, other than ""."""
    if name not in snapshot.signature:
        return labels_of(snapshot, record, name)
    return runs_of_text(step_texts(snapshot, record, name, record.length))


def runs_of_text(texts: Iterable[str]) -> list[Segment]:
    runs = []
    start = 0
    for text, same in itertools.groupby(texts):
        stop = start + len(list(same))
        if text:
            runs.append(Segment(start=start, stop=stop, label=text))
        start = stop
    return runs


def overlay(episodes: Selection, name: str, positions: Array, steps: Array, texts: Array) -> None:
    """Put the labels of these steps of these episodes into `texts`. All three have one shape."""
    for position in np.unique(positions).tolist():
        places = np.flatnonzero(positions == position)
        its_steps = steps.flat[places]
        for segment in labels_of(episodes.snapshot, episodes.record(position), name):
            texts.flat[places[(its_steps >= segment.start) & (its_steps < segment.stop)]] = segment.label
