"""What a log's columns mean, by their names: which make each field, and which end an episode."""

import re
from collections.abc import Sequence
from typing import Any

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.importing.source import Source
from episodestore.formats.logs.columns import Column
from episodestore.wording import listing

_ROLES = {
    "episode": r"(episode|eps(?=_id)|ep|traj|trajectory|demo|trial|rollout)(_?(id|idx|index|no\.?|nr|num|number|#))?",
    "env": r"env(_?(id|idx|index))?",
    "step": r"(time_?)?step(_?(id|idx|index))?|frame(_?(idx|index))?",
    "time": r"t|time_?(stamp)?(_\(?\w{1,2}\)?)?|stamp|date_?(time)?|index|column 1|unnamed:_0(\.\d)?",
    "terminated": r"(is_|next[./])?(terminated|terminals?|terminations?)",
    "truncated": r"(is_|next[./]|(infos?[_./])?timelimit\.)?(truncated|truncations?|timeouts?)",
    "done": r"(is_|next[./])?dones?",
    "reward": r"(next[./])?rewards?|rew",
    "task": r"task|instruction|language_instruction",
    "split": r"split",
}
FLAGS = ("terminated", "truncated", "done")
_FAMILY = re.compile(r"(next[_./]?)?(obs(?:ervations?)?|states?|act(?:ions?)?)(?:[_./]+(.+)|(\[?\d+\]?))?")
_INDEXED = re.compile(r"(.*?[^\d_./\[])[_./]?\[?(\d{1,6})\]?")
# After any other name, a prime is as likely to mark a derivative.
_NEXT = re.compile(r"[_./](next|tp1)(?![a-z])|((?<=^s)|(?<=obs)|(?<=state))('|_prime)|^new_(?=obs|state)")
_ABOUT_ACTION = re.compile(r"act(ion)?s?[_./](log_?p|prob|mask|dist_)")
_NOT_SEEN = re.compile(r"infos?[_./]|(is_|next[./])?success|reward_|(.*_)?(returns?(_to_go)?|reward|rtg|discount)$")
_STEMS = {"obs": "obs", "sta": "obs/state", "act": "action"}


