"""Grouping a log's columns into fields: obs_0 and obs_1 make one vector, and next_obs_0 is its next value."""

import collections
from collections.abc import Collection, Mapping

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.fields.roles import named_like_observation
from episodestore.formats.logs.columns import Column
from episodestore.formats.logs.names import (
    Place,
    family_of,
    is_family_name,
    place_of,
)
from episodestore.formats.logs.rows import Note
from episodestore.wording import listing


class Grouping:
    """The fields that some columns make, each under the name in `meanings`.

    Attributes:
        fields: Each field's shape and dtype.
        groups: Each field's columns, in the order of its entries.
        following: For each observation, the columns of its next value. Every observation has them, or none.
        empty: The columns that are left out, since no cell of their field is filled.
    """

    def __init__(
        self, columns: Mapping[str, Column], meanings: Mapping[str, str], kept_as_text: Collection[str], note: Note
    ) -> None:
        self._columns = columns
        self._meanings = meanings
        self._kept_as_text = kept_as_text
        self._note = note
        self.fields: dict[str, Field] = {}
        self.groups: dict[str, list[str]] = {}
        self.following: dict[str, list[str]] = {}
        self.empty: list[str] = []
        self._make_fields()

    def _make_fields(self) -> None:
        places = self._places()
        members: dict[str, list[str]] = collections.defaultdict(list)
        for name, place in places.items():
            is_padding = name.startswith("column ") and self._columns[name].is_empty
            members[name if is_padding else place.field].append(name)
        for field, names in list(members.items()):
            if all(self._columns[name].is_empty for name in names):
                del members[field]
                self._drop_empty(names)
        following = self._take_following(members)
        parents = {field.rsplit("/", depth)[0] for field in members for depth in range(1, field.count("/") + 1)}
        for field, names in members.items():
            self._declare(f"{field}/value" if field in parents else field, names, places)
        for field, names in following.items():
            self._declare_following(f"{field}/value" if field in parents else field, names, places)

    def _places(self) -> dict[str, Place]:
        filled = [name for name, column in self._columns.items() if not column.is_empty]
        named = any(family_of(self._meanings[name]) in ("obs", "obs/state") for name in filled)
        places = {}
        for name, column in self._columns.items():
            is_text = column.dtype == "str"
            is_number = not is_text and not column.shape
            meaning = self._meanings[name]
            places[name] = place_of(meaning, is_number=is_number, is_text=is_text, has_named_observations=named)
        self._check_vectors(places, named)
        return places

    def _check_vectors(self, places: dict[str, Place], has_named_observations: bool) -> None:
        """Raise for a column that would fall out of its vector, since it is text or has no name."""
        vectors = {place.field for place in places.values() if isinstance(place.entry, int)}
        before = ""
        for name in places:
            column = self._columns[name]
            meaning = self._meanings[name]
            as_number = place_of(meaning, is_number=True, is_text=False, has_named_observations=has_named_observations)
            is_entry = as_number.field in vectors and isinstance(as_number.entry, int)
            is_open = column.dtype == "str" and name not in self._kept_as_text
            if is_open and (is_entry or _holds_unread_numbers(meaning, column)):
                example = column.examples.get("text") or column.examples["int"]
                raise FormatError(
                    f"column {name!r} is part of {as_number.field!r}, but {example}, which is not a number; "
                    f"mend it, or keep the column apart as text with --set text={name}"
                )
            if name.startswith("column ") and not column.is_empty and is_family_name(before):
                raise FormatError(
                    f"{name} has no name, and follows {before!r}; name each entry, as in {before}_0 and {before}_1"
                )
            before = meaning

    def _drop_empty(self, names: list[str]) -> None:
        for name in names:
            self._note("skipped", f"column {name!r}: it is empty")
            self.empty.append(name)

    def _take_following(self, members: dict[str, list[str]]) -> dict[str, list[str]]:
        """Take the next observations out of `members`. Those that cannot make a final one stay, as plain fields."""
        later = {
            field.removeprefix("next/"): members.pop(field) for field in list(members) if field.startswith("next/")
        }
        observations = [field for field in members if named_like_observation(field)]
        is_whole = bool(observations) and all(field in later for field in observations)
        following = {field: later.pop(field) for field in observations} if is_whole else {}
        for field, names in later.items():
            plain = "next_" + field.removeprefix("obs/")
            members[plain] = members.get(plain, []) + names
            self._note("converted", f"{listing(names)} to the field {plain!r}, since they make no final observation")
        return following

    def _in_order(self, field: str, names: list[str], places: dict[str, Place]) -> list[str]:
        entries = [places[name].entry for name in names]
        if len(names) > 1 and (None in entries or len(set(entries)) < len(entries)):
            raise FormatError(
                f"the columns {listing(names)} all mean {field!r}; rename some with --set columns=OLD:NEW"
            )
        if all(isinstance(entry, int) for entry in entries):
            return sorted(names, key=lambda name: int(places[name].entry or 0))
        return names

    def _declare(self, field: str, names: list[str], places: dict[str, Place]) -> None:
        names = self._in_order(field, names, places)
        self.groups[field] = names
        columns = [self._columns[name] for name in names]
        entries = [places[name].entry for name in names]
        for column in columns:
            self._note_reading(column)
        if entries == [None]:
            self.fields[field] = Field(columns[0].shape, columns[0].dtype, ragged=columns[0].is_ragged)
            return
        is_counted = entries == list(range(len(entries)))
        entry_names = None if is_counted else [str(entry) for entry in entries]
        self.fields[field] = Field((len(entries),), _shared_dtype(field, columns), names=entry_names)

    def _declare_following(self, field: str, names: list[str], places: dict[str, Place]) -> None:
        names = self._in_order(f"next/{field}", names, places)
        first = self._columns[names[0]]
        now = self.fields[field]
        if first.is_ragged and not now.ragged:
            raise FormatError(f"column {first.name!r} changes shape, first on line {list(first.shapes.values())[1]}")
        entries = [places[name].entry for name in names]
        same_shape = now.ragged or first.shape == self._columns[self.groups[field][0]].shape
        if entries != [places[name].entry for name in self.groups[field]] or not same_shape:
            raise FormatError(f"{listing(names)} should have the shape {now.shape} and the entries of {field!r}")
        self.following[field] = names

    def _note_reading(self, column: Column) -> None:
        name = column.name
        if column.dtype == "str":
            self._note("guessed", f"column {name!r} is text")
            return
        if column.is_ragged:
            places = ", ".join(f"{shape[0]} on line {line}" for shape, line in list(column.shapes.items())[:3])
            self._note("warning", f"column {name!r} is ragged, since its length changes: {places}")
        if column.missing:
            self._note(
                "converted", f"column {name!r} has {column.missing:,} empty cell(s); in a step, such a cell is NaN"
            )
        for unit in column.units.keys() - {""}:
            result = "a fraction of 1" if unit == "%" else "a plain number"
            self._note("converted", f"column {name!r} from {unit!r} to {result}")


def _holds_unread_numbers(meaning: str, column: Column) -> bool:
    """Say whether a text column of the observation or the action is numbers in a form that is not known."""
    return family_of(meaning) is not None and column.counts["numeric text"] > column.counts["text"] / 2


def _shared_dtype(field: str, columns: list[Column]) -> str:
    dtypes = {column.dtype for column in columns}
    if len(dtypes) == 1:
        return columns[0].dtype
    large = [column for column in columns if column.has_large_integers and column.is_whole]
    if not large:
        return "float64"
    if all(column.holds_only_integers and column.dtype != "uint64" for column in columns):
        return "int64"
    raise FormatError(
        f"column {large[0].name!r} has integers too large for a float, but the rest of {field!r} is floats; "
        f"keep it apart with --set columns={large[0].name}:stamp"
    )
