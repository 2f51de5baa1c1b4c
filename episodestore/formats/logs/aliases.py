"""Columns under other names than ours: s, a and r, the spellings of "next", and the user's own `--set columns`."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence

from episodestore.errors import FormatError, UsageError
from episodestore.formats.logs.cells import Cell
from episodestore.formats.logs.names import column_name, family_of, role_of, without_ornament
from episodestore.wording import listing

_ENTRY = r"(?:[_./]?\[?\d+\]?|[_./].+)?"
_LETTERS = {"s": "state", "o": "obs", "ob": "obs", "a": "action", "ac": "action"}
_LETTER = re.compile(rf"(next[_./]?)?(s|ob|o|ac|a)({_ENTRY})")
_LONE_LETTERS = {"r": "reward", "d": "done"}
_SEEN = r"(s|o|obs?|observations?|states?)"
_NOW = re.compile(r"(s|o|a|r|d|obs|state|action|reward|done)_t(?![a-z\d+])(.*)")
# After any other name, a prime is as likely to mark a derivative.
_NEXT = re.compile(
    r"[_./](next|tp1|t\+1|t_plus_1)(?![a-z])|((?<=^s)|(?<=^o)|(?<=obs)|(?<=state))(['\u2019\u2032]|_?prime|_new|next|_$)"
    r"|^new_?(?=obs|state|s$|s_)|^next_?(?=[so]$|[so]_?\d)"
)
# Names that may be the next observation, or else a second sensor.
_MAYBE_NEXT = (
    re.compile(rf"(?P<stem>{_SEEN})(?P<mark>2|1|p|n|_t1|_after|_2|_1)(?P<entry>(?:[_./\[].+)?)"),
    re.compile(rf"(?P<mark>n_?)(?P<stem>{_SEEN})(?P<entry>{_ENTRY})"),
)
_PREVIOUS = re.compile(rf"(?:prev|previous|last|old)_{_SEEN}(?![a-z])")


def meanings(names: Sequence[str], sample: Sequence[Mapping[str, Cell]], given: Mapping[str, str]) -> dict[str, str]:
    """Return the name under which each column is read, or raise where the names and `sample` leave that open."""
    settled = _renamed(names, given)
    meant = {name: without_ornament(name) for name in names if name not in settled}
    meant = {name: _NOW.sub(r"\1\2", now) if _NOW.fullmatch(now) else now for name, now in meant.items()}
    known = {*meant.values(), *settled.values()}
    meant = {name: _with_next_first(now, known) for name, now in meant.items()}
    is_short = _is_shorthand([*meant.values(), *settled.values()])
    meant |= _twins(meant, sample, is_short)
    if is_short:
        meant = _spelled_out(meant, list(settled.values()))
    _check_open_names(meant, list(settled.values()))
    return meant | settled


def _renamed(names: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    renamed: dict[str, str] = {}
    for old, new in given.items():
        group = _group(names, old)
        if not group:
            raise UsageError(f"--set columns names {old!r}, but the columns are {listing(names, 40)}")
        renamed |= {name: new + name[len(old) :] for name in group}
    return renamed


def _group(names: Sequence[str], stem: str) -> list[str]:
    """Return the column of this name, or else those that are numbered or named under it."""
    whole = [name for name in names if column_name(name) == stem]
    numbered = [name for name in names if re.fullmatch(re.escape(stem) + r"[_./]?\[?\d+\]?", name)]
    return whole or numbered or [name for name in names if name.startswith((f"{stem}_", f"{stem}.", f"{stem}/"))]


def _with_next_first(name: str, known: set[str]) -> str:
    """Return a name such as obs_0_next, obs_next_0 or new_obs as next_obs_0 or next_obs."""
    now = _NEXT.sub("", name, count=1)
    is_known = now in known or re.fullmatch(r"obs(_\d+)?", now)
    return f"next_{now}" if now != name and is_known and not role_of(now) else name


def _is_shorthand(names: Sequence[str]) -> bool:
    """Say whether the log writes s, a or r for state, action and reward, rather than for a distance or a radius."""
    letters = {_LETTERS[letter[2]] for letter in map(_LETTER.fullmatch, names) if letter}
    families = {family_of(name) for name in names}
    has_state = bool(letters & {"state", "obs"} or families & {"obs", "obs/state"})
    has_action = "action" in letters or "action" in families
    has_reward = "r" in names or "reward" in map(role_of, names)
    has_nothing_else = all(_LETTER.fullmatch(name) or role_of(name) or family_of(name) for name in names)
    has_short_names = "action" in letters or "r" in names
    has_next = any(name.startswith("next") for name in names)
    return has_short_names and has_state and has_action and (has_reward or has_next or has_nothing_else)


def _spelled_out(meant: dict[str, str], settled: list[str]) -> dict[str, str]:
    """Return the names with each letter as its word, unless another column has that word."""
    names = [*meant.values(), *settled]
    taken = {role_of(name) or family_of(name) for name in names}
    if taken & {"obs", "obs/state"}:
        taken |= {"obs", "state"}
    if taken & {"terminated", "truncated"} or "r" not in names:
        taken.add("done")
    spelled = dict(meant)
    for name, now in meant.items():
        letter = _LETTER.fullmatch(now)
        if now in _LONE_LETTERS and _LONE_LETTERS[now] not in taken:
            spelled[name] = _LONE_LETTERS[now]
        elif letter and _LETTERS[letter[2]] not in taken:
            spelled[name] = (letter[1] or "") + _LETTERS[letter[2]] + letter[3]
    return spelled


def _twins(meant: dict[str, str], sample: Sequence[Mapping[str, Cell]], is_short: bool) -> dict[str, str]:
    """Return new names for the columns such as obs2_0 that hold the next observation, and for their firsts."""
    columns = {now: name for name, now in meant.items()}
    groups: dict[tuple[str, str, str], dict[str, str]] = collections.defaultdict(dict)
    for now, pattern in itertools.product(columns, _MAYBE_NEXT):
        match = pattern.fullmatch(now)
        if match:
            groups[match["stem"], match["mark"], _first_mark(match, columns)][columns[now]] = match["entry"]
    renamed = {}
    for (stem, mark, first_mark), entries in groups.items():
        firsts = {name: columns.get(stem + first_mark + entry, "") for name, entry in entries.items()}
        is_entry = mark[-1].isdigit() and (stem + mark[:-1] + str(int(mark[-1]) + 1)) in _stems(columns)
        if not all(firsts.values()) or is_entry:
            continue
        is_lone_pair = bool(first_mark) and list(entries.values()) == [""]
        if is_lone_pair and not (_leads(firsts, sample) and _has_action_between(firsts, meant)):
            continue  # Two entries of one vector.
        if not _leads(firsts, sample) and not (is_short and stem in ("s", "o") and not first_mark):
            _ask_about_twin(next(iter(entries)).removesuffix(next(iter(entries.values()))), stem, first_mark)
            continue
        for name, entry in entries.items():
            renamed[firsts[name]] = stem + entry
            renamed[name] = f"next_{stem}{entry}"
    return renamed


def _first_mark(match: re.Match[str], columns: Mapping[str, str]) -> str:
    """Return what the earlier of two twins has in place of the later's mark: nothing, or the number before."""
    mark = match["mark"]
    if match["stem"] + match["entry"] in columns or not mark[-1].isdigit():
        return ""
    return mark[:-1] + str(int(mark[-1]) - 1)


