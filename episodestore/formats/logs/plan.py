"""Which columns of a log make each field, and which mark its episodes."""

from collections.abc import Iterable, Sequence

from episodestore.errors import FormatError, UsageError
from episodestore.fields.roles import action_names, named_like_observation
from episodestore.formats.logs.aliases import meanings
from episodestore.formats.logs.columns import Column, Survey, Use
from episodestore.formats.logs.decimals import combined, decimal_mark
from episodestore.formats.logs.grouping import Grouping
from episodestore.formats.logs.names import (
    END_FLAGS,
    GOING_ON_FLAG,
    OTHER_FLAG,
    START_FLAG,
    column_name,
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
        fields, groups, following: As in `Grouping`.
        labels: The columns whose change ends an episode.
        end_flags: The columns that are set on an episode's last row.
        start_flags: The columns that are set on an episode's first row.
        going_on_flags: The columns that are set on every row but an episode's last.
    """

    def __init__(
        self, found: Survey, separator: str | None, settings: Settings, split_on: Sequence[str], note: Note
    ) -> None:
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

        grouping = Grouping(self._columns_of_fields(), self._meanings, settings.text, note)
        if not grouping.fields:
            raise FormatError(f"the columns {listing(self.columns)} hold no values of a step")
        for name in grouping.empty:
            del self.columns[name]
        self.fields = grouping.fields
        self.groups = grouping.groups
        self.following = grouping.following
        self.observation_columns = self._columns_of(filter(named_like_observation, self.fields))
        self.action_columns = self._columns_of(action_names(self.fields))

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
        self.end_flags = [self.roles[role] for role in END_FLAGS if self._is_flag(role)]
        self.start_flags = [self.roles[role] for role in ("first", "step_type") if self._is_flag(role)]

    def _is_flag(self, role: str) -> bool:
        if role not in self.roles:
            return False
        # Under a name such as episode_start, some logs keep a time.
        return role not in ("first", "last") or self.columns[self.roles[role]].is_binary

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
            elif column.is_binary and GOING_ON_FLAG.fullmatch(self._meanings[name]):
                self.going_on_flags.append(name)
            elif self.role(name) in END_FLAGS or column.dtype == "bool" or _is_end_flag(name, column):
                self.end_flags.append(name)
            else:
                self.labels.append(name)

    def _columns_of_fields(self) -> dict[str, Column]:
        """Return the columns that become neither attrs nor endings. A flag that does not cut may be set on any row."""
        consumed = {self.roles.get(role) for role in ("episode", "env", "task", "split")}
        consumed |= {self.roles.get(role) for role in END_FLAGS} & set(self.end_flags)
        return {name: column for name, column in self.columns.items() if name not in consumed}

    def _columns_of(self, fields: Iterable[str]) -> list[str]:
        return [name for field in fields for name in self.groups[field]]


def _is_end_flag(name: str, column: Column) -> bool:
    return column.is_binary and bool(OTHER_FLAG.fullmatch(name))
