"""Labelling ranges of steps. It writes only records and attrs."""

from collections.abc import Iterable
from typing import NamedTuple

from episodestore.arguments import integers
from episodestore.errors import UsageError
from episodestore.storage.change import Change
from episodestore.storage.labels import label
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import attrs_text, check_label_name, overlaid
from episodestore.storage.selection import Selection
from episodestore.wording import episodes_named, listing


class Annotation(NamedTuple):
    """The arguments of one `Writer.annotate`."""

    id: int
    name: str
    start: int | None
    stop: int | None
    label: str | None


def annotate(change: Change, annotations: Iterable[Annotation]) -> None:
    """Apply these in order, as one edit."""
    base = change.base
    by_id: dict[int, list[Annotation]] = {}
    for annotation in annotations:
        id_ = integers(annotation.id, "an episode's id")
        if id_.ndim:
            raise UsageError(f"labels go on one episode at a time, got the id {annotation.id!r:.60}")
        by_id.setdefault(int(id_), []).append(annotation)
    names = dict.fromkeys(label(one.name, "a label's name") for some in by_id.values() for one in some)
    for name in names:
        check_label_name(base.signature, name)
    positions = Selection(base).positions_of(integers(list(by_id), "ids")).tolist()
    change.begin_edit(f"label {listing(names)} in {episodes_named(list(by_id))}")
    change.shorten_table()
    for position in positions:
        record = base.record(position)
        place = f"episode {record.id}"
        segments = base.segments(record.attrs)
        for annotation in by_id[record.id]:
            start, stop = _checked_steps(annotation, record.length)
            text = None if annotation.label is None else label(annotation.label, f"{place}: a label")
            segments[annotation.name] = overlaid(segments.get(annotation.name, []), start, stop, text)
        stored = attrs_text(base.attrs(record.attrs), segments, place)
        if stored != base.attrs_text(record.attrs):
            change.put(record._replace(attrs=change.text(ATTRS, stored)), base.checksums(position))


def _checked_steps(annotation: Annotation, length: int) -> tuple[int, int]:
    given = [
        0 if annotation.start is None else annotation.start,
        length if annotation.stop is None else annotation.stop,
    ]
    edges = integers(given, "start and stop")
    if edges.ndim > 1:
        raise UsageError(
            f"start and stop are each one number, got {annotation.start!r:.60} and {annotation.stop!r:.60}"
        )
    start, stop = (edge + length if edge < 0 else edge for edge in edges.tolist())
    if not 0 <= start < stop <= length:
        raise UsageError(
            f"episode {annotation.id} has {length} steps, so {annotation.start}:{annotation.stop} cannot be labelled; "
            "give the first step, and the one after the last"
        )
    return start, stop
