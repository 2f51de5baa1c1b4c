"""The commit: the one small file that says what a store holds."""

import contextlib
import dataclasses
import json
import os
import zlib
from typing import Any

from episodestore.arrays.layout import MAX_SHARD_ROWS, Layout
from episodestore.errors import CorruptStoreError, FormatError, SignatureError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import table

FORMAT = 1
#: What a commit may list under "requires", for a reader must understand it.
FEATURES = frozenset({"kind"})

#: To Zarr this folder is an empty array: it warns of strange files in a group, but not in an array.
CONTROL = "_store"
COMMIT, COPY, LOCK = f"{CONTROL}/commit.json", f"{CONTROL}/commit.copy", f"{CONTROL}/lock"
SPOOLS, DAMAGED, RECOVERED = f"{CONTROL}/spool", f"{CONTROL}/damaged", f"{CONTROL}/recovered"
TABLE, LEDGER = "episodes/table", "episodes/ledger"
TASKS, KEYS, ATTRS, ABOUT = TEXTS = ("episodes/tasks", "episodes/keys", "episodes/attrs", "episodes/about")
GROUPS = ("steps", "values", "lengths", "episodes")

_HEAD = '{{"crc32": "{:08x}", '
_MOST_BYTES = 64 << 20
_TEXT, _LENGTH = Field((), "str"), Field((), "int32")
_EPISODE_LENGTH = Field((), "int32", per_episode=True)
_OBSERVATION_LENGTH = Field((), "int32", observation=True)


def array_of(name: str, field: Field) -> str:
    """Return the name of the array that holds a field's values."""
    return f"{'values' if field.per_episode else 'steps'}/{name}"


def lengths_of(name: str) -> str:
    """Return the name of the array that says how many rows of each block of a ragged field are real."""
    return f"lengths/{name}"


def payload_arrays(signature: Signature) -> dict[str, Field]:
    """Return the arrays that hold the fields, in the order of the ledger's checksums."""
    arrays = {}
    for name, field in signature.items():
        arrays[array_of(name, field)] = field
        if field.ragged:
            other = _OBSERVATION_LENGTH if field.observation else _LENGTH
            arrays[lengths_of(name)] = _EPISODE_LENGTH if field.per_episode else other
    return arrays


def all_arrays(signature: Signature) -> dict[str, Field]:
    """Return every array of a store. Until it has a signature, it has only its own attrs."""
    payload, width = payload_arrays(signature), len(table.COLUMNS)
    tables = {TABLE: Field((width,), "int64"), LEDGER: Field((width + len(payload),), "int64")}
    return payload | tables | dict.fromkeys(TEXTS, _TEXT) if signature else {ABOUT: _TEXT}


@dataclasses.dataclass(frozen=True)
class Commit:
    signature: Signature
    arrays: dict[str, Layout]
    sequence: int = 0
    #: Ids below `first_id` are evicted; `next_id` is the first that was never given out.
    first_id: int = 0
    next_id: int = 0
    #: The most rows that a new array's shards may hold.
    shard_steps: int = MAX_SHARD_ROWS

    def to_bytes(self) -> bytes:
        content: dict[str, Any] = {"format": FORMAT, "requires": []} | vars(self)
        content["signature"] = signature_to_json(self.signature)
        content["requires"] = ["kind"] if any("kind" in field for field in content["signature"].values()) else []
        content["arrays"] = {name: layout.to_json() for name, layout in self.arrays.items()}
        rest = json.dumps(content)[1:].encode() + b"\n"
        return _HEAD.format(zlib.crc32(rest)).encode() + rest

    @classmethod
    def from_bytes(cls, data: bytes, place: str) -> "Commit":
        """Check everything, and raise FormatError for a newer format or CorruptStoreError for damage."""
        try:
            if not data:
                raise ValueError("it is missing or empty")
            content = json.loads(data)
            unknown = sorted(set(content.get("requires", ())) - FEATURES)
            if content["format"] <= FORMAT and not unknown:
                return cls._parse(data, content)
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
            OverflowError,
            SyntaxError,
        ) as error:
            raise CorruptStoreError(f"{place}: the commit is damaged ({error}); run `episodestore repair`") from None
        needs = f"the features {unknown}" if content["format"] <= FORMAT else f"format {content['format']}"
        raise FormatError(
            f"{place} needs {needs}, newer than this episodestore, which reads format {FORMAT}; upgrade it"
        )

    @classmethod
    def _parse(cls, data: bytes, content: dict[str, Any]) -> "Commit":
        if not _is_sealed(data):
            raise ValueError("its CRC does not match")
        signature = signature_from_json(content["signature"])
        arrays = {
            name: Layout.from_json(field, content["arrays"][name], name in TEXTS)
            for name, field in all_arrays(signature).items()
        }
        numbers = [content[name] for name in ("sequence", "first_id", "next_id", "shard_steps")]
        if not all(type(number) is int and 0 <= number < 1 << 53 for number in numbers):
            raise ValueError("a counter is out of range")
        if content["first_id"] > content["next_id"]:
            raise ValueError("it evicts ids that were never given out")
        paths = {layout.path for layout in arrays.values()}
        if len(paths) < len(arrays) or any(path.split("/")[0] not in GROUPS for path in paths):
            raise ValueError("its paths are not allowed")
        # A writer that believed a count too low would write over committed rows.
        stops = {(field.per_episode, arrays[name].stop) for name, field in payload_arrays(signature).items()}
        spans = {(arrays[name].start, arrays[name].stop) for name in (TABLE, LEDGER) if signature}
        if len(stops) > len(dict(stops)) or len(spans) > 1:
            raise ValueError("its arrays differ in length")
        return cls(signature, arrays, *numbers)


