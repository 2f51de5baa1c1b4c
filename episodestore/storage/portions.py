"""What is left of an episode's optional fields and streams when it is cut to some of its steps."""

import numpy as np

from episodestore.arrays.encoded import EncodedReader
from episodestore.fields.field import is_sequential
from episodestore.storage import table
from episodestore.storage.extent import rows_from_start
from episodestore.storage.own_rows import NO_ROW, OwnRows
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Portion, Record


def cut_portion(snapshot: Snapshot, name: str, part: Record) -> Portion:
    """Return a field's portion of `part`, a record with some steps of the live episode that has its id.

    A stream keeps the latest reading at the first of those steps, and all up to the step after the last. So each step
    reads as it did, and the parts of a split have every reading between them.
    """
    position = int(snapshot.positions_at(np.array(part.start)))
    whole = snapshot.record(position)
    portion = whole.portions[name]
    own = snapshot.own(name)
    if own.field.per_episode or portion == table.NOTHING:
        return portion
    if own.field.stream:
        kept = _readings_kept(own, position, whole, part)
        first = portion.start + kept.start
        cut = portion._replace(start=first, length=len(kept), skipped=portion.skipped + kept.start)
    else:
        first = int(own.at_steps(np.array([position]), np.array([part.start])).rows[0])
        cut = portion._replace(start=portion.start + part.start - whole.start, length=rows_from_start(own.field, part))
    if not cut.length:
        return table.NOTHING
    # After a step that lacks it, a video goes on from a keyframe.
    needs_lead = is_sequential(own.field) and first != NO_ROW
    if needs_lead and isinstance(own.values, EncodedReader):
        return cut._replace(lead=first - own.values.keyframe_before(first))
    return cut._replace(lead=0)


def _readings_kept(own: OwnRows, position: int, whole: Record, part: Record) -> range:
    def latest_at(row: int) -> int:
        return int(own.latest(np.array([position]), np.array([row]))[0])

    after_last = part.start + part.length
    start = max(latest_at(part.start), 0) if part.start > whole.start else 0
    stop = latest_at(after_last) + 1 if after_last < whole.start + whole.length else own.portions.length[position]
    return range(start, int(stop))
