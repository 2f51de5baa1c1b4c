"""What a field is for: a camera, an observation, an action, the reward. All guessing from names and shapes is here."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, Kind, can_be_picture, is_lossy, is_media, is_text

#: An array with a shorter edge is a picture only if its codec, its name or its uint8 channels say so.
_SMALLEST_EDGE = 16
#: The same for one with no channel axis, which may as well be a tactile pad or a board.
_SMALLEST_PLAIN_EDGE = 32

_DEPTH = re.compile(r"depth|disparity", re.IGNORECASE)
_LABELS = re.compile(r"segment|semantic|panoptic|(?<![a-z])(seg|segm|segmap|masks?|labels?)(?![a-z])", re.IGNORECASE)
_CAMERA = re.compile(r"image|img|rgb|cam|pixel|gr[ae]y|frame|screen", re.IGNORECASE)
_REWARD_LIKE = re.compile(r"r|(.*[/._])?(rews?|rewards?)([/.].*)?", re.IGNORECASE)
_ACTIONS = ("action", "actions")
_REWARDS = ("reward", "next.reward")
_CLOCK = re.compile(r"(.*[/.])?(\w*time_?stamps?|times?|stamp|t)(_(s|sec|ms|us|ns))?", re.IGNORECASE)
_COUNTER = re.compile(r"(.*[/._])?(index|idx|id)|(stamp|age)/.*")
_OUTCOME = re.compile(r"(.*[/._])?(rewards?|returns?|discounts?|dones?|terminals?|timeouts?|success)")


class PictureShape(NamedTuple):
    height: int
    width: int
    channels: int


def kind_of(field: Field, name: str = "") -> Kind | None:
    """Return the field's kind, or else the one that its name, shape and dtype suggest. Text has none.

    A store's fields have their kinds already, so they need no name.
    """
    return field.kind or inferred_kind(field, name)


def inferred_kind(field: Field, name: str) -> Kind | None:
    """Return the kind that a field gets if none is given.

    A commit leaves out a kind that this returns, so a change here changes what stored fields mean.
    """
    if is_text(field):
        return None
    if is_lossy(field):
        return "image"
    if not can_be_picture(field):
        return "numbers"
    height, width, channels = picture_shape(field)
    has_channel_axis = len(field.shape) == 3
    is_bytes = field.dtype == np.uint8
    plainly = is_media(field) or (is_bytes and has_channel_axis and field.shape[2] in (1, 3, 4))
    large = min(height, width) >= _SMALLEST_EDGE
    if _LABELS.search(name) and field.dtype.kind != "f" and (plainly or large):
        return "labels"
    if channels == 1 and _DEPTH.search(name) and field.dtype.kind != "b":
        return "depth"
    if channels == 1 and not is_bytes:
        measured = field.dtype == np.uint16 or (has_channel_axis and field.dtype.kind == "f")
        return "depth" if plainly or (large and measured) else "numbers"
    return "image" if plainly or _looks_like_camera(field, name) else "numbers"


def _looks_like_camera(field: Field, name: str) -> bool:
    height, width, channels = picture_shape(field)
    edge = min(height, width)
    if channels == 2 or not (field.dtype == np.uint8 or field.dtype.kind == "f"):
        return False
    if field.dtype == np.uint8 and _CAMERA.search(name):
        return edge > 4
    return edge >= (_SMALLEST_EDGE if len(field.shape) == 3 else _SMALLEST_PLAIN_EDGE)


def is_picture(field: Field, name: str = "") -> bool:
    """Say whether the field is an image, depth or labels."""
    return kind_of(field, name) in ("image", "depth", "labels")


def is_colour_camera(field: Field, name: str = "") -> bool:
    """Say whether the field is 8-bit RGB. One channel may be a segmentation whose name does not tell."""
    return kind_of(field, name) == "image" and field.dtype == np.uint8 and picture_shape(field).channels == 3


def has_channels_first(field: Field) -> bool:
    """Say whether a picture is (channels, height, width)."""
    return len(field.shape) == 3 and field.shape[0] <= 4 < field.shape[2]


def picture_shape(field: Field) -> PictureShape:
    if len(field.shape) == 2:
        return PictureShape(height=field.shape[0], width=field.shape[1], channels=1)
    if has_channels_first(field):
        return PictureShape(height=field.shape[1], width=field.shape[2], channels=field.shape[0])
    return PictureShape(*field.shape)


def channels_last(field: Field, pictures: Array) -> Array:
    """Return a view of a picture field's values, with any leading axes, as [..., height, width, channels]."""
    if len(field.shape) == 2:
        return pictures[..., None]
    return np.moveaxis(pictures, -3, -1) if has_channels_first(field) else pictures


def _first_part(name: str) -> str:
    return re.split(r"[/.]", name)[0]


def named_like_observation(name: str) -> bool:
    return _first_part(name) in ("obs", "observation", "observations")


def named_like_clock(name: str) -> bool:
    return bool(_CLOCK.fullmatch(name))


def named_like_counter(name: str) -> bool:
    """Say whether a name is that of an index, an id, or a message's stamp or age."""
    return bool(_COUNTER.fullmatch(name))


def named_like_outcome(name: str) -> bool:
    """Say whether a name is that of a reward, a return, a discount or an ending flag."""
    return bool(_OUTCOME.fullmatch(name))


def named_like_info(name: str) -> bool:
    return name.startswith(("info/", "infos/"))


def short_observation_name(name: str) -> str:
    """Return a name without its leading `obs/` or the like. A lone `obs` gives ""."""
    return name[len(_first_part(name)) + 1 :] if named_like_observation(name) else name


def named_like_reward(name: str) -> bool:
    """Say whether a field may be meant as the reward, even if `reward_name` does not take it."""
    return bool(_REWARD_LIKE.fullmatch(name))


def hints_at_action(name: str) -> bool:
    """Say whether a field may hold actions, for a caller that must not overlook any. `action_names` is strict."""
    return "action" in name.casefold()


def action_names(signature: Mapping[str, Field]) -> list[str]:
    """Return the fields that make up the action: "action", or those under it."""
    return [name for name, field in signature.items() if _first_part(name) in _ACTIONS and not field.per_episode]


def reward_name(signature: Mapping[str, Field]) -> str | None:
    """Return the field that holds one reward a step under a usual name, if there is one."""
    for name in _REWARDS:
        field = signature.get(name)
        if field is None or field.per_episode or field.ragged:
            continue
        if field.shape in ((), (1,)) and field.dtype.kind in "biuf":
            return name
    return None