def _is_sealed(data: bytes) -> bool:
    head = len(_HEAD.format(0))
    return data[:head] == _HEAD.format(zlib.crc32(data[head:])).encode()


def read_commit(folder: Folder) -> Commit:
    """Return the current commit. Takes no lock: the file is replaced atomically."""
    with files.explained(f"read {folder.path}", "check the path and the permissions"):
        if data := _read(folder, COMMIT):
            return Commit.from_bytes(data, folder.path)
        # With a spare, the commit is lost, unless the store was created since the line above.
        if _read(folder, COPY):
            return Commit.from_bytes(_read(folder, COMMIT), folder.path)
    if not os.path.exists(folder.path):
        raise FormatError(f"there is no store at {folder.path}; check the path, or create one with es.Writer")
    raise FormatError(
        f"{folder.path} is not an episode store (it has no {COMMIT}); "
        "if it is a dataset of another kind, convert it with `episodestore import`"
    )


def _read(folder: Folder, name: str) -> bytes:
    try:
        return folder.read(name, _MOST_BYTES)
    except FileNotFoundError:
        return b""


def read_or_spare(folder: Folder) -> tuple[Commit, bool]:
    """Return the commit, or else its spare copy, which can be older after a crash, and whether it is the spare."""
    try:
        return read_commit(folder), False
    except (CorruptStoreError, FormatError) as error:
        # A newer format is no damage, and an older spare must never take its place.
        if not (isinstance(error, FormatError) and _is_sealed(_read(folder, COMMIT))):
            with contextlib.suppress(CorruptStoreError, FormatError):
                return Commit.from_bytes(_read(folder, COPY).rstrip(b" "), folder.path), True
        raise


def write_commit(folder: Folder, commit: Commit) -> None:
    """Make `commit` the store's state, durably. All that it points at must be durable already."""
    if len(data := commit.to_bytes()) > _MOST_BYTES:
        raise SignatureError(f"a signature may take {_MOST_BYTES:,} bytes, got {len(data):,}; give fewer `names`")
    files.put(folder.locate(COMMIT), data)
    files.sync(folder.locate(CONTROL))


def write_spare(folder: Folder, commit: Commit) -> None:
    """Overwrite the spare copy in place, which costs no fsync. The commit must be durable."""
    old = _read(folder, COPY)
    if (new := commit.to_bytes().ljust(len(old))) != old:
        if not files.is_private(folder.locate(COPY)):
            files.unlink(folder.locate(COPY))
        files.write(folder.locate(COPY), [(0, new)])


def is_settled(folder: Folder) -> bool:
    """Say whether the commit is known to be durable: its writer may have died before syncing it."""
    return _read(folder, COPY).rstrip(b" ") == _read(folder, COMMIT)
