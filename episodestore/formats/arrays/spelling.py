"""What a name says that an array is, in the spellings of people's own scripts, and the user's `--set columns`."""

import functools
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from episodestore.errors import UsageError
from episodestore.formats.containers.borders import names
from episodestore.formats.source import Options

#: A "state" is the observation unless there is an "obs". A "sensor" is a part of it, on the same terms.
Role = Literal["obs", "next_obs", "state", "next_state", "action", "reward", "flag", "sensor"]

SEEN: tuple[Role, ...] = ("obs", "state", "sensor")
EPISODE_WORD = r"episodes?|eps?|epi|trajs?|trajectory|demos?|demonstration|rollout|trial|run|path|take|game"

_OBS = r"(obs|obss|obses|ob|observations?)"
_STATE = r"(states?)"
_NEXT = r"(next|new|nxt|n)_?{0}|{0}_?(next|new|prime|tp1|t1|after)|{0}(2|_|')"
_ROLES: dict[Role, str] = {
    "obs": _OBS,
    "next_obs": _NEXT.format(_OBS),
    "state": rf"((current|curr|cur)_)?{_STATE}",
    "next_state": _NEXT.format(_STATE),
    "action": r"actions?|acts?|acs?|actions?_taken",
    "reward": r"rewards?|rews?|rwds?|(next|step)_rewards?",
}
#: These count only where there are letters for both what is seen and what is done.
_LETTERS: dict[Role, str] = {
    "state": r"s|o|x|xs",
    "next_state": _NEXT.format("(s|o|x)") + "|sp",
    "action": r"a|u|us",
    "reward": r"r",
    "flag": r"d",
}
_CONTROLS = r"controls?|ctrls?|control_inputs?"
_ORNAMENT = re.compile(
    r"^_+|^((expert|demo|human|all)_)+|(_(lists?|arr|array|bufs?|buffer|memory|mem|data|history|hist|log|batch|t))+$"
)
_SENSOR = re.compile(
    r"(.*_)?([a-z]*obs|observations?|states?|qpos|qvel|joints?|images?|imgs?|rgbs?|depths?|cam|cameras?|pixels|frames"
    r"|proprio|proprioception|pos|positions?|poses?|vel|velocity|velocities|quat|eef|ee|tcp|gripper|sensors?|lidar"
    r"|forces?|wrench|tactile|point_?clouds?)\d*(_.*)?"
)
_NOT_OF_A_STEP = re.compile(
    r"(.*_)?(dims?|names?|labels|keys|space|shape|size|dtype|type|mode|mean|std|var|min|max|low|high|scale|bounds?"
    r"|limits?|q01|q99|count|stats|num|n|init|initial|final|meanings)(_.*)?"
)
_BESIDE_THE_ACTION = re.compile(
    r"(.*_)?(prev|previous|last|next|masks?|probs?|logp|logprobs?|logits|dist|values?|noise|valid|legal|avail\w*|is"
    r"|infos?|times?|timestamps?)(_.*)?"
)
_GIVEN = re.compile(r"(?P<old>.+?)(\[(?P<start>-?\d+)?(?P<colon>:)?(?P<stop>-?\d+)?\])?:(?P<new>[^:\[\]]+)")


class Given(NamedTuple):
    """One item of `--set columns`: an array or a group, perhaps some entries of its last axis, and its new name."""

    old: str
    entries: slice | int | None
    new: str


def given_names(options: Options) -> list[Given]:
    found = []
    for text in filter(None, options.settings.get("columns", "").split(",")):
        item = _GIVEN.fullmatch(text.strip())
        if item is None:
            raise UsageError(f"columns takes OLD:NEW or OLD[START:STOP]:NEW, with commas between; got {text!r}")
        start, stop = (int(item[side]) if item[side] else None for side in ("start", "stop"))
        found.append(Given(old=item["old"], entries=slice(start, stop) if item["colon"] else start, new=item["new"]))
    return found


@functools.lru_cache(4096)
def bare(key: str) -> str:
    """Return a name in lower case with underscores, without words such as `expert_` and `_buffer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", key).lower()
    return _ORNAMENT.sub("", words) or words


@functools.lru_cache(4096)
def role_of(key: str) -> Role | None:
    """Return what one level of a name says alone."""
    word = bare(key)
    for role, pattern in _ROLES.items():
        if re.fullmatch(pattern, word):
            return role
    if names.row_mark(word) in ("last_flags", "first_flags", "continues"):
        return "flag"
    is_sensor = _SENSOR.fullmatch(word) and not is_description(word) and not action_part(word)
    return "sensor" if is_sensor else None


def is_description(key: str) -> bool:
    """Say whether a name is that of a statistic or a shape, such as `action_dim` or `mean`."""
    return bool(_NOT_OF_A_STEP.fullmatch(bare(key)))


def action_part(key: str) -> str | None:
    """Return `arm` for a name such as `arm_action` or `action.arm`."""
    word = bare(key)
    part = re.fullmatch(r"(?:actions?|act)(?:_|(?=[\d\[]))(.+)|(.+)_actions?", word)
    if part is None or is_description(word) or _BESIDE_THE_ACTION.fullmatch(word):
        return None
    return (part[1] or part[2]).strip("[]")


def roles_of(keys: Collection[str]) -> dict[str, Role]:
    """Return the roles of the names that lie side by side in one group."""
    found = {key: role for key in keys if (role := role_of(key))}
    letters = {key: role for key in keys for role, pattern in _LETTERS.items() if re.fullmatch(pattern, bare(key))}
    spelled = set(found.values())
    together = spelled | set(letters.values())
    if "action" in together and together & {"obs", "state"}:
        spelled |= {"state"} if "obs" in spelled else set()
        found |= {key: role for key, role in letters.items() if role not in spelled}
    if {"next_obs", "next_state"} & spelled and not {"obs", "state"} & set(found.values()):
        found |= {key: "state" for key in keys if is_previous(key)}
    if "action" not in found.values():
        parts = [key for key in keys if action_part(key)]
        controls = [key for key in keys if re.fullmatch(_CONTROLS, bare(key))]
        found |= dict.fromkeys(parts or controls[:1], "action")
    return found


def is_previous(key: str) -> bool:
    return bool(re.fullmatch(rf"(old|prev|previous|last)_?({_OBS}|{_STATE})|({_OBS}|{_STATE})_before", bare(key)))


def is_limb(key: str) -> bool:
    """Say whether a name is that of one of several arms or agents, which act in the same episode."""
    return bool(re.fullmatch(r"(.*_)?(left|right|arm|hand|agent|robot|player|leader|follower)_?\d*", bare(key)))
