"""The header of a CSV file of labels: which column has the episode, the first step, the last, and the text."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from episodestore.errors import FormatError
from episodestore.formats.logs.names import column_name, role_of
from episodestore.wording import listing

DEFAULT_NAME = "subtask"

Unit = Literal["steps", "seconds", "ms"]
#: What a range's second number is. "end" may be the last step or the one after it.
Bound = Literal["stop", "last", "length", "end"]

_KEY = re.compile(r"(.*_)?key|(episode|ep|demo|traj|trajectory|file)_?(name|uuid)|file|source")
_NUMBERED = re.compile(r".*(id|idx|index|no|nr|num|number)")
_NAME = re.compile(r"(label_?)?name|track|tier")
#: A header that says only that these are labels, and one that also says of what.
_ANY_LABEL = re.compile(r"labels?|label_?text|text|annotations?|description|caption")
_NAMED_LABEL = re.compile(r"(sub_?task|phase|stage|skill|(language_)?instruction)s?(_?(label|text|name))?")
_UNITS: dict[Unit, str] = {
    "ms": "ms|msec|millis|milliseconds?",
    "seconds": "s|secs?|seconds?|time|timestamp|t",
    "steps": "(time_?)?steps?|frames?|idx|index",
}
_EDGES = {
    "start": "start|begin|from|first|onset",
    "stop": "stop|(end|to)_?excl(usive)?",
    "last": "last|(end|stop|to)_?incl(usive)?",
    "length": "length|len|duration",
    "end": "end|to|until|finish",
}
_ANY_UNIT = "|".join(_UNITS.values())


class Edge(NamedTuple):
    """A column with one end of the ranges. Its header may state the unit."""

    column: int
    unit: Unit | None


class LabelColumns(NamedTuple):
    """The places of the columns in a row."""

    episode: int
    #: What the episode's column holds, if its header says.
    identifier: Literal["id", "key"] | None
    start: Edge
    end: Edge
    bound: Bound
    label: int
    #: The column that has each row's name, or else the name of all.
    name: int | str


def header_names(cells: list[str], renamed: Mapping[str, str]) -> list[str]:
    """Return such as start_time_s for "Start time (s)", after the renames of --set columns."""
    names = (column_name(cell.lstrip("#% ")) for cell in cells)
    return [_words(renamed.get(name, name)) for name in names]


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def known_columns(names: list[str]) -> int:
    """Count the names that a file of labels would have, by which its header is told from a title."""
    patterns = (_KEY, _ANY_LABEL, _NAMED_LABEL)
    return sum(
        name == "id" or _is_episode(name) or _edge_of(name) is not None or any(p.fullmatch(name) for p in patterns)
        for name in names
    )


def label_columns(names: list[str], given_name: str | None) -> LabelColumns:
    """Return what a header's columns are for, or raise."""
    episode = _one(
        names,
        "episode",
        [name for name in names if _is_episode(name) and not _KEY.fullmatch(name)],
        list(filter(_KEY.fullmatch, names)),
        [name for name in names if name == "id"],  # Beside another, it numbers the rows.
    )
    start = _one(names, "start", [name for name in names if _edge_of(name) == "start"])
    ends = [name for name in names if _edge_of(name) in ("stop", "last", "end")]
    end = _one(names, "stop", ends, [name for name in names if _edge_of(name) == "length"])
    label = _one(
        names,
        "label",
        [name for name in names if given_name and name == _words(column_name(given_name))],
        [name for name in names if name == "label" or _NAMED_LABEL.fullmatch(name)],
        list(filter(_ANY_LABEL.fullmatch, names)),
    )
    return LabelColumns(
        episode=names.index(episode),
        identifier=_identifier(episode),
        start=Edge(column=names.index(start), unit=_unit_of(start)),
        end=Edge(column=names.index(end), unit=_unit_of(end)),
        bound=next(bound for bound in get_args(Bound) if bound == _edge_of(end)),
        label=names.index(label),
        name=_name(names, label, given_name),
    )


def _one(names: list[str], role: str, *candidates: list[str]) -> str:
    """Return the only name in the first of these lists that has any."""
    found = next(filter(None, candidates), None)
    if found is None:
        raise FormatError(
            f"no column is the {role} among {listing(filter(None, names))}; "
            f"rename one, or give --set columns=ITS_NAME:{role}"
        )
    if len(found) > 1:
        raise FormatError(
            f"{listing(found)} could each be the {role}; remove one, or give --set columns={found[-1]}:unused"
        )
    return found[0]


def _is_episode(name: str) -> bool:
    return role_of(name) == "episode"


def _identifier(name: str) -> Literal["id", "key"] | None:
    if _KEY.fullmatch(name):
        return "key"
    return "id" if _NUMBERED.fullmatch(name) else None


def _edge_of(name: str) -> str | None:
    for edge, words in _EDGES.items():
        if re.fullmatch(rf"(({_ANY_UNIT})_?)?({words})(_?(in_)?({_ANY_UNIT}))*", name):
            return edge
    return None


def _unit_of(name: str) -> Unit | None:
    rest = re.sub(_EDGES[_edge_of(name) or "start"], "_", name, count=1).split("_")
    if any(re.fullmatch(_UNITS["steps"], word) for word in rest):  # As in start_time_step.
        return "steps"
    return next((unit for unit, words in _UNITS.items() if any(re.fullmatch(words, word) for word in rest)), None)


def _name(names: list[str], label: str, given_name: str | None) -> int | str:
    columns = [name for name in names if _NAME.fullmatch(name) and name != label]
    if columns and given_name is not None:
        raise FormatError(
            f"the column {columns[0]!r} and --name both name the labels; "
            f"leave out --name, or give --set columns={columns[0]}:unused"
        )
    if columns:
        return names.index(_one(names, "name", columns))
    if given_name is not None:
        return given_name
    named = _NAMED_LABEL.fullmatch(label)
    return named[1].replace("sub_task", "subtask") if named else DEFAULT_NAME
