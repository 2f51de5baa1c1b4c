"""Checking values that have a row for each env. A fault is named by its field and env."""

import contextlib
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import untensored
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, is_text
from episodestore.fields.signature import Signature, flatten
from episodestore.replay.steps import Checker, Columns
from episodestore.storage.conform import Given, check_names, conform
from episodestore.storage.names import array_of
from episodestore.storage.narrowing import UNCHECKED_BELOW


class ColumnChecker:
    """Does what a `Checker` does, for many envs."""

    def __init__(self, signature: Signature, names: list[str], what: str) -> None:
        self.names = dict.fromkeys(names).keys()
        self._signature = signature
        self._what = what
        self._one_by_one = {name: Checker(signature, [name], what) for name in names}

    def by_name(self, given: Mapping[str, Given]) -> Mapping[str, Given]:
        """Return the values under the names of their fields, all of which must be there."""
        if type(given) is dict and given.keys() == self.names:
            return given
        if not isinstance(given, Mapping):
            raise SignatureError(f"{self._what} must be a dict by field, got {type(given).__name__}")
        flat = flatten(given)
        check_names(flat, self.names, self._signature, self._what)
        return flat

    def check(self, given: Mapping[str, Given], count: int, envs: Array) -> tuple[Columns, dict[str, Array]]:
        """Return the rows of these of the `count` envs, and as they were given, those of floats that were narrowed."""
        columns: Columns = {}
        narrowed = {}
        for name, value in self.by_name(given).items():
            field = self._signature[name]
            rows = rows_of(value, count, envs, f"{self._what}: {name!r}")
            columns |= self.checked(name, rows, envs)
            if field.dtype in UNCHECKED_BELOW and not field.ragged and getattr(rows, "dtype", None) != field.dtype:
                narrowed[name] = np.asarray([untensored(row) for row in rows] if isinstance(rows, list) else rows)
        return columns, {
            name: rows for name, rows in narrowed.items() if rows.dtype == np.float64 or rows.dtype == "f4"
        }

    def checked(self, name: str, rows: Given, envs: Array) -> Columns:
        """Check one field's values, of which there is one for each of these envs."""
        field = self._signature[name]
        if not field.ragged and not is_text(field):
            if type(rows) is np.ndarray and rows.dtype == field.dtype and rows.shape[1:] == field.shape:
                return {array_of(name, field): rows}
            with contextlib.suppress(SignatureError):  # The loop below finds the env.
                together = conform(name, Field((len(envs), *field.shape), field.dtype), rows, self._what)
                return {array_of(name, field): np.asarray(together)}
        columns: dict[str, list[Given]] = {}
        for env, row in zip(envs.tolist(), rows):
            try:
                checked, _ = self._one_by_one[name].check({name: untensored(row)})
            except SignatureError as error:
                raise SignatureError(f"env {env}: {error}") from None
            for array, value in checked.items():
                columns.setdefault(array, []).append(value)
        return dict(columns)


def has_rows(value: Given, count: int) -> bool:
    """Say whether this is a list or an array with a row for each env."""
    if isinstance(value, list | tuple):
        return len(value) == count
    return tuple(getattr(value, "shape", ()))[:1] == (count,)


def count_rows(value: Given, what: str) -> int:
    if not isinstance(value, list | tuple) and not getattr(value, "shape", ()):
        raise SignatureError(f"{what} must have a row for each env, got a single {type(value).__name__}")
    return len(value)


def rows_of(value: Given, count: int, envs: Array, what: str) -> Given:
    """Return the rows of these of the `count` envs, which ascend, as an array or a list."""
    if count_rows(value, what) != count:
        raise SignatureError(f"{what} must have a row for each of the {count:,} envs, got {len(value):,}")
    if isinstance(value, list | tuple):
        return [value[env] for env in envs.tolist()]
    rows = np.asanyarray(untensored(value))
    return rows if len(envs) == count else rows[envs]


def flags_of(value: Given, count: int, what: str) -> Array:
    """Return a bool for each env, from one for each or one for all."""
    try:
        flags = np.asarray(untensored(value))
    except (ValueError, TypeError, RuntimeError):
        flags = np.array(None)
    if flags.dtype.kind not in "biuf" or flags.shape not in ((), (count,), (count, 1)):
        got = f"the shape {flags.shape}" if flags.dtype.kind in "biuf" else f"{value!r:.60}"
        raise SignatureError(f"{what} must be a bool for each of the {count:,} envs, got {got}")
    flags = np.broadcast_to(flags.reshape(-1), count) if flags.shape != (count,) else flags
    if flags.dtype == bool:
        return flags
    wrong = np.flatnonzero((flags != 0) & (flags != 1))
    if len(wrong):
        raise SignatureError(f"env {wrong[0]}: {what} must be a bool, got {flags[wrong[0]]}")
    return flags.astype(bool)
