"""Taking a message apart into leaves: the values that become fields, each under a name such as "/pose/position"."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.ros.messages import Message
from episodestore.formats.ros.pictures import PICTURE_TYPES, Picture, picture

_AXES = {frozenset(axes): axes for axes in ("xyz", "xyzw")}
#: Seconds and nanoseconds, as ROS, Foxglove's JSON and protobuf name them.
_TIMES = (("sec", "nanosec"), ("sec", "nsec"), ("seconds", "nanos"))
#: By PointField's numbers, which start at 1.
_POINT_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"), start=1))


class Named(NamedTuple):
    """A vector whose entries are known by name. Joints may come in any order, and a few at a time."""

    entries: dict[str, float]
    joints: bool = False


class Listed(NamedTuple):
    """One member of every item in a list of messages or points. The list's length is free to vary."""

    rows: Array


class Unread(NamedTuple):
    why: str


Value = Array | float | str | Named | Listed | Picture | Unread
Leaves = Iterator[tuple[str, Value]]


@dataclasses.dataclass(frozen=True)
class Reading:
    """All that one message says. `parts` are the joints or transforms that it brings, if it is of such a type."""

    leaves: dict[str, Value]
    parts: frozenset[str]
    stamp: int | None
    frame_id: str


def reading(message: Message) -> Reading:
    """Take a message apart, or raise FormatError if it is damaged."""
    try:
        header, body = _split_header(message)
        found: dict[str, Value] = {"": picture(body)} if body.type in PICTURE_TYPES else dict(_leaves(body, ""))
        stamp = _nanoseconds(header["stamp"]) if isinstance(header.get("stamp"), Message) else None
        return Reading(leaves=found, parts=_parts(body, found), stamp=stamp, frame_id=str(header.get("frame_id", "")))
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FormatError(f"it does not have the members of a {message.type} ({error!r})") from error


def _split_header(message: Message) -> tuple[dict[str, object], Message]:
    """Return a message's stamp and frame_id, and the rest. Foxglove's messages have these with no header."""
    if not message.type.startswith("foxglove."):
        header = message.members.get("header")
        return header.members if isinstance(header, Message) else {}, message
    rest = dict(message.members)
    found = {"stamp": rest.pop("timestamp", None), "frame_id": rest.pop("frame_id", "")}
    return found, Message(message.type, rest)


def _parts(message: Message, found: dict[str, Value]) -> frozenset[str]:
    if _links(message):
        return frozenset(leaf.split("/")[1] for leaf in found)
    for value in found.values():
        if isinstance(value, Named) and value.joints:
            return frozenset(value.entries)
    return frozenset()


def _nanoseconds(time: object) -> int | None:
    """Return a time or a duration as a number, and None for any other value."""
    if isinstance(time, Message) and len(time.members) == 2:
        for seconds, rest in _TIMES:
            if seconds in time.members and rest in time.members:
                return int(time[seconds]) * 10**9 + int(time[rest])
    return None


def _leaves(message: Message, prefix: str) -> Leaves:
    links = _links(message)
    if links:
        for name, transform in links.items():
            yield from _leaves(transform, f"{prefix}/{name}")
    elif message.type == "sensor_msgs/msg/JointState":
        measured = {key: message.members.get(key, ()) for key in ("position", "velocity", "effort")}
        yield from _joints(list(message["name"]), measured, prefix)
    elif message.type == "trajectory_msgs/msg/JointTrajectory":
        yield from _trajectory_goal(message, prefix)
    elif message.type == "sensor_msgs/msg/PointCloud2":
        yield from _points(message, prefix)
    else:
        yield from _plain_leaves(message, prefix)


def _plain_leaves(message: Message, prefix: str) -> Leaves:
    members = dict(message.members)
    if isinstance(members.get("header"), Message):
        del members["header"]
    if message.type.endswith("MultiArray") and "layout" in members and len(message["layout"]["dim"]) < 2:
        del members["layout"]
    time = _nanoseconds(message)
    axes = _AXES.get(frozenset(members))
    if time is not None:
        yield prefix, time
    elif axes and all(isinstance(value, float) for value in members.values()):
        yield prefix, Named({axis: members[axis] for axis in axes})
    elif list(members) == ["data"]:
        yield from _member(members["data"], prefix)
    else:
        for key, value in members.items():
            yield from _member(value, f"{prefix}/{key}")


def _member(value: Message | list[object] | Array | float | str, name: str) -> Leaves:
    if isinstance(value, list):
        yield from _list(value, name)
    elif not isinstance(value, Message):
        yield name, value
    elif value.type not in PICTURE_TYPES:
        yield from _leaves(value, name)
    else:
        try:
            yield name, picture(value)
        except FormatError as error:  # The message's other members are still good.
            yield name, Unread(str(error))


