"""The Gymnasium spaces of a Minari export, in Minari's JSON."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Json
from episodestore.fields.field import Field, is_text
from episodestore.formats.exporting.fields import ExportFields

Space = dict[str, Json]

_PRINTABLE = bytes(range(32, 127)).decode()
_LONGEST_TEXT = 1 << 20


def space_at(path: str, fields: ExportFields, names: Mapping[str, str], imported: Space) -> Space:
    """Return the space of what lies at `path`: as it was imported if that still fits, else the widest.

    `names` has the field at each path that holds an array.
    """
    if path not in names:
        return _dict_space(path, fields, names, imported)
    name = names[path]
    field = fields.signature[name]
    if _fits(imported, field):
        return imported
    if is_text(field):
        return {"type": "Text", "min_length": 0, "max_length": _LONGEST_TEXT, "charset": _PRINTABLE}
    if path.startswith("actions") and _is_one_integer(field):
        return _discrete_space(name, fields)
    return _widest_box(field)


def _dict_space(path: str, fields: ExportFields, names: Mapping[str, str], imported: Space) -> Space:
    below = [other.removeprefix(f"{path}/") for other in names if other.startswith(f"{path}/")]
    keys = dict.fromkeys(other.split("/")[0] for other in below)
    inner = imported.get("subspaces", {})
    if not isinstance(inner, dict):
        fields.target.note("converted", "a Tuple space to a Dict whose keys are its positions")
        inner = {str(position): space for position, space in enumerate(inner)}
    subspaces = {key: space_at(f"{path}/{key}", fields, names, inner.get(key, {})) for key in keys}
    return {"type": "Dict", "subspaces": subspaces}


def _discrete_space(name: str, fields: ExportFields) -> Space:
    extremes = set()
    for episode in fields.target.store:
        actions = episode[name]
        extremes |= {int(actions.min()), int(actions.max())}
    start = min(0, *extremes)
    fields.target.note("guessed", f"{name!r} is a Discrete space, up to its largest value")
    return {"type": "Discrete", "dtype": "int64", "start": start, "n": max(extremes) + 1 - start}


def _widest_box(field: Field) -> Space:
    bounds: tuple[float, float] = (-np.inf, np.inf)
    if field.dtype.kind in "iu":
        limits = np.iinfo(field.dtype)
        bounds = (limits.min, limits.max)
    elif field.dtype.kind == "b":
        bounds = (0, 1)
    low, high = (np.full(field.shape, bound).tolist() for bound in bounds)
    return {"type": "Box", "dtype": field.dtype.name, "shape": list(field.shape), "low": low, "high": high}


def _is_one_integer(field: Field) -> bool:
    return not field.shape and field.dtype.kind in "iu"


def _fits(space: Space, field: Field) -> bool:
    if space.get("type") == "Box":
        return bool(space["dtype"] == field.dtype.name and tuple(space["shape"]) == field.shape)
    if space.get("type") == "Discrete":
        return _is_one_integer(field)
    if space.get("type") == "MultiBinary":
        return tuple(np.atleast_1d(space["n"])) == field.shape
    if "nvec" in space:  # MultiDiscrete.
        return np.shape(space["nvec"]) == field.shape
    return "charset" in space and is_text(field)
