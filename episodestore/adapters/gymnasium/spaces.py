"""The spaces of one env, alone or in a batch, and how observations and actions become each env's fields."""

from collections.abc import Iterator, Mapping
from typing import Literal

import gymnasium as gym
import numpy as np

from episodestore.adapters.gymnasium.simulators import Env, batch_size_of, layers_of
from episodestore.adapters.tensors import Value, is_tensor, on_host
from episodestore.aliases import Array
from episodestore.errors import SignatureError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, lookup, with_codec
from episodestore.sampling.plan import with_axes
from episodestore.wording import listing

#: Observations or actions by field, with a row for each env that is recorded.
Rows = dict[str, Array]
Space = gym.Space[Value]
SpaceKind = Literal["observation", "action"]

_ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


def signature(env: Env, *, codecs: Mapping[str, str] | None = None) -> Signature:
    """Return the fields `obs`, `action` and `reward` (float32) for one step of one env.

    Box, Discrete, MultiDiscrete, MultiBinary and Text keep their dtype and shape. Dict and Tuple give `obs/<key>` and
    `obs/<position>`. To compress what `record` stores, make its writer or buffer with this signature.

    Args:
        env: An env, a vector env or a batched simulator.
        codecs: A codec for some of the fields, like `{"obs/camera": "jpeg:80"}`.

    Raises:
        SignatureError: A space has no fixed shape.
    """
    fields = EnvSpace(env, "observation").fields | EnvSpace(env, "action").fields
    return _with_reward_and_codecs(fields, codecs)


def signature_of_spaces(observations: Space, actions: Space, codecs: Mapping[str, str] | None) -> Signature:
    """Return the same for one env's two spaces, which are all that Stable-Baselines3 gives a buffer."""
    fields = _fields_of_space("obs", observations) | _fields_of_space("action", actions)
    return _with_reward_and_codecs(fields, codecs)


def _with_reward_and_codecs(fields: Signature, codecs: Mapping[str, str] | None) -> Signature:
    fields = fields | {"reward": Field((), "float32")}
    for name, codec in (codecs or {}).items():
        fields[name] = with_codec(name, lookup(fields, name), codec)
    return fields


def _fields_of_space(name: str, space: Space) -> Signature:
    return {leaf: _field(leaf, inner) for leaf, inner in _leaf_spaces(name, space)}


class EnvSpace:
    """The observation or action space of one env, and in `fields`, what is stored of it."""

    def __init__(self, env: Env, kind: SpaceKind) -> None:
        self._name = "obs" if kind == "observation" else "action"
        self._count = batch_size_of(env)
        self._space, is_single = _space_of(env, kind)
        self.fields = _fields_of_space(self._name, self._space)
        leaves = [space for _, space in _leaf_spaces(self._name, self._space)]
        if not is_single and _has_batch_axis(leaves, self._count):
            self.fields = {leaf: Field(field.shape[1:], field.dtype) for leaf, field in self.fields.items()}

    def parts(self, value: Value) -> dict[str, Value]:
        """Return each field's part of one value or of a batch. Nothing is copied."""
        return dict(_leaf_values(self._name, self._space, value))

    def is_batch(self, value: Value) -> bool:
        """Say whether a value has an axis of envs. A wrapper may have taken that from a batch of one."""
        if self._count is None:
            return False
        return any(np.ndim(part) > len(self.fields[name].shape) for name, part in self.parts(value).items())

    def rows(self, parts: dict[str, Value], count: int, kept: Array | None) -> Rows:
        """Copy the rows of the `kept` envs, or of all `count`: envs reuse their arrays."""
        rows = {}
        for name, part in parts.items():
            shape = (len(part),) if isinstance(part, list | tuple) and count > 1 else tuple(np.shape(part))
            if count == 1 and shape == self.fields[name].shape:  # ManiSkill takes a lone env's action so.
                rows[name] = as_array(name, part)[None]
            elif shape[:1] == (count,):
                rows[name] = kept_rows(name, part, kept)
            else:
                raise SignatureError(f"{name!r} must have a row for each of the {count:,} envs, got the shape {shape}")
        return rows


