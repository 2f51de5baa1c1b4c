"""The commit: the one small file that says what a store holds."""

import contextlib
import dataclasses
import json
import os
import zlib

from episodestore.aliases import Json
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
COMMIT = f"{CONTROL}/commit.json"
COPY = f"{CONTROL}/commit.copy"
LOCK = f"{CONTROL}/lock"
SPOOLS = f"{CONTROL}/spool"
DAMAGED = f"{CONTROL}/damaged"
RECOVERED = f"{CONTROL}/recovered"

#: The folders that hold arrays.
GROUPS = ("steps", "values", "lengths", "episodes")
TABLE = "episodes/table"
LEDGER = "episodes/ledger"
TASKS = "episodes/tasks"
KEYS = "episodes/keys"
ATTRS = "episodes/attrs"
#: The store's own attrs, in its last row.
ABOUT = "episodes/about"
TEXTS = (TASKS, KEYS, ATTRS, ABOUT)

_HEAD = '{{"crc32": "{:08x}", '
_MOST_BYTES = 64 << 20
_COUNTERS = ("sequence", "first_id", "next_id", "shard_steps")
#: What parsing a damaged or forged file can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError, SyntaxError)
_TEXT = Field((), "str")
_STEP_LENGTH = Field((), "int32")
_EPISODE_LENGTH = Field((), "int32", per_episode=True)
_OBSERVATION_LENGTH = Field((), "int32", observation=True)


def array_of(name: str, field: Field) -> str:
    """Return the name of the array that holds a field's values."""
    return f"values/{name}" if field.per_episode else f"steps/{name}"


def lengths_of(name: str) -> str:
    """Return the name of the array that says how many rows of each block of a ragged field are real."""
    return f"lengths/{name}"


def payload_arrays(signature: Signature) -> dict[str, Field]:
    """Return the arrays that hold the fields, in the order of the ledger's checksums."""
    arrays = {}
    for name, field in signature.items():
        arrays[array_of(name, field)] = field
        if field.ragged:
            arrays[lengths_of(name)] = _lengths_field(field)
    return arrays


def _lengths_field(ragged: Field) -> Field:
    if ragged.per_episode:
        return _EPISODE_LENGTH
    return _OBSERVATION_LENGTH if ragged.observation else _STEP_LENGTH


def all_arrays(signature: Signature) -> dict[str, Field]:
    """Return every array of a store. Until it has a signature, it has only its own attrs."""
    if not signature:
        return {ABOUT: _TEXT}
    payload = payload_arrays(signature)
    width = len(table.COLUMNS)
    tables = {TABLE: Field((width,), "int64"), LEDGER: Field((width + len(payload),), "int64")}
    return payload | tables | dict.fromkeys(TEXTS, _TEXT)


@dataclasses.dataclass(frozen=True)
class Commit:
    """One state of a store. Its size follows the fields, never the episodes."""

    signature: Signature
    arrays: dict[str, Layout]
    #: The number of commits so far.
    sequence: int = 0
    #: Ids below `first_id` are evicted; `next_id` is the first that was never given out.
    first_id: int = 0
    next_id: int = 0
    #: The most rows that a new array's shards may hold.
    shard_steps: int = MAX_SHARD_ROWS

    def to_bytes(self) -> bytes:
        fields = signature_to_json(self.signature)
        content = {
            "format": FORMAT,
            "requires": ["kind"] if any("kind" in options for options in fields.values()) else [],
            "signature": fields,
            "arrays": {name: layout.to_json() for name, layout in self.arrays.items()},
            **{name: getattr(self, name) for name in _COUNTERS},
        }
        rest = json.dumps(content).removeprefix("{").encode() + b"\n"
        return _HEAD.format(zlib.crc32(rest)).encode() + rest

    @classmethod
    def from_bytes(cls, data: bytes, place: str) -> "Commit":
        """Check everything, and raise FormatError for a newer format or CorruptStoreError for damage."""
        try:
            if not data:
                raise ValueError("it is missing or empty")
            content = json.loads(data)
            needs = _unknown_needs(content)
            if needs is None:
                return _parse(data, content)
        except _MALFORMED as error:
            raise CorruptStoreError(f"{place}: the commit is damaged ({error}); run `episodestore repair`") from None
        raise FormatError(
            f"{place} needs {needs}, newer than this episodestore, which reads format {FORMAT}; upgrade it"
        )


