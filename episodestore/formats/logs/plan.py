"""Which columns of a log make each field, and which mark its episodes."""

import collections
from collections.abc import Sequence

from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.roles import action_names, named_like_observation
from episodestore.formats.logs.aliases import meanings
from episodestore.formats.logs.columns import Column, Survey, Use
from episodestore.formats.logs.decimals import combined, decimal_mark
from episodestore.formats.logs.names import (
    END_FLAGS,
    GOING_ON_FLAG,
    OTHER_FLAG,
    START_FLAG,
    Place,
    column_name,
    family_of,
    is_family_name,
    place_of,
    role_of,
)
from episodestore.formats.logs.rows import Note
from episodestore.formats.logs.settings import Settings
from episodestore.wording import listing

_USES: dict[str | None, Use] = {"episode": "label", "env": "label", "step": "counter", "task": "text", "split": "text"}
_USES |= dict.fromkeys((*END_FLAGS, "first"), "flag")


class Plan:
    """What a log's columns are for.

    Attributes:
        columns: Those that are read, by their names in the file.
        roles: The column that has each role.
        groups: The columns of each field.
        following: For each observation, the columns of its next value. Every observation has them, or none.
        labels: The columns whose change ends an episode.
        end_flags: The columns that are set on an episode's last row.
        start_flags: The columns that are set on an episode's first row.
        going_on_flags: The columns that are set on every row but an episode's last.
    """

    def __init__(
        self, found: Survey, separator: str | None, settings: Settings, split_on: Sequence[str], note: Note
    ) -> None:
        self._note = note
        self._settings = settings
        self._meanings = meanings(list(found.columns), found.sample, settings.columns)
        self.columns = dict(found.columns)
        self._settle_columns(found.rows, separator)
        self.roles = self._find_roles()

        self.labels: list[str] = []
        self.end_flags: list[str] = []
        self.start_flags: list[str] = []
        self.going_on_flags: list[str] = []
        self.is_cut_as_asked = bool(split_on)
        if split_on:
            self._cut_as_asked([column_name(name) for name in split_on])
        else:
            self._cut_by_roles()

        self.fields: dict[str, Field] = {}
        self.groups: dict[str, list[str]] = {}
        self.following: dict[str, list[str]] = {}
        self._make_fields()
        actions = action_names(self.fields)
        self.observation_columns = [
            name for field, names in self.groups.items() if named_like_observation(field) for name in names
        ]
        self.action_columns = [name for field in actions for name in self.groups[field]]

    @property
    def has_episode_labels(self) -> bool:
        return any(name != self.roles.get("env") for name in self.labels)

    @property
    def has_marks(self) -> bool:
        """Whether any column's labels or flags end episodes."""
        return self.has_episode_labels or bool(self.end_flags or self.start_flags or self.going_on_flags)

    @property
    def has_lone_done(self) -> bool:
        """Whether `done` ends episodes, with no column that tells a true end from a timeout."""
        return "done" in self.roles and not self.roles.keys() & {"terminated", "truncated"}

    def role(self, name: str) -> str | None:
        return role_of(self._meanings[name])

    def is_settled(self, name: str) -> bool:
        """Say whether the user has said what the column is."""
        return column_name(name) in self._settings.columns

    def _settle_columns(self, rows: int, separator: str | None) -> None:
        unknown = self._settings.text - self.columns.keys()
        if unknown:
            raise UsageError(
                f"--set text names {listing(sorted(unknown))}; the columns are {listing(self.columns, 40)}"
            )
        file_marks = combined(column.marks for column in self.columns.values())
        for name, column in self.columns.items():
            use = self._use(name)
            is_text = use == "text" or column.counts["text"] > rows / 2
            decimal = "." if is_text else decimal_mark(column.marks, file_marks, self._settings.decimal, separator)
            column.settle(rows, decimal, use)
            self._check_role(name, column)

    def _use(self, name: str) -> Use:
        if name in self._settings.text:
            return "text"
        if self._meanings[name] in ("action", "actions", "act"):
            return "choice"
        return _USES.get(self.role(name), "measurement")

    def _check_role(self, name: str, column: Column) -> None:
        role = self.role(name)
        if role in ("reward", *END_FLAGS) and column.dtype == "str":
            example = column.examples.get("text", "it is read as text")
            raise FormatError(f"column {name!r} must hold numbers or true and false, but {example}")
        if role in END_FLAGS and column.shape:
            raise FormatError(f"column {name!r} holds lists; each row must be one step of one episode")

    def _find_roles(self) -> dict[str, str]:
        roles: dict[str, str] = {}
        # An episode's number goes before its name.
        for name in sorted(self.columns, key=lambda name: name.endswith(("name", "uuid", "key"))):
            column = self.columns[name]
            role = self.role(name)
            # TorchRL has each flag twice, and the one under `next` is the step's.
            if role and not column.is_empty and (role not in roles or name.startswith("next")):
                roles[role] = name
        return roles

    def _cut_by_roles(self) -> None:
        episodes = [name for name, column in self.columns.items() if self._numbers_episodes(name, column)]
        self.labels = [self.roles["env"], *episodes] if "env" in self.roles else episodes
        self.end_flags = [self.roles[role] for role in END_FLAGS if role in self.roles]
        self.start_flags = [self.roles[role] for role in ("first", "step_type") if role in self.roles]
        # Under these names some logs keep an episode's first or last time, rather than a flag.
        for name in (self.roles.get("first"), self.roles.get("last")):
            if name and not self.columns[name].is_binary:
                self.start_flags = [flag for flag in self.start_flags if flag != name]
                self.end_flags = [flag for flag in self.end_flags if flag != name]

    def _numbers_episodes(self, name: str, column: Column) -> bool:
        """Say whether a column labels episodes. There may be two, such as `trial` and `episode`."""
        is_second = self.role(name) == "episode" and not column.missing and not column.shape
        return name == self.roles.get("episode") or is_second

    def _cut_as_asked(self, chosen: list[str]) -> None:
        if not self.columns.keys() >= set(chosen):
            raise FormatError(f"--split-on {listing(chosen)}: the columns are {listing(self.columns, 40)}")
        for name in chosen:
            column = self.columns[name]
            if self.role(name) in ("first", "step_type") or (column.is_binary and START_FLAG.fullmatch(name)):
                self.start_flags.append(name)
            elif column.is_binary and GOING_ON_FLAG.fullmatch(name):
                self.going_on_flags.append(name)
            elif self.role(name) in END_FLAGS or column.dtype == "bool" or _is_end_flag(name, column):
                self.end_flags.append(name)
            else:
                self.labels.append(name)

    def _make_fields(self) -> None:
        places = self._places()
        members: dict[str, list[str]] = collections.defaultdict(list)
        for name, place in places.items():
            members[place.field].append(name)
        for field, names in list(members.items()):
            if all(self.columns[name].is_empty for name in names):
                del members[field]
                self._drop_empty(names)
        following = self._take_following(members)
        parents = {field.rsplit("/", depth)[0] for field in members for depth in range(1, field.count("/") + 1)}
        for field, names in members.items():
            self._declare(f"{field}/value" if field in parents else field, names, places)
        for field, names in following.items():
            self._declare_following(f"{field}/value" if field in parents else field, names, places)
        if not self.groups:
            raise FormatError(f"the columns {listing(self.columns)} hold no values of a step")

    def _places(self) -> dict[str, Place]:
        # A flag that does not cut may be set on any row, so it stays a field.
        consumed = {self.roles.get(role) for role in ("episode", "env", "task", "split")}
        consumed |= {self.roles.get(role) for role in END_FLAGS} & set(self.end_flags)
        filled = [name for name, column in self.columns.items() if not column.is_empty]
        named = any(family_of(self._meanings[name]) in ("obs", "obs/state") for name in filled)
        places = {}
        for name, column in self.columns.items():
            if name not in consumed:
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
            column = self.columns[name]
            meaning = self._meanings[name]
            as_number = place_of(meaning, is_number=True, is_text=False, has_named_observations=has_named_observations)
            is_entry = as_number.field in vectors and isinstance(as_number.entry, int)
            is_open = column.dtype == "str" and name not in self._settings.text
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
            del self.columns[name]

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
        columns = [self.columns[name] for name in names]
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
        first = self.columns[names[0]]
        now = self.fields[field]
        if first.is_ragged and not now.ragged:
            raise FormatError(f"column {first.name!r} changes shape, first on line {list(first.shapes.values())[1]}")
        entries = [places[name].entry for name in names]
        same_shape = now.ragged or first.shape == self.columns[self.groups[field][0]].shape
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


def _is_end_flag(name: str, column: Column) -> bool:
    return column.is_binary and bool(OTHER_FLAG.fullmatch(name))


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
