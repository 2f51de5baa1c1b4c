"""ROS messages, as rosbags decodes them, turned into named values."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files

PICTURES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_AXES = (("x", "y", "z"), ("x", "y", "z", "w"))
_OPENCV = {"U": "u", "S": "i", "F": "f"}


class Named(NamedTuple):
    """A vector whose entries are known by name. Joints may come in any order, and a few at a time."""

    entries: dict[str, float]
    joints: bool = False


class Unread(NamedTuple):
    why: str


def nanoseconds(time: Any) -> int:
    return int(time.sec) * 10**9 + int(time.nanosec)


def leaves(message: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of a message, without its header, under names that each start with a slash."""
    kind = message.__msgtype__
    # Constants belong to the class. Capitals do not tell them: ROS 1's CameraInfo has the fields K and D.
    parts = {k: v for k, v in vars(message).items() if k != "header" and not hasattr(type(message), k)}
    if kind.startswith("builtin_interfaces/"):
        yield prefix, nanoseconds(message)
    elif tuple(parts) in _AXES and all(isinstance(value, float) for value in parts.values()):
        yield prefix, Named(parts)
    elif kind == "sensor_msgs/msg/JointState":
        yield from _joints(parts.pop("name"), parts, prefix)
    elif kind == "trajectory_msgs/msg/JointTrajectory":
        if len(message.points) > 1:
            yield f"{prefix}/points", Unread("only the last point of a trajectory is kept")
        for point in message.points[-1:]:
            goal = dict(vars(point), position=point.positions, velocity=point.velocities)
            keys = ("position", "velocity", "accelerations", "effort")
            yield from _joints(message.joint_names, {key: goal[key] for key in keys}, prefix)
            yield f"{prefix}/time_from_start", nanoseconds(point.time_from_start)
    elif kind.endswith("/TFMessage"):
        for link in message.transforms:
            frames = (frame.strip("/").replace("/", "_") for frame in (link.header.frame_id, link.child_frame_id))
            yield from leaves(link.transform, f"{prefix}/{'_to_'.join(frames)}")
    else:
        if kind.endswith("MultiArray") and "layout" in parts and len(message.layout.dim) < 2:
            del parts["layout"]
        for key, value in parts.items():
            name = prefix if list(parts) == ["data"] else f"{prefix}/{key}"
            if getattr(value, "__msgtype__", "") in PICTURES:
                yield name, Unread("an image inside another message")
            elif hasattr(value, "__msgtype__"):
                yield from leaves(value, name)
            elif isinstance(value, list) and value and not isinstance(value[0], str):
                yield name, Unread("a list of messages")
            else:
                yield name, np.array(value, object) if isinstance(value, list) else value


def _joints(names: list[str], parts: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, values in parts.items():
        if not len(values):
            continue
        if not names:
            yield f"{prefix}/{key}", values
        elif len(values) == len(set(names)) == len(names):
            yield f"{prefix}/{key}", Named(dict(zip(names, values.tolist())), joints=True)
        else:
            yield f"{prefix}/{key}", Unread("a message does not have one value for each joint name")


def picture(message: Any) -> tuple[Field, Any]:
    """Return the field and value of an Image or CompressedImage. Colours come in RGB order."""
    if hasattr(message, "format"):
        return _compressed(message.format, message.data.tobytes())
    encoding = message.encoding
    if named := re.fullmatch(r"(mono|rgba?|bgra?|bayer_[rgb]{4})(8|16)", encoding):
        code, channels = f"u{int(named[2]) // 8}", len(named[1]) if encoding[:3] in ("rgb", "bgr") else 1
    elif typed := re.fullmatch(r"(8|16|32|64)([USF])C([1-9]\d?)?", encoding):
        code, channels = f"{_OPENCV[typed[2]]}{int(typed[1]) // 8}", int(typed[3] or 1)
    elif encoding in ("yuv422", "yuv422_yuy2", "uyvy", "yuyv"):
        code, channels = "u1", 2
    else:
        raise FormatError(f"images encoded as {encoding!r} cannot be read")
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    used = message.width * channels * dtype.itemsize
    if not 0 < used <= message.step or not 0 < len(message.data) == message.height * message.step:
        raise FormatError(f"an image of {message.height}x{message.width} has {len(message.data):,} bytes")
    rows = np.ascontiguousarray(message.data.reshape(message.height, message.step)[:, :used])
    pixels = rows.view(dtype).reshape(message.height, message.width, channels).astype(code, copy=False)
    if encoding.startswith("bgr"):
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return Field(pixels.shape, code, codec="zstd"), pixels


def _compressed(form: str, data: bytes) -> tuple[Field, Any]:
    if "compressedDepth" not in form or data.startswith(image_files.PNG):
        return image_files.keep(data)
    if not data[12:].startswith(image_files.PNG):
        raise FormatError(f"depth compressed as {form!r} cannot be read; only PNG can")
    if not form.startswith("32FC1"):
        return image_files.keep(data[12:])
    # image_transport stores float depth as a quantised inverse, in which 0 means no reading.
    scale, offset = struct.unpack_from("<4xff", data)
    inverse = image_files.decode(data[12:]).astype(np.float32)
    depth = np.divide(scale, inverse - offset, out=np.full_like(inverse, np.nan), where=inverse != 0)
    return Field(depth.shape, "float32", codec="zstd"), depth