def _stems(columns: Mapping[str, str]) -> set[str]:
    return {*columns, *(re.split(r"[_./\[]", name)[0] for name in columns)}


def _has_action_between(firsts: Mapping[str, str], meant: Mapping[str, str]) -> bool:
    """Say whether a pair such as s1 and s2 stands apart, as in s1, a, r, s2."""
    names = list(meant)
    later, earlier = next(iter(firsts.items()))
    return names.index(later) - names.index(earlier) > 1


def _leads(firsts: Mapping[str, str], sample: Sequence[Mapping[str, Cell]]) -> bool:
    """Say whether, on most rows, the later twins hold what the earlier hold on their environment's next row."""
    env = next((name for name in sample[0] if role_of(name) == "env"), "")
    last_rows: dict[str, Mapping[str, Cell]] = {}
    agreements = []
    for row in sample:
        before = last_rows.get(str(row.get(env)))
        last_rows[str(row.get(env))] = row
        if before is None or all(before.get(later) == before.get(first) for later, first in firsts.items()):
            continue  # Where nothing moves, any two columns agree.
        agreements.append(all(before.get(later) == row.get(first) for later, first in firsts.items()))
    return any(agreements) and 2 * sum(agreements) >= len(agreements)


def _ask_about_twin(later: str, stem: str, first_mark: str) -> None:
    """Raise, unless the twins are numbered alike, as two sensors are, or are letters that may mean anything."""
    if first_mark or not family_of(stem):
        return
    raise FormatError(
        f"the columns {later!r} do not hold the next row's {stem!r}, so they may be the next observation or another "
        f"one; give --set columns={later}:next_{stem} or --set columns={later}:obs_other"
    )


def _check_open_names(meant: Mapping[str, str], settled: list[str]) -> None:
    names = [*meant.values(), *settled]
    families = {family_of(name) for name in names}
    has_reward = "reward" in map(role_of, names)
    may_have_action = "action" in families or ("a" in names and "b" not in names)
    if "r" in meant.values() and may_have_action and not has_reward:
        raise FormatError(
            "column 'r' may be the reward, or something observed; give --set columns=r:reward "
            "(with ,a:action if 'a' is the action) or --set columns=r:r"
        )
    if "action" not in families or families & {"next/obs", "next/obs/state"}:
        return
    for previous in filter(None, map(_PREVIOUS.match, meant.values())):
        old = previous[0]
        stem = previous[1]
        if stem + previous.string.removeprefix(old) in names:
            raise FormatError(
                f"each row's action may have been taken from {old!r} or from {stem!r}; "
                f"give --set columns={old}:{stem},{stem}:next_{stem} for the first, or --set columns={old}:{old}"
            )
