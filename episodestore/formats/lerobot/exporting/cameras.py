"""Which of a store's pictures are cameras in LeRobot, and in what form.

It knows two kinds, 8-bit RGB and depth. A picture that neither holds without loss is written as numbers.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Attrs, Dtype
from episodestore.fields.field import Field, is_sequential, row_bytes
from episodestore.fields.roles import PictureShape, channels_last, kind_of, picture_shape
from episodestore.formats.exporting.presence import real_steps
from episodestore.formats.exporting.target import Target, blocks
from episodestore.store.store import Store

_UINT8 = np.dtype(np.uint8)
_UINT16 = np.dtype(np.uint16)
#: How far a float may be from one of the 256 levels, in levels, and still count as that level.
_LEVEL_TOLERANCE = 1e-3
_FLOAT16_LEVEL_TOLERANCE = 0.2


@dataclasses.dataclass(frozen=True)
class Camera:
    """A store's field as LeRobot gets it: with `channels` of `dtype`, times `scale`, and in MP4 if `is_video`."""

    store: Store
    name: str
    channels: int
    dtype: Dtype
    scale: int = 1
    is_video: bool = False

    @property
    def field(self) -> Field:
        return self.store.signature[self.name]

    @property
    def shape(self) -> PictureShape:
        return picture_shape(self.field)._replace(channels=self.channels)

    def pictures(self, ids: Array | int, steps: Array) -> Iterator[Array]:
        """Yield the pictures at these steps of these episodes, as they are written."""
        for block in _stored_pictures(self.store, self.name, ids, steps):
            yield from self._converted(block)

    def take(self, ids: Array, steps: Array) -> Array:
        """Return those pictures all at once."""
        return self._converted(channels_last(self.field, self.store.take(self.name, ids, steps)))

    def _converted(self, stored: Array) -> Array:
        pictures = stored[..., : self.channels]
        if pictures.dtype.kind == "f" and self.dtype.kind != "f":
            pictures = np.rint(pictures * np.float32(self.scale))
        if pictures.shape[-1] < self.channels:
            pictures = pictures.repeat(self.channels, axis=-1)
        return np.ascontiguousarray(pictures, self.dtype)

    def feature(self) -> Attrs:
        """Return its entry in info.json."""
        feature: Attrs = {
            "dtype": "video" if self.is_video else "image",
            "shape": tuple(self.shape),
            "names": ["height", "width", "channels"],
        }
        if kind_of(self.field) == "depth":
            feature["info"] = {"is_depth_map": True, "depth_unit": self._depth_unit()}
        return feature

    def _depth_unit(self) -> str | None:
        """Return "mm" or "m". Floats may be either, or neither, so they get none, and LeRobot leaves them alone."""
        stored = self.field.dtype
        usual = "mm" if stored.kind in "iu" and stored.itemsize > 1 else None
        units = self.store.attrs.get("depth_units")
        unit = units.get(self.name, usual) if isinstance(units, dict) else usual
        return unit if unit in ("mm", "m") else None


def find_cameras(target: Target) -> dict[str, Camera]:
    """Return a camera for each field that can be one."""
    found = {}
    for name, field in target.store.signature.items():
        kind = None if field.per_episode else kind_of(field)
        if kind == "depth":
            found[name] = _depth_camera(target, name)
        elif kind == "labels":
            target.note("converted", f"{name}: written as whole numbers, since LeRobot would scale a picture")
        elif kind == "image":
            camera = _colour_camera(target, name)
            if camera is None:
                target.note("warning", f"{name}: written as numbers, since LeRobot's 8-bit cameras would change it")
            else:
                found[name] = camera
    return found


def _colour_camera(target: Target, name: str) -> Camera | None:
    """Return an 8-bit camera, or None if the field's values do not fit one."""
    store = target.store
    field = store.signature[name]
    height, width, channels = picture_shape(field)
    if is_sequential(field) and channels == 3 and height % 2 == 0 and width % 2 == 0:
        return Camera(store, name, channels=3, dtype=_UINT8, is_video=True)
    scale = _scale_to_bytes(store, name)
    if scale is None or channels == 2:
        return None
    if channels == 4 and not all((block[..., 3] == 255 / scale).all() for block in _all_pictures(store, name)):
        target.note("warning", f"{name}: it keeps its fourth channel, which LeRobot's policies do not take")
        return Camera(store, name, channels=4, dtype=_UINT8, scale=scale)
    if channels != 3 or field.dtype != _UINT8 or is_sequential(field):
        target.note("converted", f"{name}: the same pictures as 8-bit RGB in PNG")
    return Camera(store, name, channels=3, dtype=_UINT8, scale=scale)


def _scale_to_bytes(store: Store, name: str) -> int | None:
    """Return the factor, 1 or 255, that makes every value a whole number from 0 to 255, if one does."""
    dtype = store.signature[name].dtype
    if dtype == _UINT8:
        return 1
    scales = (255, 1) if dtype.kind == "f" else (1,)
    tolerance = _FLOAT16_LEVEL_TOLERANCE if dtype == np.float16 else _LEVEL_TOLERANCE
    for scale in scales:
        scaled = (block.astype(np.float32) * scale for block in _all_pictures(store, name))
        if all(np.allclose(values, np.rint(values).clip(0, 255), rtol=0, atol=tolerance) for values in scaled):
            return scale
    return None


def _depth_camera(target: Target, name: str) -> Camera:
    store = target.store
    if _fits_uint16(store, name):
        return Camera(store, name, channels=1, dtype=_UINT16)
    if not np.can_cast(store.signature[name].dtype, np.float32):
        target.note("converted", f"{name}: float32, in which LeRobot reads all depth")
    return Camera(store, name, channels=1, dtype=np.dtype(np.float32))


def _fits_uint16(store: Store, name: str) -> bool:
    dtype = store.signature[name].dtype
    if dtype.kind == "f":
        return False
    in_range = (block.min() >= 0 and block.max() < 1 << 16 for block in _all_pictures(store, name))
    return np.can_cast(dtype, _UINT16) or all(in_range)


def _all_pictures(store: Store, name: str) -> Iterator[Array]:
    for episode in store:
        yield from _stored_pictures(store, name, episode.id, real_steps(episode, name))


def _stored_pictures(store: Store, name: str, ids: Array | int, steps: Array) -> Iterator[Array]:
    """Yield a field's values in blocks that fit in memory, as [pictures, height, width, channels]."""
    field = store.signature[name]
    id_of_step = np.broadcast_to(ids, steps.shape)
    for block in blocks(len(steps), row_bytes(field)):
        yield channels_last(field, store.take(name, id_of_step[block], steps[block]))
