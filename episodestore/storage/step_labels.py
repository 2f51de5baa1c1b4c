"""Reading labels as a text for each step, and finding out which names some episodes have labels under."""

import itertools
from collections.abc import Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NotFoundError, SignatureError
from episodestore.fields.field import Field, describe
from episodestore.fields.signature import Signature, resolve
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import Segment, holds_step_text, parse_attrs, takes_labels, within
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import listing, runs_of

#: What a name that only labels have is read as.
LABEL_FIELD = resolve({"label": Field((), "str")})["label"]


def may_be_labelled(snapshot: Snapshot, name: object) -> bool:
    """Say, without reading anything, whether steps may have labels under this name."""
    if not isinstance(name, str) or name not in snapshot.commit.labels:
        return False
    return name not in snapshot.signature or takes_labels(snapshot.signature[name])


def field_or_label(snapshot: Snapshot, name: str) -> Field:
    """Return the field that a name is read as, or raise an error that lists the fields and the labels."""
    if isinstance(name, str) and name in snapshot.fields:
        return snapshot.fields[name]
    if may_be_labelled(snapshot, name):
        return LABEL_FIELD
    labels = names_in(Selection(snapshot))
    also = f", and the labels are {listing(labels)}" if labels else ""
    raise NotFoundError(f"there is no field {name!r}; the fields are {listing(snapshot.fields)}{also}")


def signature_with_labels(snapshot: Snapshot) -> Signature:
    """Return all that can be read by name: the fields, and then the labels that are none."""
    names = [name for name in snapshot.commit.labels if name not in snapshot.signature]
    return snapshot.fields | dict.fromkeys(names, LABEL_FIELD)


def without_labels(signature: Signature) -> Signature:
    """Return the stored fields, which are all that is read unless labels are asked for by name."""
    return {name: field for name, field in signature.items() if field is not LABEL_FIELD}


def check_step_text(snapshot: Snapshot, name: str) -> None:
    """Raise unless the name is that of labels, or of a field with a text for each step."""
    if may_be_labelled(snapshot, name):
        return
    field = snapshot.fields.get(name) if isinstance(name, str) else None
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
    first_steps = episodes.first_steps
    # Labelling puts an episode's attrs last.
    for position in episodes.column("attrs").argsort()[::-1].tolist():
        unseen -= set(names_on(snapshot, episodes.record(position), int(first_steps[position])))
        if not unseen:
            break
    return [name for name in snapshot.commit.labels if name not in unseen]


def names_on(snapshot: Snapshot, record: Record, first_step: int = 0) -> list[str]:
    """Return the names of an episode's labels. Here and below, `first_step` is that of a segment's record."""
    segments = within(snapshot.segments(record.attrs), range(first_step, first_step + record.length))
    return [name for name, found in segments.items() if found]


def labels_of(snapshot: Snapshot, record: Record, name: str, first_step: int = 0) -> list[Segment]:
    """Return the segments that were put on an episode under a name."""
    if not may_be_labelled(snapshot, name):
        return []
    return within(snapshot.segments(record.attrs), range(first_step, first_step + record.length)).get(name, [])


def labels_by_episode(episodes: Selection, name: str) -> list[list[Segment]]:
    """Return the `labels_of` each of many whole episodes, in few reads."""
    rows = episodes.column("attrs").tolist()
    by_row: dict[int, list[Segment]] = {-1: []}
    for start, stop in runs_of(set(rows) - {-1}):
        for row, text in enumerate(episodes.snapshot.texts(ATTRS, start, stop), start):
            by_row[row] = parse_attrs(text)[1].get(name, [])
    return [by_row[row] for row in rows]


def step_texts(snapshot: Snapshot, record: Record, name: str, count: int, first_step: int = 0) -> Array:
    """Return an episode's first `count` texts: its labels, and between them the field's values or else ""."""
    if name in snapshot.signature:
        texts = snapshot.read(name, record.start, record.start + count).copy()
    else:
        texts = np.full(count, "", object)
    # A segment's final value is the next step of its episode, which may have a label.
    for segment in labels_of(snapshot, record._replace(length=count), name, first_step):
        texts[segment.start : segment.stop] = segment.label
    return texts


def segments_of(snapshot: Snapshot, record: Record, name: str, first_step: int = 0) -> list[Segment]:
    """Return an episode's runs of steps that have the same text, other than ""."""
    if name not in snapshot.signature:
        return labels_of(snapshot, record, name, first_step)
    return runs_of_text(step_texts(snapshot, record, name, record.length, first_step))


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
