"""An agent's observations: one for each of its sensors, as floats or as PNG files."""

import math
import re

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files, protobuf
from episodestore.formats.containers.protobuf import Message
from episodestore.formats.mlagents.records import text

_MOST_AXES = 8


def field_names(info: Message) -> list[str]:
    """Return "obs" for a lone sensor, and else "obs/" and each one's name, or its number if it has none of its own."""
    labels = [re.sub(r"[^\w.-]+", "_", text(sensor.name)) for sensor in info.observations]
    if not labels:
        raise FormatError("a record has no observations; if it is from before ML-Agents 0.12, record it again")
    if len(labels) == 1:
        return ["obs"]
    return [f"obs/{label if label and labels.count(label) == 1 else index}" for index, label in enumerate(labels)]


def observation(info: Message, index: int) -> tuple[Field, Array | bytes]:
    """Return one sensor's field and value."""
    if index >= len(info.observations):
        raise FormatError(f"a record lacks observation {index}; get the file again")
    sensor = info.observations[index]
    shape = tuple(sensor.shape)
    if sensor.compression:
        return _picture(sensor.pngs, shape, list(sensor.channel_mapping))
    values = protobuf.floats(sensor.floats.data)
    if len(values) != math.prod(shape) or min(shape, default=0) < 0 or len(shape) > _MOST_AXES:
        raise FormatError(f"observation {index} has {len(values):,} values for the shape {shape}")
    return Field(shape, "float32", codec="zstd" if len(shape) == 3 else None), values.reshape(shape)


def is_camera(info: Message, index: int) -> bool:
    """Say whether a sensor is what Unity calls visual. A grey one would otherwise be taken for depth."""
    return len(info.observations[index].shape) == 3


def _picture(data: bytes, shape: tuple[int, ...], mapping: list[int]) -> tuple[Field, Array | bytes]:
    """Return a camera's field and value, channels last.

    Each three planes are one PNG, back to back. `mapping` gives the channel that each plane belongs to, or -1.
    """
    field, value = image_files.keep(data)
    size = field.shape[:2]
    if len(shape) != 3 or size not in (shape[:2], shape[1:]):
        raise FormatError(f"an observation of shape {shape} holds an image of {size}")
    files = [image_files.PNG + part for part in data.split(image_files.PNG)[1:]] or [data]
    # ML-Agents 3 declares the channels first, and earlier releases last.
    channels = shape[2] if size == shape[:2] else shape[0]
    if not mapping:
        mapping = [0, 0, 0] if channels == 1 else list(range(min(channels, 4 * len(files))))
    if len(files) == 1 and mapping == list(range(field.shape[2])):
        return field, value
    planes = np.concatenate([image_files.decode(file, 3) for file in files], axis=2)
    pixels = _mapped(planes, mapping, channels)
    return Field(pixels.shape, pixels.dtype, codec="zstd"), pixels


def _mapped(planes: Array, mapping: list[int], channels: int) -> Array:
    groups = [np.flatnonzero(np.equal(mapping, channel)) for channel in range(min(channels, len(mapping)))]
    if len(mapping) > planes.shape[2] or not 0 < channels == len(groups) or not all(map(len, groups)):
        raise FormatError(f"the images of an observation do not make its {channels} channels")
    if all(len(group) == 1 for group in groups):
        return planes[..., np.concatenate(groups)]
    # Grey is the mean of three planes, which uint8 would round.
    return np.stack([planes[..., group].mean(2, dtype=np.float32) / 255 for group in groups], axis=2)