class Plan:
    """`groups` has each field's columns, and `roles` each role's. Changes of `labels`, and set `flags`, cut."""

    def __init__(self, source: Source, columns: dict[str, Column], count: int, decimal: str) -> None:
        self.note, self.fields, self.columns = source.note, source.fields, columns
        self.roles: dict[str, str] = {}
        self.groups: dict[str, list[str]] = {}
        for name, column in list(self.columns.items()):
            if column.first.keys() == {"missing"}:
                self.note("skipped", f"column {name!r}: it is empty")
                del self.columns[name]
                continue
            role = role_of(name)
            counter = role in ("episode", "env", "step")
            whole = counter or name in ("action", "actions", "act")
            column.settle(count, decimal, whole=whole, counter=counter, text=role in ("task", "split"))
            if role in ("reward", *FLAGS) and column.dtype == "str":
                raise FormatError(f"column {name!r} must hold numbers or true and false, but {column.first['text']}")
            if role in FLAGS and column.shape:
                raise FormatError(f"column {name!r} holds lists; each row must be one step of one episode")
            # TorchRL has each flag twice, and the one under `next` is the step's.
            if role and role != "time" and (role not in self.roles or name.startswith("next")):
                self.roles[role] = name
        self._cuts(source.options.split_on)
        consumed = {self.roles.get(role) for role in ("episode", "env", "task", "split")}
        # A flag that does not cut may be set on any row, so it stays a field.
        consumed |= {self.roles.get(role) for role in FLAGS} & set(self.flags)
        declared = any(re.match(r"obs|state", name) and _FAMILY.fullmatch(name) for name in self.columns)
        entries: dict[str, list[tuple[Any, str]]] = {}
        for name, column in self.columns.items():
            if name not in consumed:
                field, entry = _place(self._spelled(name), column, declared)
                entries.setdefault(field, []).append((entry, name))
                if column.dtype == "str":
                    self.note("guessed", f"column {name!r} is text: {column.first['text']}")
                elif column.missing:
                    self.note("converted", f"column {name!r}: {column.missing:,} empty cell(s) are NaN")
        for field, members in entries.items():
            self._declare(field + "/value" * any(other.startswith(f"{field}/") for other in entries), members)
        for name, (first, *_) in self.groups.items():
            kept, shapes = self.fields.get(name.removeprefix("next/")), self.columns[first].shapes
            if kept and not kept.ragged and len(shapes) > 1:
                raise FormatError(f"column {first!r} changes shape, first on line {[*shapes.values()][1]}")
        if not self.groups:
            raise FormatError(f"the columns {listing(self.columns)} hold no values of a step")

    def _cuts(self, split_on: Sequence[str]) -> None:
        """Decide which columns' changes and which flags end an episode."""
        self.labels = [self.roles[role] for role in ("env", "episode") if role in self.roles]
        self.flags = [self.roles[role] for role in FLAGS if role in self.roles]
        if chosen := [name.lower().replace(" ", "_") for name in split_on]:
            if not self.columns.keys() >= set(chosen):
                raise FormatError(f"--split-on {listing(chosen)}: the columns are {listing(self.columns, 40)}")
            self.flags = [n for n in chosen if role_of(n) in FLAGS or self.columns[n].dtype == "bool"]
            self.labels = [name for name in chosen if name not in self.flags]
        elif not self.labels and not self.flags:
            self.note("guessed", "there is no episode or done column; --split-on names one")
        if "done" in self.roles and "terminated" not in self.roles:
            self.note("guessed", "done means terminated, unless a column says truncated; --ending chooses")

    def _spelled(self, name: str) -> str:
        """Return a name such as obs_0_next, obs_next_0 or new_obs as next_obs_0 or next_obs."""
        now = _NEXT.sub("", name, count=1)
        known = now in self.columns or re.fullmatch(r"obs(_\d+)?", now)
        return f"next_{now}" if now != name and known and not role_of(now) else name

    def _declare(self, name: str, members: list[tuple[Any, str]]) -> None:
        if all(isinstance(entry, int) for entry, _ in members):
            members.sort()
        labels, columns = [entry for entry, _ in members], [self.columns[column] for _, column in members]
        if len(columns) > 1 and (None in labels or len(set(labels)) < len(labels)):
            raise FormatError(f"the columns {listing(c.name for c in columns)} all mean {name!r}; rename some")
        self.groups[name], first = [column.name for column in columns], columns[0]
        if labels == [None]:
            field = Field(first.shape, first.dtype, ragged=first.ragged)
            if first.ragged:
                places = ", ".join(f"{shape[0]} on line {line}" for shape, line in [*first.shapes.items()][:3])
                self.note("warning", f"{name} is ragged, since its length changes: {places}")
        else:
            kinds = {column.dtype for column in columns}
            dtype = first.dtype if len(kinds) == 1 else "float64"
            field = Field((len(labels),), dtype, names=None if labels == [*range(len(labels))] else labels)
        if not name.startswith("next/"):
            self.fields[name] = field


def role_of(name: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name)), None)


def _place(name: str, column: Column, declared: bool) -> tuple[str, int | str | None]:
    """Return the column's field, and its entry there, or None if it is the whole field."""
    role, family = role_of(name), _FAMILY.fullmatch(name)
    if role:
        return "reward" if role == "reward" else name.replace("column 1", "index"), None
    scalar = not column.shape and column.dtype != "str"
    if _ABOUT_ACTION.match(name):
        name = name.replace("/", "_")
    elif family:
        stem, rest = "next/" * bool(family[1]) + _STEMS[family[2][:3]], family[3] or family[4]
        if not rest:
            return stem, None
        if scalar and re.fullmatch(r"\[?\d{1,6}\]?", rest):
            return stem, int(rest.strip("[]"))
        if scalar and stem == "action":
            return stem, rest
        name = f"{stem}/{rest}" if stem != "action" or column.shape else f"action_{rest}"
    elif not declared and column.dtype != "str" and not _NOT_SEEN.match(name):
        name = f"next/obs/{name[5:]}" if re.match(r"next[_./].", name) else f"obs/{name}"
    elif name.startswith(("next/", "mask/", "sample/")):
        name = name.replace("/", "_", 1)
    indexed = _INDEXED.fullmatch(name) if scalar else None
    return (indexed[1], int(indexed[2])) if indexed else (name, None)
