"""Where two sources meet: whether their fields hold the same things, in the same order."""

import dataclasses
import re
from collections.abc import Mapping

from episodestore.aliases import Attrs, Json
from episodestore.fields.field import Field, may_be_missing
from episodestore.fields.joining import loosened
from episodestore.fields.rates import same_rate
from episodestore.fields.roles import kind_of
from episodestore.fields.signature import Signature
from episodestore.wording import listing

_SHOWN_NAMES = 40
_ENTRY_NAMES = re.compile(
    r"(.*[/_])?(joint|motor|dof|actuator|action|state|obs\w*|column|dim)s?_(names|order)", re.IGNORECASE
)
#: Before a field's name: the store's attr that says how its pictures were brought to another aspect ratio.
FIT_ATTR = "fit/"
_TIME_STEP = re.compile(r"(.*/)?(control_|ctrl_|step_)?dt", re.IGNORECASE)


def differences(stored: Signature, given: Signature, *, codecs: bool = True) -> list[str]:
    """Return one sentence for each way in which two resolved signatures disagree.

    Without `codecs`, only the values count, not how they are stored. What may be missing need not be given.
    """
    found = [f"{name!r} is missing" for name in stored if name not in given and not may_be_missing(stored[name])]
    found += [f"{name!r} is not in the store" for name in given if name not in stored]
    for name, ours in stored.items():
        theirs = given.get(name)
        if theirs is None:
            continue
        if not _same_form(ours, theirs) or (codecs and (ours.codec, ours.quality) != (theirs.codec, theirs.quality)):
            found.append(f"{name!r} is stored as {ours!r}, got {theirs!r}")
        elif codecs and kind_of(ours, name) != kind_of(theirs, name):
            found.append(f"{name!r} is stored as {kind_of(ours, name)}, got {kind_of(theirs, name)}")
        elif names_conflict(ours, theirs):
            found.append(describe_conflict(name, ours, theirs))
    return found


def _same_form(ours: Field, theirs: Field) -> bool:
    return all(
        getattr(ours, option) == getattr(theirs, option)
        for option in ("shape", "dtype", "ragged", "per_episode", "observation", "optional", "stream", "max_age")
    )


def names_conflict(ours: Field, theirs: Field) -> bool:
    """Say whether two fields' `names` show that their entries do not line up by position.

    Fields that share no name say nothing of each other, as when one rig writes "j0" and another "shoulder".
    """
    our_names = [name.casefold() for name in ours.names or ()]
    their_names = [name.casefold() for name in theirs.names or ()]
    return our_names != their_names and not set(our_names).isdisjoint(their_names)


def describe_conflict(name: str, ours: Field, theirs: Field) -> str:
    """Return the sentence for `names_conflict`, with both orders."""
    stored = listing(ours.names or (), _SHOWN_NAMES)
    given = listing(theirs.names or (), _SHOWN_NAMES)
    return f"the entries of {name!r} are stored in the order {stored}, got the order {given}"


class NamedSoFar:
    """The `names` of several sources that meet. Where the store has none, they must still agree with each other."""

    def __init__(self) -> None:
        self._fields: dict[str, Field] = {}

    def conflicts(self, given: Signature) -> list[str]:
        """Return a sentence for each field whose entries do not line up with an earlier source's."""
        found = []
        for name, theirs in given.items():
            ours = self._fields.setdefault(name, theirs) if theirs.names else theirs
            if ours is not theirs and names_conflict(ours, theirs):
                found.append(describe_conflict(name, ours, theirs))
        return found


def attr_conflicts(stored: Attrs, given: Attrs, *, mix_fps: bool) -> list[str]:
    """Return a sentence for each attr that shows values to mean something else: entry names, a time step, a fit."""
    found = []
    for name in sorted(stored.keys() & given.keys()):
        ours = stored[name]
        theirs = given[name]
        if _ENTRY_NAMES.fullmatch(name) and _is_reordered(ours, theirs):
            found.append(f"{name!r} is {listing(ours, _SHOWN_NAMES)}, got the order {listing(theirs, _SHOWN_NAMES)}")
        elif _TIME_STEP.fullmatch(name) and not mix_fps and _are_other_steps(ours, theirs):
            found.append(f"{name!r} is {ours:g}, got {theirs:g}, which is another rate (--mix-fps takes it)")
        elif name.startswith(FIT_ATTR) and ours != theirs:
            found.append(f"{name.removeprefix(FIT_ATTR)!r} was resized with the fit {ours!r}, got {theirs!r}")
    return found


def _is_reordered(ours: Json, theirs: Json) -> bool:
    if not isinstance(ours, list) or not isinstance(theirs, list):
        return False
    return ours != theirs and sorted(map(str, ours)) == sorted(map(str, theirs))


def _are_other_steps(ours: Json, theirs: Json) -> bool:
    return isinstance(ours, float) and isinstance(theirs, float) and not same_rate(ours, theirs)


def left_to_store(given: Mapping[str, Field], stored: Signature) -> Signature:
    """Return flat, unresolved fields, with the store's `observation`, `kind` and `optional` where they have none."""
    fields = dict(given)
    for name, field in given.items():
        ours = stored.get(name)
        if ours is None or not isinstance(field, Field):
            continue
        field = loosened(field, ours.optional)
        if dataclasses.replace(field, names=None) == dataclasses.replace(ours, names=None):
            observation = ours.observation if field.observation is None else field.observation
            fields[name] = dataclasses.replace(field, observation=observation, kind=field.kind or ours.kind)
    return fields


def as_stored(given: Signature, stored: Signature) -> Signature:
    """Return the store's version of each field that is equal to it. Equality ignores `observation` and `kind`."""
    return {name: stored[name] for name, field in given.items() if stored.get(name) == field}
