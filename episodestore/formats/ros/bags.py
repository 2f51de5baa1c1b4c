"""Reading a bag's messages in the order of their receipt.

ROS's own bags go through the rosbags library, and other MCAP files through the mcap library.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import FormatError, MissingExtraError
from episodestore.extras import require
from episodestore.formats.ros.messages import Decoder, Message, decoder, from_rosbags, ros_type
from episodestore.formats.source import head

MCAP_MAGIC = b"\x89MCAP0\r\n"


class Entry(NamedTuple):
    """One message, not yet decoded. `time` is its receipt, in nanoseconds."""

    topic: str
    type: str
    time: int
    data: bytes
    decoder: Decoder
    #: Whether its publisher hands its last message to each new subscriber, as ROS does for what seldom changes.
    is_latched: bool = False

    def message(self) -> Message:
        try:
            return self.decoder(self.data)
        except (FormatError, MissingExtraError, MemoryError):
            raise
        except Exception as error:  # Each encoding's library has its own.
            raise FormatError(f"it cannot be decoded as {self.type}: {error}") from error


def entries(path: Path, topics: Collection[str] | None = None) -> Iterator[Entry]:
    """Yield the messages of these topics, or of all. Raise FormatError if the bag itself is damaged."""
    try:
        read = _mcap_entries if _is_foreign_mcap(path) else _rosbag_entries
        yield from read(path, topics)
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:  # The libraries let through the errors of their decompressors and of SQLite.
        remedy = "get the file again"
        if not _is_whole_mcap(path):
            remedy = "if the recording was cut short, repair it with rosbag reindex or mcap recover"
        raise FormatError(f"the bag cannot be read ({str(error) or repr(error)}); {remedy}") from error


def _is_whole_mcap(path: Path) -> bool:
    if head(path, len(MCAP_MAGIC)) != MCAP_MAGIC:
        return False
    with path.open("rb") as file:
        file.seek(-len(MCAP_MAGIC), os.SEEK_END)
        return file.read() == MCAP_MAGIC


def _is_foreign_mcap(path: Path) -> bool:
    """Say whether this is an MCAP file that is not purely ROS 2's."""
    if head(path, len(MCAP_MAGIC)) != MCAP_MAGIC:
        return False
    with path.open("rb") as file:
        reader = require("mcap.reader", "ros").make_reader(file)
        if reader.get_header().profile != "ros2" or path.suffix != ".mcap":
            return True
        summary = reader.get_summary()
    channels = summary.channels.values() if summary else ()
    return any(channel.message_encoding != "cdr" for channel in channels)


def _rosbag_entries(path: Path, topics: Collection[str] | None) -> Iterator[Entry]:
    highlevel = require("rosbags.highlevel", "ros")
    with highlevel.AnyReader([path], default_typestore=_standard_types()) as bag:
        connections = [link for link in bag.connections if topics is None or link.topic in topics]
        decoders = {link.msgtype: _rosbag_decoder(bag, link.msgtype) for link in connections}
        if not connections:  # To rosbags, none means all.
            return
        latched = {link.topic for link in connections if _is_latched(link)}
        for link, time, data in bag.messages(connections):
            decode = decoders[link.msgtype]
            is_latched = link.topic in latched
            yield Entry(link.topic, link.msgtype, time=time, data=data, decoder=decode, is_latched=is_latched)


def _is_latched(link: Any) -> bool:
    """ROS 1 has a flag for it, and ROS 2 a durability."""
    offers = getattr(link.ext, "offered_qos_profiles", ())
    return bool(getattr(link.ext, "latching", False)) or any(qos.durability.name == "TRANSIENT_LOCAL" for qos in offers)


@functools.cache
def _standard_types() -> Any:
    """Return the standard message types, for ROS 2 bags from before they held their definitions."""
    typesys = require("rosbags.typesys", "ros")
    return typesys.get_typestore(typesys.Stores.LATEST)


def _rosbag_decoder(bag: Any, type_name: str) -> Decoder:
    types = bag.typestore  # The bag forgets them on closing, and an entry may be decoded later.
    deserialize = types.deserialize_cdr if bag.is2 else types.deserialize_ros1

    def decode(data: bytes) -> Message:
        if type_name not in types.fielddefs:
            raise FormatError(f"the bag does not define its type, {type_name}")
        return from_rosbags(deserialize(data, type_name))

    return decode


def _mcap_entries(path: Path, topics: Collection[str] | None) -> Iterator[Entry]:
    decoders: dict[int, Decoder] = {}
    with path.open("rb") as file:
        reader = require("mcap.reader", "ros").make_reader(file, validate_crcs=True)
        for schema, channel, record in reader.iter_messages(topics):
            type_name = ros_type(schema.name) if schema else ""
            if channel.id not in decoders:
                form = schema.encoding if schema else ""
                definition = schema.data if schema else b""
                make = functools.partial(decoder, channel.message_encoding, type_name, form, definition)
                decoders[channel.id] = _on_use(make)
            decode = decoders[channel.id]
            yield Entry(topic=channel.topic, type=type_name, time=record.log_time, data=record.data, decoder=decode)


def _on_use(make: Callable[[], Decoder]) -> Decoder:
    """Put off making a decoder, so that a bad schema is the fault of its own topic and not of the bag."""
    made = functools.cache(make)
    return lambda data: made()(data)