def rows_of_one(parts: dict[str, Value]) -> Rows:
    """Copy one env's value, as a batch of one."""
    return {name: as_array(name, part)[None] for name, part in parts.items()}


def as_array(name: str, value: Value) -> Array:
    """Return a copy of a value, with text as objects."""
    try:
        array = np.array(on_host(value))
    except ValueError as error:
        raise SignatureError(f"{name!r} makes no array: {error}") from None
    return np.array(value, object) if array.dtype.kind == "U" else array


def kept_rows(name: str, batch: Value, kept: Array | None) -> Array:
    """Return a copy of some rows. Of a tensor, only those leave its device."""
    if kept is None:
        return as_array(name, batch)
    return as_array(name, batch[kept] if is_tensor(batch) else np.asarray(on_host(batch))[kept])


def merged(rows: Rows, others: Rows, takes_other: Array) -> Rows:
    """Return `rows`, with the others' where a mask says."""
    if takes_other.all():
        return others
    if not takes_other.any():
        return rows
    for name, column in rows.items():
        if column.shape != others[name].shape:
            raise SignatureError(f"{name!r} has changed its shape from {column.shape} to {others[name].shape}")
    return {name: np.where(with_axes(takes_other, column.ndim), others[name], column) for name, column in rows.items()}


def equal_rows(one: Array, other: Array) -> Array:
    """Say for each env whether its values are the same."""
    if one.shape != other.shape:
        return np.zeros(len(one), bool)
    equal: Array = (one == other).reshape(len(one), -1).all(axis=1)
    return equal


def _space_of(env: Env, kind: SpaceKind) -> tuple[Space, bool]:
    """Return the space that the outermost wrapper goes by, and whether it is known to be that of one env."""
    own = f"{kind}_space"
    single = f"single_{kind}_space"
    if isinstance(env, gym.vector.VectorEnv):
        return getattr(env, single), True
    if batch_size_of(env) is not None:
        for layer in layers_of(env):
            if hasattr(layer, single):
                return getattr(layer, single), True
            if isinstance(layer, gym.Wrapper) and getattr(layer, own) is not getattr(layer.env, own):
                break  # This wrapper has changed the space, so the single one below it is out of date.
    return getattr(env, own), False


def _has_batch_axis(spaces: list[Space], count: int | None) -> bool:
    """Say whether these spaces describe a whole batch of `count` envs."""
    shapes = [space.shape or () for space in spaces]
    if not all(shape[:1] == (count,) for shape in shapes):
        return False
    # A vector as long as the batch is one env's own, unless it is a batch of Discrete spaces.
    has_more_axes = any(len(shape) > 1 for shape in shapes)
    return has_more_axes or all(isinstance(space, gym.spaces.MultiDiscrete) for space in spaces)


def _field(name: str, space: Space) -> Field:
    if isinstance(space, gym.spaces.Text):
        return Field((), "str")
    if isinstance(space, _ARRAY_SPACES):
        return Field(space.shape or (), space.dtype)
    raise SignatureError(f"{name!r} is a {type(space).__name__} space, which has no fixed shape; wrap the env")


def _children(space: Space) -> dict[str, Space] | dict[int, Space] | None:
    """Return the spaces in a Dict or a Tuple, or None for any other."""
    if isinstance(space, gym.spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, gym.spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def _leaf_spaces(name: str, space: Space) -> Iterator[tuple[str, Space]]:
    children = _children(space)
    if children is None:
        yield name, space
        return
    for key, child in children.items():
        yield from _leaf_spaces(f"{name}/{key}", child)


def _leaf_values(name: str, space: Space, value: Value) -> Iterator[tuple[str, Value]]:
    children = _children(space)
    if children is None:
        yield name, value
        return
    if isinstance(value, Mapping) and set(value) != set(children):
        raise SignatureError(
            f"{name!r} has the keys {listing(value)}, but its space has {listing(children)}; "
            "make the space agree, or leave keys out with a wrapper inside record"
        )
    for key, child in children.items():
        yield from _leaf_values(f"{name}/{key}", child, value[key])
