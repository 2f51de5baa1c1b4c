"""Writing an export's arrays and attrs to HDF5."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.fields.field import is_text
from episodestore.fields.signature import flatten
from episodestore.formats.containers.columns import plain
from episodestore.formats.exporting.fields import ExportFields
from episodestore.formats.exporting.target import Target
from episodestore.store.episode import Episode

#: h5py's classes, which have no types. A file is a group.
Group = Any
Dataset = Any


def create(group: Group, path: str, fields: ExportFields, name: str, rows: int) -> Dataset:
    """Return a new dataset for `rows` values of a field."""
    field = fields.signature[name]
    dataset = group.create_dataset(path, (rows, *field.shape), _text_dtype() if is_text(field) else field.dtype)
    for key, value in fields.marks(name).items():
        dataset.attrs[key] = value
    return dataset


def fill(dataset: Dataset, start: int, fields: ExportFields, episode: Episode, name: str, steps: Array) -> None:
    """Write a field's values at these steps to the dataset's rows from `start` on."""
    for values in fields.blocks(episode, name, steps):
        if values.dtype == object and any("\0" in text for text in values.flat):
            raise UsageError(f"episode {episode.id}: {name!r} has a NUL, which HDF5 text cannot; drop the field")
        dataset[start : start + len(values)] = values
        start += len(values)


def write_steps(group: Group, path: str, fields: ExportFields, episode: Episode, name: str, steps: Array) -> None:
    """Write a field's values at these steps as a dataset of their own."""
    dataset = create(group, path, fields, name, len(steps))
    fill(dataset, 0, fields, episode, name, steps)


def write_attrs(target: Target, group: Group, attrs: Mapping[str, object]) -> None:
    """Write JSON values and arrays as attributes; dicts flatten to a/b names."""
    for name, value in flatten(attrs).items():
        if not name:
            target.note("skipped", "an attr with an empty name")
        elif value is None:
            target.note("skipped", f"attr {name!r} where it is None")
        else:
            try:
                group.attrs[name] = _native(value)
            except (TypeError, ValueError):
                group.attrs[name] = json.dumps(plain(value))
                target.note("converted", f"attr {name!r} to JSON text, since HDF5 has no type for it")


def _native(value: object) -> object:
    """Return numbers or texts as h5py takes them. Raise TypeError or ValueError for anything else."""
    array = np.asarray(value)
    if array.dtype.kind in "biufc":
        return value
    # NumPy would turn the numbers of a mixed list into text.
    is_all_text = array.dtype.kind == "U" and all(isinstance(item, str) for item in np.asarray(value, object).flat)
    if not is_all_text:
        raise TypeError("neither numbers nor texts")
    return array.astype(_text_dtype()) if array.ndim else value


def _text_dtype() -> Dtype:
    dtype: Dtype = require("h5py", "hdf5").string_dtype()
    return dtype
