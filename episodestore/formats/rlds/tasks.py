"""Finding an episode's task among the names that Open X's datasets give it."""

import re
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Attrs
from episodestore.formats.rlds.columns import Column

_NAME = re.compile(r"(.*/)?((natural_)?language_instruction|instruction|task_description|task)")


def may_be_task(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def task_of(columns: Mapping[str, Column], attrs: Attrs) -> str | None:
    """Return the first text under the most specific name for a task, in the steps or the metadata."""
    for name in sorted(filter(may_be_task, {**attrs, **columns}), key=len, reverse=True):
        values = columns[name].rows if name in columns else [attrs[name]]
        for value in values:
            if isinstance(value, str) and value:
                return value
    return _spelled_out(columns["obs/instruction"]) if "obs/instruction" in columns else None


def _spelled_out(column: Column) -> str | None:
    """Return Language Table's instruction, which is UTF-8 in 512 integers."""
    if column.field.shape != (512,) or column.field.dtype != np.int32:
        return None
    codes = np.asarray(column.rows[0])
    text = codes.astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace")
    return text if text and text.isprintable() and codes.max() < 256 else None
