"""The entries of an env's `info` that are stored with each step, as the fields `info/<key>`."""

from collections.abc import Iterable, Mapping

import numpy as np

from episodestore.adapters.gymnasium.spaces import Rows, as_array, kept_rows
from episodestore.adapters.tensors import Value
from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.wording import listing

_PREFIX = "info/"


def info_fields(info: Iterable[str] | Mapping[str, Field]) -> dict[str, Field | None]:
    """Return the field for each entry that `record` is to store, or None where the first step must tell."""
    keys = [info] if isinstance(info, str) else list(info)
    fields = info if isinstance(info, Mapping) else dict.fromkeys(keys)
    if not all(isinstance(key, str) and isinstance(fields[key], Field | None) for key in keys):
        raise UsageError(f"info is a list of keys, or a dict from each key to its Field; got {info!r:.60}")
    return {_PREFIX + key: fields[key] for key in keys}


class InfoRows:
    """One step's entries for the `kept` of `count` envs. `count` is None for an env that steps no batch.

    Attributes:
        rows: By field, for those that any env has.
        present: By field, which envs have it.
    """

    def __init__(self, names: Iterable[str], info: Value, count: int | None, kept: Array | None) -> None:
        self.rows: Rows = {}
        self.present: dict[str, Array] = {}
        self._info = info
        self._count = count
        self._kept = kept
        self._size = len(kept) if kept is not None else count or 1
        for name in names:
            self.present[name] = np.zeros(self._size, bool)
            self._take(name, info, np.ones(self._size, bool))

    def prefer_final(self, was_reset: Array) -> None:
        """For envs that the step has also reset, take the entries from before that, if the simulator keeps them."""
        final: Value
        if isinstance(self._info, list):
            final = [own.get("final_info", own) for own in self._info]
        else:
            final = self._info.get("final_info") if self._count else None
        if final is None or not was_reset.any():
            return
        for name in self.present:
            self.present[name] &= ~was_reset
            self._take(name, final, was_reset)

    def env_at(self, position: np.intp) -> int:
        return int(position if self._kept is None else self._kept[position])

    def keys(self) -> str:
        return listing(self._info[0] if isinstance(self._info, list) else self._info)

    def _take(self, name: str, info: Value, wanted: Array) -> None:
        key = name.removeprefix(_PREFIX)
        rows, present = self._of_batch(key, info) if isinstance(info, Mapping) else self._of_each(key, info)
        if rows is None:
            return
        is_taken = wanted & present
        if name in self.rows:
            rows = rows.astype(np.result_type(rows, self.rows[name]))
            rows[~is_taken] = self.rows[name][~is_taken]
        self.rows[name] = rows
        self.present[name] |= is_taken

    def _of_batch(self, key: str, info: Mapping[str, Value]) -> tuple[Array | None, Array]:
        value, mask = _entry(info, key)
        everywhere = np.ones(self._size, bool)
        if value is None:
            return None, ~everywhere
        if self._count is None or not np.shape(value):  # A number that a batch has once holds for each env.
            return as_array(key, value)[None].repeat(self._size, axis=0), everywhere
        if len(value) != self._count:
            raise UsageError(f"info[{key!r}] must have a row for each of the {self._count:,} envs, got {len(value):,}")
        return kept_rows(key, value, self._kept), everywhere if mask is None else kept_rows(key, mask, self._kept)

    def _of_each(self, key: str, infos: Value) -> tuple[Array | None, Array]:
        envs = range(len(infos)) if self._kept is None else self._kept.tolist()
        values = [_entry(infos[env] or {}, key)[0] for env in envs]
        present = np.array([value is not None for value in values])
        if not present.any():
            return None, present
        stand_in = values[present.argmax()]
        return as_array(key, [stand_in if value is None else value for value in values]), present


def _entry(info: Mapping[str, Value], key: str) -> tuple[Value, Value]:
    """Return an entry, and the mask that a vector env gives it. "a/b" is also the entry b of a. What lacks is None."""
    if key in info:
        return info[key], info.get(f"_{key}")
    outer, _, inner = key.partition("/")
    return _entry(info[outer], inner) if inner and isinstance(info.get(outer), Mapping) else (None, None)
