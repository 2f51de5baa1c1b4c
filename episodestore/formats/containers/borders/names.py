"""What an array's name says: that it is a mark and of which kind, an end flag, a mask or none of these."""

import re
from typing import Literal

#: An array with a value for each row: set on last rows, on first rows or on one of the two, or unset on last rows;
#: an episode's number; a count or clock that starts again.
RowMark = Literal["last_flags", "first_flags", "resets", "continues", "ids", "steps"]
#: An array with a value for each episode: its first row, the row after it, its last row, or its number of rows.
ListMark = Literal["starts", "starts_from_1", "starts_of_obs", "ends", "last_rows", "lengths"]

_EPISODE = r"(episodes?|eps?|epi|traj|trajs|trajectory|trajectories|demos?|rollouts?|paths?|seq|sequence|trials?)"
_INDEX = r"(ids?|idxs?|inds?|index|indices|indexes|ix|num|number|no|rows?|steps?|pos|positions?)"
_TERMINAL = r"(is_)?(terminals?|terminations?|terminateds?|term)"
_TIMEOUT = r"(is_|time_limit_)?(time_?outs?|truncations?|truncateds?|trunc)"
_DONE = rf"(is_|{_EPISODE}_)?dones?(_float)?"

_ROW_MARKS: dict[RowMark, str] = {
    "last_flags": rf"{_TERMINAL}|{_TIMEOUT}|{_DONE}|(is_)?({_EPISODE}_)?(last|ends?)(_step|_flags?|_of_episode)?",
    "first_flags": rf"(is_)?({_EPISODE}_)?(firsts?|starts?|begin)(_step|_flags?)?|(is_)?new_{_EPISODE}|is_init",
    "resets": rf"(is_|{_EPISODE}_)?(resets?|boundary|boundaries)",
    "continues": r"not_(dones?|terminals?)|non_?terminals?",
    "ids": rf"{_EPISODE}(_?{_INDEX})?(?<!step)(?<!steps)|env_{_INDEX}",
    "steps": rf"({_EPISODE}_)?(t|steps?|time_?steps?|frames?)(_{_INDEX}|_count|_in_episode)?|time|time_?stamps?",
}
_LIST_MARKS: dict[ListMark, str] = {
    "lengths": rf"({_EPISODE}_?)?(lengths?|lens?)|{_EPISODE}_(sizes?|steps)|(n|num)_?(steps|frames)|horizons",
    "starts": rf"{_EPISODE}_(start|begin|first)s?(_{_INDEX})?|starts|(start|first)_(idxs?|inds?|index|indices|rows?)"
    rf"|({_EPISODE}_)?(offsets|boundaries|bounds|borders|splits|split_(points|indices)|ptr|indptr)|{_EPISODE}_offset",
    "ends": rf"{_EPISODE}_(end|stop)s?(_{_INDEX})?|ends|stops|end_(idxs?|inds?|index|indices|rows?)|cum_?lengths",
    "last_rows": rf"({_EPISODE}_)?(last|terminal|done)_(idxs?|inds?|index|indices|rows?)",
}
_LIMIT = rf"(max_)?{_EPISODE}_(length|len|steps)|horizon|max_steps|time_limit|steps_per_{_EPISODE}"
_NUMBER = rf"(n|num|total)_{_EPISODE}"
_ONE_EACH = rf"{_EPISODE}_(returns?|rewards?|success(es)?|seeds?)"
_UNRELATED = r".*(size|shape|resolution|seed|version|dims?|joint|axis|axes|range|limits?|goal|target|colou?r).*"
_MEASURED = r".*(gripper|grasp|contact|collision|button|interven|phase|stage|mode$|cost).*"


def _says(pattern: str, name: str) -> bool:
    last_part = name.rpartition("/")[2]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", last_part).lower().removeprefix("next_")
    return re.fullmatch(pattern, words) is not None


def row_mark(name: str) -> RowMark | None:
    return next((kind for kind, pattern in _ROW_MARKS.items() if _says(pattern, name)), None)


def list_mark(name: str) -> ListMark | None:
    return next((kind for kind, pattern in _LIST_MARKS.items() if _says(pattern, name)), None)


def is_plainly_episode(name: str) -> bool:
    """Say whether the name can only be an episode's: `seq` or `path` may as well be a message's or a picture's."""
    return _says(r"(episode|ep_|traj).*", name)


def is_terminal(name: str) -> bool:
    return _says(_TERMINAL, name)


def is_timeout(name: str) -> bool:
    return _says(_TIMEOUT, name)


def is_done(name: str) -> bool:
    return _says(_DONE, name)


def is_limit(name: str) -> bool:
    """Say whether a single number of this name is the length of an episode."""
    return _says(_LIMIT, name)


def is_number_of_episodes(name: str) -> bool:
    return _says(_NUMBER, name)


def has_one_for_each_episode(name: str) -> bool:
    return _says(_ONE_EACH, name)


def is_unrelated(name: str) -> bool:
    """Say whether the name tells that a few whole numbers are no rows, as an image's size is not."""
    return _says(_UNRELATED, name)


def is_measured(name: str) -> bool:
    """Say whether the name tells what a value for each row records, as a gripper's state does."""
    return _says(_MEASURED, name)


def is_success(name: str) -> bool:
    return _says(r".*(success|solved|reached|achieved).*", name)


def is_real_mask(name: str) -> bool:
    return _says(r"(is_)?(valids?|filled|alive|active)(_masks?)?|((attention|step|time|seq|loss)_)?masks?", name)


def is_discount(name: str) -> bool:
    return _says(r"discounts?|gammas?", name)


def is_validity(name: str) -> bool:
    """Say whether a mask of this name can only tell data from padding."""
    return _says(r"(is_)?(valids?|filled)(_masks?)?|attention_masks?", name)


def is_padding_mask(name: str) -> bool:
    return _says(r"(is_)?(pad|padded|padding)(_masks?)?", name)