def _list(items: list[object], name: str) -> Leaves:
    """Yield each leaf of the items, with one row for each item."""
    taken_apart = [dict(_leaves(item, name)) for item in items if isinstance(item, Message)]
    if len(taken_apart) < len(items):
        yield name, Unread("a list whose items differ in type or length")
        return
    for leaf in dict.fromkeys(leaf for item in taken_apart for leaf in item):
        rows = [_row(item.get(leaf)) for item in taken_apart]
        whole = [row for row in rows if row is not None]
        if len(whole) < len(rows) or len({row.shape for row in whole}) > 1:
            yield leaf, Unread("its size differs between the items of a list")
        else:
            yield leaf, Listed(np.stack(whole))


def _row(value: Value | None) -> Array | None:
    if isinstance(value, Named):
        return None if value.joints else np.array(list(value.entries.values()))
    if isinstance(value, Listed):
        return value.rows
    if value is None or isinstance(value, Picture | Unread):
        return None
    return np.asarray(value, object if isinstance(value, str) else None)


def _links(message: Message) -> dict[str, Message]:
    """Return the transforms that a message holds, under names such as "base_to_hand"."""
    if message.type.endswith("/TFMessage"):
        stamped = message["transforms"]
        return {_link_name(link["header"]["frame_id"], link["child_frame_id"]): link["transform"] for link in stamped}
    if message.type not in ("foxglove.FrameTransform", "foxglove.FrameTransforms"):
        return {}
    links = {}
    for link in message.members.get("transforms", [message]):
        pose = {key: link[key] for key in ("translation", "rotation") if key in link.members}
        links[_link_name(link["parent_frame_id"], link["child_frame_id"])] = Message("", pose)
    return links


def _link_name(parent: str, child: str) -> str:
    return "_to_".join(frame.strip("/").replace("/", "_") for frame in (parent, child))


def _joints(names: list[str], measured: dict[str, Array], prefix: str) -> Leaves:
    for key, values in measured.items():
        if not len(values):
            continue
        if not names:
            yield f"{prefix}/{key}", values
        elif len(values) == len(set(names)) == len(names):
            yield f"{prefix}/{key}", Named(dict(zip(names, values.tolist())), joints=True)
        else:
            yield f"{prefix}/{key}", Unread("a message does not have one value for each joint name")


def _trajectory_goal(message: Message, prefix: str) -> Leaves:
    points = message["points"]
    if not len(points):
        return
    if len(points) > 1:
        yield f"{prefix}/points", Unread("only the last point of a trajectory is kept")
    goal = points[-1]
    measured = {
        "position": goal["positions"],
        "velocity": goal["velocities"],
        "accelerations": goal["accelerations"],
        "effort": goal["effort"],
    }
    yield from _joints(list(message["joint_names"]), measured, prefix)
    yield from _member(goal["time_from_start"], f"{prefix}/time_from_start")


def _points(message: Message, prefix: str) -> Leaves:
    """Yield a cloud's x, y and z as one leaf, and each of its other members, such as intensity, as another."""
    columns = {}
    for member in message["fields"]:
        if member["name"].strip("_"):  # PCL names its padding "_".
            columns[member["name"]] = _point_member(message, member)
    if {"x", "y", "z"} <= columns.keys():
        yield f"{prefix}/xyz", Listed(np.stack([columns.pop(axis) for axis in "xyz"], axis=1))
    for name, column in columns.items():
        yield f"{prefix}/{name}", Listed(column)


def _point_member(cloud: Message, member: Message) -> Array:
    dtype = np.dtype(_POINT_DTYPES[member["datatype"]])
    count = max(member["count"], 1)
    points = cloud["height"] * cloud["width"]
    if points * dtype.itemsize * count > len(cloud["data"]):
        raise FormatError(f"a cloud of {points:,} points has {len(cloud['data']):,} bytes")
    if not points:
        return np.empty(0, dtype)
    values = np.ndarray(
        shape=(cloud["height"], cloud["width"], count),
        dtype=dtype.newbyteorder(">" if cloud["is_bigendian"] else "<"),
        buffer=cloud["data"],
        offset=member["offset"],
        strides=(cloud["row_step"], cloud["point_step"], dtype.itemsize),
    )
    column = values.reshape((points, count) if count > 1 else points).astype(dtype)
    # PCL packs a colour's bytes into what it declares a float, and many colours would be NaN.
    return column.view(np.uint32) if member["name"] in ("rgb", "rgba") and dtype == np.float32 else column
