"""Taking a batch apart into its samples, whatever dicts and tuples a transform has put it in."""

from collections.abc import Mapping, Sequence
from typing import Any

from episodestore.errors import UsageError

#: What a caller's transform returns, or a part of it: arrays, tensors or lists, in any nesting of dicts and tuples.
Nested = Any


def unbatched(batch: Nested, count: int, *, text_as_lists: bool) -> Sequence[Nested]:
    """Return the `count` samples, each nested as the batch is. A value with no axis goes to every sample."""
    if isinstance(batch, Mapping):
        rows = _rows(list(batch.values()), count, text_as_lists)
        return [dict(zip(batch, row)) for row in rows]
    if isinstance(batch, tuple):
        rows = _rows(batch, count, text_as_lists)
        make_named = getattr(batch, "_make", None)
        return rows if make_named is None else [make_named(row) for row in rows]
    if not isinstance(batch, list) and not getattr(batch, "ndim", None):
        return [batch] * count
    if len(batch) != count:
        raise UsageError(
            f"the transform gave a {type(batch).__name__} of {len(batch)} for {count} sample(s), which cannot be "
            "taken apart; give each value one row a sample, and group values in dicts or tuples"
        )
    if text_as_lists and not isinstance(batch, list) and getattr(batch, "dtype", None) == "O":
        batch = batch.tolist()
    samples: Sequence[Nested] = batch
    return samples


def _rows(parts: Sequence[Nested], count: int, text_as_lists: bool) -> list[tuple[Nested, ...]]:
    """Return, for each sample, its value in each of the parts."""
    columns = [unbatched(part, count, text_as_lists=text_as_lists) for part in parts]
    return list(zip(*columns)) or [()] * count
