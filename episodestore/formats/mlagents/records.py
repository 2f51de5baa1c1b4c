"""The layout of a .demo file: a header, the agent's action spec, then one protobuf record for each decision."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from episodestore.errors import FormatError
from episodestore.formats.containers.protobuf import Member, Message, Schema

#: The header is padded to this size, so that Unity can write it again on closing.
HEADER_BYTES = 33
_MOST_SIZE_BYTES = 10

# From ML-Agents' .proto files, where each type's name ends in "Proto". Members named "old" are deprecated there.
_SCHEMA = Schema(
    "demo",
    {
        "DemonstrationMeta": [
            Member("version", 1, "int32"),
            Member("name", 2, "bytes"),
            Member("number_steps", 3, "uint32"),
        ],
        "BrainParameters": [
            Member("old_sizes", 3, "int32", repeated=True),
            Member("old_names", 5, "bytes", repeated=True),
            Member("old_is_continuous", 6, "bool"),
            Member("name", 7, "bytes"),
            Member("action_spec", 9, "ActionSpec"),
        ],
        "ActionSpec": [
            Member("continuous_size", 1, "int32"),
            Member("branches", 3, "int32", repeated=True),
            Member("names", 4, "bytes", repeated=True),
        ],
        "AgentInfoActionPair": [Member("info", 1, "AgentInfo"), Member("action", 2, "AgentAction")],
        "AgentInfo": [
            Member("reward", 7, "float"),
            Member("done", 8, "bool"),
            Member("max_step_reached", 9, "bool"),
            Member("forbidden_actions", 11, "bool", repeated=True),
            Member("observations", 13, "Observation", repeated=True),
            Member("group_reward", 15, "float"),
        ],
        "AgentAction": [
            Member("old_values", 1, "float", repeated=True),
            Member("continuous", 6, "float", repeated=True),
            Member("discrete", 7, "int32", repeated=True),
        ],
        "Observation": [
            Member("shape", 1, "int32", repeated=True),
            Member("compression", 2, "int32"),
            Member("pngs", 3, "bytes"),
            Member("floats", 4, "FloatData"),
            Member("channel_mapping", 5, "int32", repeated=True),
            Member("name", 8, "bytes"),
        ],
        "FloatData": [Member("data", 1, "float", repeated=True)],
    },
)


class Contents(NamedTuple):
    """What one pass over a demo finds. `episodes` has the offset of each record, by episode."""

    name: str
    brain: Message
    episodes: list[list[int]]
    was_closed: bool
    #: Why a closed demo stops short. The episodes before the damage are whole.
    damage: FormatError | None


def contents(path: Path) -> Contents:
    with path.open("rb") as file:
        header = _next_message(file, "DemonstrationMeta", may_be_empty=True)
        if not 0 <= header.version <= 1:
            raise FormatError(f"the demo has version {header.version}; 0 and 1 can be read")
        file.seek(HEADER_BYTES)
        brain = _next_message(file, "BrainParameters")
        episodes, damage = _scan(file, header.number_steps)
    was_closed = header.number_steps > 0
    return Contents(name=text(header.name), brain=brain, episodes=episodes, was_closed=was_closed, damage=damage)


def _scan(file: IO[bytes], count: int) -> tuple[list[list[int]], FormatError | None]:
    """Return the records' offsets by episode. Unity writes their `count` on closing, and then stray bytes."""
    episodes: list[list[int]] = [[]]
    index = 0
    while index < count or not count:
        offset = file.tell()
        try:
            record = _next_message(file, "AgentInfoActionPair")
        except FormatError as error:
            if not count:
                break
            return episodes[:-1], FormatError(f"record {index:,} of {count:,}: {error}")
        episodes[-1].append(offset)
        if record.info.done:
            episodes.append([])
        index += 1
    return [offsets for offsets in episodes if offsets], None


def records_at(path: Path, offsets: Iterable[int]) -> Iterator[Message]:
    """Yield records, each with an `info` and an `action`."""
    with path.open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            yield _next_message(file, "AgentInfoActionPair")


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def _next_message(file: IO[bytes], type_name: str, *, may_be_empty: bool = False) -> Message:
    start = file.tell()
    size = _next_size(file)
    is_missing = size == 0 and not may_be_empty
    # The library's own reader of such sizes would ask for that much memory before it finds the file too short.
    if size is None or is_missing or file.tell() + size > os.fstat(file.fileno()).st_size:
        raise FormatError(f"the file is cut short or damaged at byte {start:,}; get it again")
    return _SCHEMA.parse(type_name, file.read(size))


def _next_size(file: IO[bytes]) -> int | None:
    """Read the size that comes before a message: seven bits to a byte, up to a byte below 128."""
    size = 0
    for place in range(_MOST_SIZE_BYTES):
        byte = file.read(1)
        if not byte:
            break
        size += (byte[0] % 128) << (7 * place)
        if byte[0] < 128:
            return size
    return None
