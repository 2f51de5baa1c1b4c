"""What a column's name says: its role in the log, or the field that it belongs to."""

import functools
import re
import unicodedata
from typing import NamedTuple

from episodestore.formats.logs.text import BLANK

_NUMBER = r"_?(id|idx|index|no\.?|nr|num|number|count|counter|name|uuid|key|#)"
_EPISODE = r"[eé]pisode|epis[oó]dio|eps(?=_id)|ep|traj|trajectory|demo|demonstration|trial|rollout"
_OF_EPISODE = r"(ep|episode|traj)_?"
_ROLES = {
    "episode": rf"(i_)?({_EPISODE})({_NUMBER})?",
    "env": r"env|(env|environment|worker|agent|actor|robot)_?(id|idx|index)",
    "step": rf"({_OF_EPISODE})?(time_?)?step({_NUMBER}|_in_episode)?|frame(_?(idx|index|no|num|number))?",
    "time": r"t|time_?(stamp)?(_[(\[]?\w{1,3}[)\]]?)?|stamp|date_?(time)?",
    "index": r"index|column 1|unnamed:_0(\.\d)?",
    "terminated": r"(is_?|next[./])?(terminated|terminals?|terminations?)",
    "truncated": r"(is_?|next[./]|(infos?[_./])?timelimit\.)?(truncated|truncations?|time_?outs?)",
    "done": rf"(is_?|next[./]|{_OF_EPISODE})?dones?|game_?over",
    "last": rf"is_?last(_step)?|{_OF_EPISODE}(ends?|ended|over|finished)|end_of_episode",
    "first": rf"is_?(first(_step)?|init)|{_OF_EPISODE}(starts?|begin)|new_episode",
    "step_type": r"step_?type",
    "reward": r"(next[./])?rewards?|rew",
    "task": r"task|instruction|language_instruction",
    "split": r"split",
    "fps": r"fps",
}
#: The roles of flags that are set on an episode's last row.
END_FLAGS = ("terminated", "truncated", "done", "last")
#: A name under which some logs number or flag their episodes, and others keep a measurement.
MAY_MARK_EPISODES = re.compile(
    rf"(run|take|session|sequence|seq|segment|clip|recording|game|attempt|repetition|rep|eps|path|file|versuch|essai)"
    rf"({_NUMBER})?|(is_)?(reset|first|last|start|end|finished|not_?done|not_?terminal)"
)
#: The same, but so loosely that it counts only where nothing else marks episodes.
MAY_MARK_IF_ALONE = re.compile(
    r".*(episod|traj|demo|rollout|trial|done|terminal).*|(.*_)?id|seed|lap|round|worker|agent|masks?|discount|continue"
    r"|task|instruction|language_instruction|split|index|column 1|unnamed:_0|d|steps"
)

#: Flags that cut only when the user asks: on a first row, on every row but the last, and on either end.
START_FLAG = re.compile(r"(is_)?(reset|first|start)")
GOING_ON_FLAG = re.compile(r"(is_)?not_?(done|terminal)|masks?|discount|continue")
OTHER_FLAG = re.compile(r"(is_)?(reset|first|start|last|end|finished)|d|.*(done|terminal).*")

_FAMILY = re.compile(r"(next[_./]?)?(obs(?:ervations?)?|states?|act(?:ions?)?)(?:[_./]+(.+)|([\[(]?\d+[\])]?|[xyz]))?")
_STEMS = {"obs": "obs", "sta": "obs/state", "act": "action"}
_POSITION = re.compile(r"[\[(]?(\d{1,6})[\])]?")
_INDEXED = re.compile(r"(.*?[^\d_./\[])[_./]?\[?(\d{1,6})\]?")
_UNIT = re.compile(r"_?[(\[][^\d()\[\]][^()\[\]]*[)\]]$")
_ABOUT_ACTION = re.compile(r"act(ion)?s?[_./](log_?p|prob|mask|dist_)")
_NOT_SEEN = re.compile(r"infos?[_./]|(is_|next[./])?success|reward_|(.*_)?(returns?(_to_go)?|reward|rtg|discount)$")


class Place(NamedTuple):
    """A column's field, and its entry there: a position, a name, or None if the column is the whole field."""

    field: str
    entry: int | str | None = None


def column_name(label: str) -> str:
    """Return a header's cell, or an object's key, in lower case and with underscores for spaces."""
    return re.sub(r"\s+", "_", unicodedata.normalize("NFC", label).strip(BLANK).lower())


@functools.lru_cache(4096)
def role_of(name: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name)), None)


def family_of(name: str) -> str | None:
    """Return "obs", "obs/state" or "action" for a name such as obs_0, state or action_x. It may start with next/."""
    family = _FAMILY.fullmatch(name)
    if family is None or _ABOUT_ACTION.match(name):
        return None
    stem = _STEMS[family[2][:3]]
    return f"next/{stem}" if family[1] else stem


def is_family_name(name: str) -> bool:
    """Say whether the name is that of a whole family, such as obs or next_state, with no entry."""
    family = _FAMILY.fullmatch(name)
    return family is not None and not (family[3] or family[4])


def without_ornament(name: str) -> str:
    """Return `reward_(points)` as `reward` and `action-0` as `action_0`, if that makes it a name that is known."""
    if role_of(name):
        return name
    bare = _UNIT.sub("", name).replace("-", "_")
    return bare if role_of(bare) or family_of(bare) else name


def place_of(name: str, *, is_number: bool, is_text: bool, has_named_observations: bool) -> Place:
    """Return where a column goes. Unless other columns are named as observations, an unknown one is taken for one."""
    role = role_of(name)
    if role:
        return Place("reward" if role == "reward" else name.replace("column 1", "index"))
    if family_of(name):
        return _place_in_family(name, is_number=is_number, is_text=is_text)
    if _ABOUT_ACTION.match(name):
        name = name.replace("/", "_")
    elif not has_named_observations and not is_text and not _NOT_SEEN.match(name):
        name = f"next/obs/{name[5:]}" if re.match(r"next[_./].", name) else f"obs/{name}"
    elif name.startswith(("next/", "mask/", "sample/")):
        name = name.replace("/", "_", 1)
    return _numbered(name) if is_number else Place(name)


def _place_in_family(name: str, *, is_number: bool, is_text: bool) -> Place:
    family = _FAMILY.fullmatch(name)
    stem = family_of(name)
    assert family and stem
    rest = family[3] or family[4]
    if not rest:
        return Place(stem)
    position = _POSITION.fullmatch(rest)
    if is_number and position:
        return Place(stem, int(position[1]))
    if is_number:
        return Place(stem, rest) if stem == "action" else _numbered(f"{stem}/{rest}")
    return Place(f"action_{rest}" if is_text and stem == "action" else f"{stem}/{rest}")


def _numbered(name: str) -> Place:
    indexed = _INDEXED.fullmatch(name)
    return Place(indexed[1], int(indexed[2])) if indexed else Place(name)
