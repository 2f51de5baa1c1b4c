"""A message in one form, whether it was encoded for ROS, as JSON or as protobuf."""

import base64
import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from episodestore.aliases import Json
from episodestore.errors import FormatError
from episodestore.extras import require

_LARGEST_EXACT_FLOAT = 2**53


@dataclasses.dataclass(frozen=True, slots=True)
class Message:
    """Each member is a number, text, an array, a message or a list of messages, as the bag's schema says."""

    type: str
    members: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.members[name]


Decoder = Callable[[bytes], Message]


def from_rosbags(decoded: Any) -> Message:
    """Return the message for an object that the rosbags library decoded."""
    # Constants belong to the class. Capitals do not tell them: ROS 1's CameraInfo has the members K and D.
    constants = vars(type(decoded))
    members = {name: _ros_member(value) for name, value in vars(decoded).items() if name not in constants}
    return Message(decoded.__msgtype__, members)


def _ros_member(value: Any) -> object:
    if isinstance(value, list):
        return _sequence([_ros_member(item) for item in value])
    return from_rosbags(value) if hasattr(value, "__msgtype__") else value


def _sequence(items: list[Any]) -> object:
    """Return a list of messages as it is, and any other as an array."""
    if items and all(isinstance(item, Message) for item in items):
        return items
    if all(isinstance(item, str) for item in items):
        return np.array(items, object)
    try:
        numbers = np.array([np.nan if item is None else item for item in items])
    except ValueError:
        return items  # Its rows differ in length.
    return numbers if numbers.dtype.kind in "biuf" else items


def ros_type(name: str) -> str:
    """Return a type's name as ROS 2 writes it: sensor_msgs/Image is sensor_msgs/msg/Image."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


def decoder(encoding: str, type_name: str, schema_encoding: str, schema: bytes) -> Decoder:
    """Return the decoder of an MCAP channel, or raise a FormatError that names its encoding."""
    if encoding == "json":
        described = json.loads(schema) if schema and schema_encoding == "jsonschema" else {}
        return functools.partial(_from_json, type_name, described)
    if encoding == "protobuf" and schema_encoding == "protobuf":
        return _protobuf_decoder(type_name, schema)
    if (encoding, schema_encoding) in (("ros1", "ros1msg"), ("cdr", "ros2msg")):
        return _ros_decoder(encoding, type_name, schema.decode())
    described_as = f"a schema in {schema_encoding!r}" if schema_encoding else "no schema"
    raise FormatError(
        f"its messages are encoded as {encoding!r}, with {described_as}; ros1, cdr, json and protobuf can be read"
    )


def _ros_decoder(encoding: str, type_name: str, definition: str) -> Decoder:
    typesys = require("rosbags.typesys", "ros")
    types = typesys.get_typestore(typesys.Stores.EMPTY)
    types.register(typesys.get_types_from_msg(definition, type_name))
    deserialize = types.deserialize_ros1 if encoding == "ros1" else types.deserialize_cdr
    return lambda data: from_rosbags(deserialize(data, type_name))


def _from_json(type_name: str, schema: Json, data: bytes) -> Message:
    value = _json_member(json.loads(data), schema)
    return Message(type_name, value.members if isinstance(value, Message) else {"data": value})


def _json_member(value: Json, schema: Json) -> object:
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        described = schema.get("properties", {})
        members = {name: _json_member(item, described.get(name)) for name, item in value.items() if item is not None}
        return Message(ros_type(schema.get("title", "")), members)
    if isinstance(value, list):
        return _sequence([_json_member(item, schema.get("items")) for item in value])
    if isinstance(value, str) and schema.get("contentEncoding") == "base64":
        return np.frombuffer(base64.b64decode(value), np.uint8)
    if type(value) is int and schema.get("type") != "integer" and abs(value) <= _LARGEST_EXACT_FLOAT:
        return float(value)  # JSON writes 1.0 as 1, and the next message may have 1.5.
    return value


def _protobuf_decoder(type_name: str, schema: bytes) -> Decoder:
    descriptors = require("google.protobuf.descriptor_pb2", "ros")
    factory = require("google.protobuf.message_factory", "ros")
    pool = require("google.protobuf.descriptor_pool", "ros").DescriptorPool()
    factory.GetMessages(descriptors.FileDescriptorSet.FromString(schema).file, pool)  # Adds them in a working order.
    message_class = factory.GetMessageClass(pool.FindMessageTypeByName(type_name))
    return lambda data: _from_protobuf(message_class.FromString(data))


def _from_protobuf(decoded: Any) -> Message:
    members = {}
    for field in decoded.DESCRIPTOR.fields:
        if not field.has_presence or decoded.HasField(field.name):
            members[field.name] = _protobuf_member(getattr(decoded, field.name))
    return Message(decoded.DESCRIPTOR.full_name, members)


def _protobuf_member(value: Any) -> object:
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if hasattr(value, "DESCRIPTOR"):
        return _from_protobuf(value)
    if hasattr(value, "items"):
        return Message("", {str(key): _protobuf_member(item) for key, item in value.items()})
    return _sequence([_protobuf_member(item) for item in value])
