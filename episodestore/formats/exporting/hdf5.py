"""What the HDF5 exports share."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.extras import require
from episodestore.fields.field import Field, is_text
from episodestore.fields.signature import flatten
from episodestore.formats.containers.columns import plain
from episodestore.formats.exporting.target import Target


def write_attrs(target: Target, node: Any, attrs: Mapping[str, Any]) -> None:
    """Write JSON values and arrays as attributes; dicts flatten to a/b names."""
    for name, value in flatten(attrs).items():
        if value is None or not name:
            target.note("skipped", f"attr {name!r} where it is None" if name else "an attr with an empty name")
            continue
        try:
            array = np.asarray(value)
            texts = array.dtype.kind == "U" and all(isinstance(v, str) for v in np.asarray(value, object).flat)
            if not texts and array.dtype.kind not in "biufc":
                raise TypeError
            node.attrs[name] = array.astype(_text()) if texts and array.ndim else value
        except (TypeError, ValueError):
            node.attrs[name] = json.dumps(plain(value))
            target.note("converted", f"attr {name!r} to JSON text, since HDF5 has no type for it")


def create(group: Any, path: str, field: Field, rows: int) -> Any:
    """Return a new dataset for `rows` values of a field."""
    return group.create_dataset(path, (rows, *field.shape), _text() if is_text(field) else field.dtype)


def _text() -> Any:
    return require("h5py", "hdf5").string_dtype()
