"""Counting the values of optional fields and streams that batches mask, by cause."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.plan import Anchors, Plan, Read, with_axes
from episodestore.storage.own_rows import NO_ROW, OwnRows
from episodestore.storage.snapshot import Snapshot

#: With more values than this in all samples, evenly spread ones stand for the rest.
_MOST_COUNTED = 1 << 24
_VALUES_AT_ONCE = 1 << 18
_REAL = "real"


def masked_lines(
    snapshot: Snapshot, size: int, planned: Callable[[Array], tuple[Anchors, Plan]], example: Plan
) -> Iterator[str]:
    """Yield an explanation's lines on each key that may be missing. There are `size` samples, like `example`."""
    keys = [key for key, read in example.reads.items() if read.present is not None]
    if not keys:
        return
    width = sum(read.rows.size for read in example.reads.values())
    counted = min(size, max(1, _MOST_COUNTED // width))
    indices = np.linspace(0, size - 1, counted).round().astype(np.int64)
    tallies: dict[str, Counter[str]] = {key: Counter() for key in keys}
    for block in np.array_split(indices, min(counted, counted * width // _VALUES_AT_ONCE + 1)):
        at, plan = planned(block)
        for key in keys:
            read = plan.reads[key]
            tallies[key].update(_causes(read, at, snapshot.own(read.field)))
    about = "" if counted == size else "about "
    for key, tally in tallies.items():
        counts = {cause: round(count * size / counted) for cause, count in tally.items()}
        total = round(tally.total() * size / counted)
        masked = total - counts.pop(_REAL)
        yield f"{key!r}: {about}{masked:,} of {total:,} values are masked"
        yield from (f"  {about}{count:,} {cause}" for cause, count in counts.items() if count)


def _causes(read: Read, at: Anchors, own: OwnRows) -> dict[str, int]:
    """Count each value under the first cause that fits it."""
    assert read.present is not None
    causes = {"in episodes that lack it": own.portions.length.take(at["position"]) == 0}
    if own.field.stream:
        causes["before the first reading"] = read.rows == NO_ROW
    if read.real is not None:
        causes["are padding"] = ~read.real
    causes["are stale: older than max_age" if own.field.stream else "at steps that lack it"] = ~read.present
    left = np.ones(read.present.shape, bool)
    counts = {}
    for cause, fits in causes.items():
        counts[cause] = int(np.count_nonzero(left & with_axes(fits, left.ndim)))
        left &= ~with_axes(fits, left.ndim)
    return counts | {_REAL: int(np.count_nonzero(left))}