def _unknown_needs(content: Json) -> str | None:
    unknown = sorted(set(content.get("requires", ())) - FEATURES)
    if content["format"] > FORMAT:
        return f"format {content['format']}"
    return f"the features {unknown}" if unknown else None


def _parse(data: bytes, content: Json) -> Commit:
    if not _is_sealed(data):
        raise ValueError("its CRC does not match")
    signature = signature_from_json(content["signature"])
    arrays = {
        name: Layout.from_json(field, content["arrays"][name], name in TEXTS)
        for name, field in all_arrays(signature).items()
    }
    counters = {name: content[name] for name in _COUNTERS}
    if not all(type(number) is int and 0 <= number < 1 << 53 for number in counters.values()):
        raise ValueError("a counter is out of range")
    if content["first_id"] > content["next_id"]:
        raise ValueError("it evicts ids that were never given out")
    paths = {layout.path for layout in arrays.values()}
    if len(paths) < len(arrays) or any(path.split("/")[0] not in GROUPS for path in paths):
        raise ValueError("its paths are not allowed")
    if signature and not _lengths_agree(signature, arrays):
        raise ValueError("its arrays differ in length")
    return Commit(signature=signature, arrays=arrays, **counters)


def _lengths_agree(signature: Signature, arrays: dict[str, Layout]) -> bool:
    """A writer that believed a count too low would write over committed rows."""
    stops: dict[bool, int] = {}
    for name, field in payload_arrays(signature).items():
        if stops.setdefault(field.per_episode, arrays[name].stop) != arrays[name].stop:
            return False
    return (arrays[TABLE].start, arrays[TABLE].stop) == (arrays[LEDGER].start, arrays[LEDGER].stop)


def _is_sealed(data: bytes) -> bool:
    head_size = len(_HEAD.format(0))
    return data[:head_size] == _HEAD.format(zlib.crc32(data[head_size:])).encode()


def read_commit(folder: Folder) -> Commit:
    """Return the current commit. Takes no lock: the file is replaced atomically."""
    with files.explained(f"read {folder.path}", "check the path and the permissions"):
        data = _read(folder, COMMIT)
        if data:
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


def _read_spare(folder: Folder) -> bytes:
    return _read(folder, COPY).rstrip(b" ")


def read_or_spare(folder: Folder) -> tuple[Commit, bool]:
    """Return the commit, or else its spare copy, which can be older after a crash, and whether it is the spare."""
    try:
        return read_commit(folder), False
    except (CorruptStoreError, FormatError) as error:
        # A newer format is no damage, and an older spare must never take its place.
        is_newer = isinstance(error, FormatError) and _is_sealed(_read(folder, COMMIT))
        if not is_newer:
            with contextlib.suppress(CorruptStoreError, FormatError):
                return Commit.from_bytes(_read_spare(folder), folder.path), True
        raise


def write_commit(folder: Folder, commit: Commit) -> None:
    """Make `commit` the store's state, durably. All that it points at must be durable already."""
    data = commit.to_bytes()
    if len(data) > _MOST_BYTES:
        raise SignatureError(f"a signature may take {_MOST_BYTES:,} bytes, got {len(data):,}; give fewer `names`")
    files.put(folder.locate(COMMIT), data)
    files.sync(folder.locate(CONTROL))


def write_spare(folder: Folder, commit: Commit) -> None:
    """Overwrite the spare copy in place, which costs no fsync. The commit must be durable."""
    old = _read(folder, COPY)
    new = commit.to_bytes().ljust(len(old))
    if new == old:
        return
    if not files.is_private(folder.locate(COPY)):
        files.unlink(folder.locate(COPY))
    files.write(folder.locate(COPY), [(0, new)])


def is_settled(folder: Folder) -> bool:
    """Say whether the commit is known to be durable: its writer may have died before syncing it."""
    return _read_spare(folder) == _read(folder, COMMIT)
