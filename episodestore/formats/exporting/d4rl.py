"""Export to D4RL's flat HDF5."""

from typing import Any

import numpy as np

from episodestore.errors import UsageError
from episodestore.fields.field import is_text
from episodestore.fields.roles import is_image
from episodestore.formats.containers.hdf5 import open_file
from episodestore.formats.exporting.hdf5 import create, write_attrs
from episodestore.formats.exporting.outline import Closed, Outline, distinct
from episodestore.formats.exporting.target import Target
from episodestore.wording import listing


def export(target: Target) -> None:
    """Write one flat table, with `next_observations` if any episode has a final observation."""
    outline = Outline(target)
    outline.need_observations()
    joined = _joined(outline)
    paths = {name: "actions" + name[6:] for name in outline.actions}
    for name in (name for name in (*outline.observations, *outline.others) if name not in joined):
        paths[name] = name if name.startswith("infos/") else f"infos/{name}"
        if name in outline.observations:
            target.note("converted", f"{name!r} to {paths[name]!r}, since it does not fit in a vector")
        if outline.fields[name].observation and outline.with_final:
            target.note("skipped", f"the final values of {name!r}")
    if outline.reward is None:
        target.note("warning", "the store has no reward, so `rewards` is all zeros")
    needs_next = bool(outline.with_final)
    # The rows are counted first, so that the arrays are contiguous.
    lengths = [outline.close(episode, needs_next=needs_next)[1:] for episode in target.store]
    rows, start = sum(length for length, _, _ in lengths), 0
    target.written = sum(length > 0 for length, _, _ in lengths), rows
    with open_file(target.path, "w") as file:
        write_attrs(target, file, target.attrs)
        arrays = {name: create(file, path, outline.fields[name], rows) for name, path in distinct(paths).items()}
        if outline.reward:
            arrays[outline.reward] = create(file, "rewards", outline.fields[outline.reward], rows)
        else:
            file.create_dataset("rewards", (rows,), "float32")
        sizes = [outline.fields[name].shape for name in joined]
        shape = sizes[0] if len(sizes) == 1 else (sum(int(np.prod(size)) for size in sizes),)
        dtype = np.result_type(*(outline.fields[name].dtype for name in joined))
        for name in (name for name in joined if outline.fields[name].dtype != dtype):
            target.note("converted", f"{name!r} to {dtype}, the type of `observations`")
        names = ["observations", "next_observations"][: 1 + needs_next]
        observed = [file.create_dataset(name, (rows, *shape), dtype) for name in names]
        terminals, timeouts = np.zeros((2, rows), bool)
        for episode, ends in zip(target.episodes(), lengths):
            closed = Closed(episode, *ends)
            outline.note_metadata_lost(episode)
            for name, array in arrays.items():
                outline.copy(episode, name, np.arange(closed.length), array, start)
            for array, steps in zip(observed, (closed.observed[:-1], closed.observed[1:])):
                _join(outline, episode, joined, steps, array, start)
            start += closed.length
            if closed.length:
                (terminals if closed.terminated else timeouts)[start - 1] = True
        file["terminals"], file["timeouts"] = terminals, timeouts


def _joined(outline: Outline) -> list[str]:
    """Return the fields that make up `observations`: all but pictures and the like, or else the first."""
    numbers = [name for name in outline.observations if not is_text(outline.fields[name])]
    if not numbers:
        raise UsageError("D4RL's observations are numbers, and this store's are all text")
    shapes = {name: outline.fields[name].shape for name in numbers if not is_image(outline.fields[name])}
    joined = [name for name, shape in shapes.items() if len(shape) < 2 or np.prod(shape) < 1024] or numbers[:1]
    if len(joined) > 1:
        outline.target.note("converted", f"{listing(joined, 100)} to one vector, `observations`, in this order")
    return joined


def _join(outline: Outline, episode: Any, names: list[str], steps: Any, into: Any, start: int) -> None:
    if len(names) == 1:
        return outline.copy(episode, names[0], steps, into, start)
    column = 0
    for name in names:
        width = int(np.prod(outline.fields[name].shape))
        for place, values in outline.blocks(episode, name, steps):
            rows = slice(start + place.start, start + place.stop)
            into[rows, column : column + width] = values.reshape(len(values), width).astype(into.dtype)
        column += width
