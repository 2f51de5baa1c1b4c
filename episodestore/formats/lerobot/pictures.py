"""Which of a store's pictures are cameras in LeRobot, and in what form.

It knows two kinds, 8-bit RGB and depth. A picture that neither holds without loss is written as numbers.
"""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_sequential, row_bytes
from episodestore.fields.roles import channels_last, kind_of, picture_shape
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot.cameras import FloatDepth, Images, Videos
from episodestore.store.store import Store


def find_cameras(target: Target, fps: Fraction) -> dict[str, Images]:
    """Return a camera for each field that can be one."""
    found = {}
    for name, field in target.store.signature.items():
        kind = None if field.per_episode else kind_of(field)
        if kind == "depth":
            found[name] = _depth(target, name)
        elif kind == "image" and (camera := _colour(target, name, fps)):
            found[name] = camera
        elif kind == "image":
            target.note("warning", f"{name}: written as numbers, since LeRobot's 8-bit cameras would change it")
        elif kind == "labels":
            target.note("converted", f"{name}: written as whole numbers, since LeRobot would scale a picture")
    return found


def _colour(target: Target, name: str, fps: Fraction) -> Images | None:
    """Return an 8-bit RGB camera, or None if the field's values do not fit one."""
    store = target.store
    field = store.signature[name]
    height, width, channels = picture_shape(field)
    if is_sequential(field) and channels == 3 and height % 2 == 0 and width % 2 == 0:
        return Videos(target, name, fps)
    scale = _scale_to_bytes(store, name)
    if scale is None or channels == 2:
        return None
    if channels == 4 and not all((pictures[..., 3] == 255 / scale).all() for pictures in _all_pictures(store, name)):
        target.note("warning", f"{name}: it keeps its fourth channel, which LeRobot's policies do not take")
        return Images(target, name, 4, np.dtype(np.uint8), scale)
    if channels != 3 or field.dtype != np.uint8 or is_sequential(field):
        target.note("converted", f"{name}: the same pictures as 8-bit RGB in PNG")
    return Images(target, name, 3, np.dtype(np.uint8), scale)


def _scale_to_bytes(store: Store, name: str) -> int | None:
    """Return the factor, 1 or 255, that makes every value a whole number from 0 to 255, if one does."""
    dtype = store.signature[name].dtype
    if dtype == np.uint8:
        return 1
    is_float = dtype.kind == "f"
    tolerance = 0.2 if dtype == np.float16 else 1e-3
    for scale in (255, 1) if is_float else (1,):
        scaled = (pictures.astype(np.float32) * scale for pictures in _all_pictures(store, name))
        if all(np.allclose(values, np.rint(values).clip(0, 255), rtol=0, atol=tolerance) for values in scaled):
            return scale
    return None


def _depth(target: Target, name: str) -> Images:
    store = target.store
    dtype = store.signature[name].dtype
    in_range = (pictures.min() >= 0 and pictures.max() < 1 << 16 for pictures in _all_pictures(store, name))
    if np.can_cast(dtype, np.uint16) or (dtype.kind != "f" and all(in_range)):
        return Images(target, name, 1, np.dtype(np.uint16))
    if not np.can_cast(dtype, np.float32):
        target.note("converted", f"{name}: float32, in which LeRobot reads all depth")
    return FloatDepth(target, name, 1, np.dtype(np.float32))


def _all_pictures(store: Store, name: str) -> Iterator[Array]:
    field = store.signature[name]
    for episode in store:
        for steps in blocks(len(episode), row_bytes(field)):
            yield channels_last(field, store.take(name, episode.id, np.array(steps)))
