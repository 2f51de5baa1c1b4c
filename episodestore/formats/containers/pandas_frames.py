"""The columns of a pickled pandas table, read without pandas."""

import itertools

import numpy as np

from episodestore.formats.containers.pickles import Inert, Unpickled


def columns_of(frame: Inert) -> dict[str, Unpickled] | None:
    """Return a DataFrame's columns by name, or None if it is not laid out as expected.

    A column of a type of pandas' own, such as a category, stays `Inert`.
    """
    try:
        manager = frame.state.get("_mgr") or frame.state["_data"]
        if manager.state:  # Before pandas 1.3.
            described = manager.state[3]["0.14.1"]
            blocks = [(block["values"], block["mgr_locs"]) for block in described["blocks"]]
            axes = described["axes"]
        else:
            blocks = [block.args[:2] for block in manager.args[0]]
            axes = manager.args[1]
        header = axes[0].args[1]
        names = _values(header["data"]) if "data" in header else range(header["start"], header["stop"], header["step"])
        found: dict[int, Unpickled] = {}
        for values, places in blocks:
            indices = range(len(names))[slice(*places.args)] if isinstance(places, Inert) else places.tolist()
            found.update(zip(indices, values if isinstance(values, np.ndarray) else [_values(values)], strict=True))
        columns = {str(names[index]): found[index] for index in range(len(names))}
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return columns if len(columns) == len(found) else None


def _values(array: Unpickled) -> Unpickled:
    """Return the text in one of pandas' string arrays. Anything else stays as it is."""
    if not isinstance(array, Inert):
        return array
    if isinstance(array.state, dict) and "_pa_array" in array.state:
        return _arrow_text(array.state["_pa_array"]) or array
    is_text = isinstance(array.state, tuple) and "String" in getattr(array.state[0], "name", "")
    return array.state[1] if is_text else array


def _arrow_text(array: Inert) -> list[str] | None:
    kind, length, nulls, offset, buffers, *_ = array.args[0]
    if kind.args != ("large_string",) or nulls:
        return None
    bounds = np.frombuffer(buffers[1].args[0], "<i8")[offset : offset + length + 1].tolist()
    return [bytes(buffers[2].args[0][start:stop]).decode() for start, stop in itertools.pairwise(bounds)]
