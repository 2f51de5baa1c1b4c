"""The columns of a pickled pandas table, read without pandas."""

import itertools

import numpy as np

from episodestore.formats.containers.pickles import Inert, Unpickled

_MOST_LABELS = 1 << 25


def columns_of(frame: Inert) -> dict[str, Unpickled] | None:
    """Return a DataFrame's index and columns by name, or None if it is not laid out as expected.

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
        index = _index_columns(axes[1].args[1])
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return index | columns if len(columns) == len(found) else None


def _index_columns(index: dict[str, Unpickled]) -> dict[str, Unpickled]:
    """Return an index that has a name, or the levels of a MultiIndex, as `reset_index` would."""
    if "levels" not in index:
        return {str(index["name"]): _labels(index)} if index.get("name") is not None else {}
    columns = {}
    for number, (name, level, codes) in enumerate(zip(index["names"], index["levels"], index["codes"])):
        labels = _labels(level.args[1])
        if not isinstance(labels, Inert):
            labels = np.asarray(labels).tolist()
            labels = [labels[code] if code >= 0 else None for code in codes.tolist()]
        columns[f"level_{number}" if name is None else str(name)] = labels
    return columns


def _labels(index: dict[str, Unpickled]) -> Unpickled:
    if "data" in index:
        return _values(index["data"])
    labels = range(index["start"], index["stop"], index["step"])
    if len(labels) > _MOST_LABELS:
        raise ValueError("the index is longer than any table that is read whole")
    return np.array(labels)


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
