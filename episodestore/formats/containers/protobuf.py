"""Protobuf messages, described in a few lines and parsed by the protobuf library. No compiler is needed."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.extras import require

#: A parsed message. Its class is made at run time, with an attribute for each of its members.
Message = Any


class Member(NamedTuple):
    """A message's field. `type` is a scalar such as "int32" or "bytes", or a message of the same schema."""

    name: str
    number: int
    type: str
    repeated: bool = False


class Schema:
    """Some message types, with only the members that we read.

    They have a package of their own and stay out of the default descriptor pool, so they cannot clash with
    TensorFlow's or ML-Agents' messages.
    """

    def __init__(self, name: str, messages: Mapping[str, Sequence[Member]]) -> None:
        self._package = f"episodestore.{name}"
        self._messages = messages

    def parse(self, type_name: str, data: bytes) -> Message:
        """Return the message that `data` holds, or raise FormatError."""
        message_class = self._classes[f"{self._package}.{type_name}"]
        try:
            return message_class.FromString(data)
        except require("google.protobuf.message", "protobuf").DecodeError:
            raise FormatError("a protobuf message is damaged or cut short; get the file again") from None

    def serialize(self, type_name: str, **members: object) -> bytes:
        return bytes(self._classes[f"{self._package}.{type_name}"](**members).SerializeToString())

    @functools.cached_property
    def _classes(self) -> dict[str, Any]:
        descriptors = require("google.protobuf.descriptor_pb2", "protobuf")
        file = descriptors.FileDescriptorProto(name=f"{self._package}.proto", package=self._package, syntax="proto2")
        for type_name, members in self._messages.items():
            message = file.message_type.add(name=type_name)
            for member in members:
                label = "LABEL_REPEATED" if member.repeated else "LABEL_OPTIONAL"
                field = message.field.add(name=member.name, number=member.number, label=label)
                if member.type in self._messages:
                    field.type = field.TYPE_MESSAGE
                    field.type_name = f".{self._package}.{member.type}"
                else:
                    field.type = field.Type.Value(f"TYPE_{member.type.upper()}")
        return dict(require("google.protobuf.message_factory", "protobuf").GetMessages([file]))


def floats(repeated: Sequence[float]) -> Array:
    return np.asarray(repeated, np.float32)


def integers(repeated: Sequence[int]) -> Array:
    return np.asarray(repeated, np.int64)
