"""The vectors that LeRobot's policies read, and the fields of a store that are joined into each."""

import math
import re

import numpy as np

from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.fields.roles import action_names, is_picture, named_like_observation
from episodestore.fields.signature import Signature
from episodestore.formats.source import matches
from episodestore.wording import listing

STATE = "observation.state"
ENVIRONMENT = "observation.environment_state"
ACTION = "action"

#: Words of a name that mark what a real robot senses of itself.
_ROBOT = re.compile(
    r"(robot|agent|arm|joint|motor|gripper|hand|finger|wrist|base|leg|head|torso|waist|eef?|effector|tcp|"
    r"qpos|qvel|qacc|proprio\w*|cartesian|effort|torque|force|wrench|imu|odom\w*)s?"
)
#: A name of these words alone, such as obs/left_pos, is the robot's too.
_QUANTITY = re.compile(r"(state|pos|position|pose|vel|velocity|quat|rot|orientation|angle|left|right|q|dq|x|y|z)s?")
#: Words that mark what only a simulator knows, whatever else the name says.
_PRIVILEGED = re.compile(r"(object|obj|cube|block|goal|to|env|environment|sim|task|privileged|critic|gt|truth)s?")
#: Words that mark a command or an outcome. In the state, it would give a policy the answer.
_NO_READING = re.compile(r"(act|action|command|commanded|cmd|ctrl|control|target|desired|leader|next|reward)s?")
#: Words that mark facts about a reading, and not a reading.
_BOOKKEEPING = re.compile(r"time|stamp|timestamp|age|camera|param|intrinsics?|extrinsics?|mask")


def choose(signature: Signature, state_globs: tuple[str, ...], has_colour_camera: bool) -> dict[str, list[str]]:
    """Return the fields of each vector that has to be made. One that the store has as a field is left out."""
    vectors = {ACTION: _action(signature), STATE: _state(signature, state_globs)}
    if not has_colour_camera:
        vectors[ENVIRONMENT] = _environment(signature, vectors[STATE], chosen=bool(state_globs))
    already_a_field = {ACTION: [ACTION], STATE: _named_state(signature)}
    return {key: parts for key, parts in vectors.items() if parts and parts != already_a_field.get(key)}


def _action(signature: Signature) -> list[str]:
    if ACTION in signature:
        return [ACTION]
    return [name for name in action_names(signature) if _can_join(signature[name])]


def _state(signature: Signature, globs: tuple[str, ...]) -> list[str]:
    """Return the chosen fields, or the one that is named the state, or else what the robot senses of itself."""
    if globs:
        return _matching(signature, globs)
    named = _named_state(signature)
    if named:
        return named
    candidates = observed_vectors(signature) or _ungrouped_state(signature)
    sensed = [name for name in candidates if not any(map(_PRIVILEGED.fullmatch, _words(name)))]
    return [name for name in sensed if _is_the_robots(name)] or sensed


def _ungrouped_state(signature: Signature) -> list[str]:
    """Return the fields in no group that are named for the robot's own state, such as "qpos" or "state"."""
    found = []
    for name, field in signature.items():
        words = _words(name)
        is_robots = name == "state" or any(map(_ROBOT.fullmatch, words))
        is_reading = not any(map(_NO_READING.fullmatch, words))
        if is_robots and is_reading and _is_plain_vector(name, field) and not re.search("[/.]", name):
            found.append(name)
    return found


def _environment(signature: Signature, state: list[str], chosen: bool) -> list[str]:
    """Return what stands in for a camera, without which ACT and Diffusion Policy do not start."""
    if any(name.startswith("observation.") or _inner(name) == "environment_state" for name in signature):
        return []  # The store is laid out for LeRobot already.
    others = [] if chosen else [name for name in observed_vectors(signature) if name not in state]
    return others or [name for name in state if _can_join(signature[name])]


def _matching(signature: Signature, globs: tuple[str, ...]) -> list[str]:
    usable = [name for name, field in signature.items() if _can_join(field)]
    found = []
    for glob in globs:
        names = [name for name in usable if matches(name, glob)]
        if not names:
            raise UsageError(f"--state {glob!r} matches no field of numbers; these are {listing(usable, 40)}")
        found += names
    return list(dict.fromkeys(found))


def observed_vectors(signature: Signature) -> list[str]:
    """Return the observations that are plain vectors or scalars."""
    return [
        name
        for name, field in signature.items()
        if (field.observation or named_like_observation(name)) and _is_plain_vector(name, field)
    ]


def _is_plain_vector(name: str, field: Field) -> bool:
    return _can_join(field) and len(field.shape) <= 1 and not any(map(_BOOKKEEPING.fullmatch, _words(name)))


def _can_join(field: Field) -> bool:
    return field.dtype.kind in "biuf" and not field.ragged and 0 not in field.shape and not is_picture(field)


def _inner(name: str) -> str:
    """Return a name without its group of observations or actions: "qpos" for "obs/qpos", and "" for "obs"."""
    return re.sub(r"^(obs|observations?|action)([/.]|$)", "", name).replace("/", ".")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", _inner(name).lower())


def _named_state(signature: Signature) -> list[str]:
    """Return the fields, such as "obs" or "obs/state", whose name in LeRobot is that of its state."""
    return [name for name in signature if named_like_observation(name) and _inner(name) in ("", "state")]


def _is_the_robots(name: str) -> bool:
    words = _words(name)
    return any(map(_ROBOT.fullmatch, words)) or all(map(_QUANTITY.fullmatch, words))


def joined_field(signature: Signature, parts: list[str]) -> Field:
    """Return the vector of floats that holds these fields' entries in order."""
    names = _entry_names(signature, parts)
    dtype = np.result_type(np.float32, *(signature[name].dtype for name in parts))
    return Field((len(names),), dtype, names=names)


def _entry_names(signature: Signature, parts: list[str]) -> list[str]:
    """Return a name for each entry of a joined vector. A field's own are kept, unless they then come twice."""
    plain: list[str] = []
    qualified = []
    for name in parts:
        field = signature[name]
        size = math.prod(field.shape)
        stem = _inner(name) or name
        if field.names and len(field.names) == size:
            plain += field.names
            qualified += [f"{stem}.{entry}" for entry in field.names]
        else:
            numbered = [stem] if size == 1 else [f"{stem}.{entry}" for entry in range(size)]
            plain += numbered
            qualified += numbered
    return plain if len(set(plain)) == len(plain) else qualified
