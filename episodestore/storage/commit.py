"""The commit: the one small file that says what a store holds."""

import contextlib
import dataclasses
import functools
import json
import os
import weakref
import zlib
from typing import NamedTuple

from episodestore.aliases import Json
from episodestore.arrays.layout import MAX_SHARD_ROWS, Layout
from episodestore.errors import CorruptStoreError, FormatError, SignatureError
from episodestore.fields.field import Field, field_to_json
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import table

FORMAT = 2
#: What a commit may list under "requires". A feature that adds arrays or changes their meaning gets a name here, so
#: that a build which lacks it refuses the store, and stores that do not use it stay readable by all.
FEATURES: frozenset[str] = frozenset()

#: To Zarr this folder is an empty array: it warns of strange files in a group, but not in an array.
CONTROL = "_store"
COMMIT = f"{CONTROL}/commit.json"
COPY = f"{CONTROL}/commit.copy"
LOCK = f"{CONTROL}/lock"
SPOOLS = f"{CONTROL}/spool"
JOURNALS = f"{CONTROL}/journal"
DAMAGED = f"{CONTROL}/damaged"
RECOVERED = f"{CONTROL}/recovered"

#: The folders that hold arrays.
GROUPS = ("steps", "values", "lengths", "episodes", "history")
TABLE = "episodes/table"
LEDGER = "episodes/ledger"
TASKS = "episodes/tasks"
KEYS = "episodes/keys"
ATTRS = "episodes/attrs"
#: The store's own attrs, in its last row.
ABOUT = "episodes/about"
#: An entry for each recent version, the current one last.
VERSIONS = "history/versions"
#: Each set of fields and arrays that a version has had, the current one last.
SCHEMAS = "history/schemas"
#: The entry of each tagged version, which outlives its row in VERSIONS.
TAGGED = "history/tagged"
HISTORY = (VERSIONS, SCHEMAS, TAGGED)
#: How the names of the arrays begin that only earlier versions have.
KEPT = "history/kept/"
TEXTS = (TASKS, KEYS, ATTRS, ABOUT, *HISTORY)

_HEAD = '{{"crc32": "{:08x}", '
_MOST_BYTES = 64 << 20
_COUNTERS = ("sequence", "first_id", "next_id", "shard_steps")
#: What parsing a damaged or forged file can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError, SyntaxError)
TEXT = Field((), "str")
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
    """Return every array of one version. Until it has a signature, it has only its own attrs."""
    if not signature:
        return {ABOUT: TEXT}
    payload = payload_arrays(signature)
    width = len(table.COLUMNS)
    tables = {TABLE: _record_field(width), LEDGER: _record_field(width + len(payload))}
    return payload | tables | dict.fromkeys((TASKS, KEYS, ATTRS, ABOUT), TEXT)


@functools.cache  # Every commit asks several times.
def _record_field(width: int) -> Field:
    return Field((width,), "int64")


def is_history(name: str) -> bool:
    """Say whether an array is no part of the current version."""
    return name.startswith("history/")


class Tag(NamedTuple):
    """A version's name, and the row of its entry in TAGGED. An untagged one stays, nameless, until it is freed."""

    name: str | None
    version: int
    row: int


@dataclasses.dataclass(frozen=True)
class Commit:
    """One state of a store. Its size follows the fields and the tags, never the episodes or the versions."""

    signature: Signature
    #: By name: the arrays of the current version, and those under "history/".
    arrays: dict[str, Layout]
    #: The number of commits so far.
    sequence: int = 0
    #: Ids below `first_id` are evicted; `next_id` is the first that was never given out.
    first_id: int = 0
    next_id: int = 0
    #: The most rows that a new array's shards may hold.
    shard_steps: int = MAX_SHARD_ROWS
    #: 1 until the first write to a store of that format, which has none of what follows.
    format: int = FORMAT
    #: Counts the commits that changed what the store holds. Tagging and compacting do not.
    version: int = 0
    #: The names under which steps have ever been labelled. No episode need have them still.
    labels: tuple[str, ...] = ()
    tags: tuple[Tag, ...] = ()
    #: Random, and the same in all copies of a store.
    store_id: int = 0

    @property
    def identity(self) -> int:
        """The `store_id`. Format 1 has none, and gets this one when it migrates, so that its copies still know it."""
        return self.store_id or self.arrays[ABOUT].uid

    def parts(self) -> list[Layout]:
        """Return a layout for each run of shards that the store needs."""
        return [part for layout in self.arrays.values() for part in layout.parts()]

    def names_by_uid(self) -> dict[int, str]:
        return {layout.uid: name for name, layout in self.arrays.items()}

    def to_bytes(self) -> bytes:
        return self._bytes

    @functools.cached_property
    def _bytes(self) -> bytes:
        content: dict[str, object] = {
            "format": self.format,
            "requires": [],
            "signature": signature_to_json(self.signature),
            "arrays": {name: layout.to_json() for name, layout in self.arrays.items()},
            **{name: getattr(self, name) for name in _COUNTERS},
        }
        if self.format > 1:
            content["version"] = self.version
            content["store_id"] = self.store_id
            content["labels"] = self.labels
            content["tags"] = self.tags
            content["kept"] = {
                name: field_to_json(layout.field) for name, layout in self.arrays.items() if name.startswith(KEPT)
            }
        rest = json.dumps(content).removeprefix("{").encode() + b"\n"
        return _HEAD.format(zlib.crc32(rest)).encode() + rest

    @classmethod
    def from_bytes(cls, data: bytes, place: str, *, as_stored: bool = True) -> "Commit":
        """Check everything, and raise FormatError for a newer format or CorruptStoreError for damage.

        Without `as_stored` it may be an earlier version's, which has no history and whose arrays run on unevenly.
        """
        try:
            if not data:
                raise ValueError("it is missing or empty")
            content = json.loads(data)
            needs = _unknown_needs(content)
            if needs is None:
                commit = _parse(data, content)
                if as_stored:
                    _check_whole(commit)
                return commit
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
    fields = all_arrays(signature)
    fields |= {name: TEXT for name in HISTORY if name in content["arrays"]}
    arrays = {name: Layout.from_json(field, content["arrays"][name], name in TEXTS) for name, field in fields.items()}
    for name, options in content.get("kept", {}).items():
        if name.startswith(KEPT):
            arrays[name] = _kept_layout(json.dumps([options, content["arrays"][name]]))
    counters = {name: content[name] for name in ("format", *_COUNTERS)}
    counters["version"] = content.get("version", content["sequence"])
    counters["store_id"] = content.get("store_id", 0)
    if not all(type(number) is int and 0 <= number < 1 << 53 for number in counters.values()):
        raise ValueError("a counter is out of range")
    if content["first_id"] > content["next_id"]:
        raise ValueError("it evicts ids that were never given out")
    paths = {layout.path for layout in arrays.values()}
    if len(paths) < len(arrays) or any(path.split("/")[0] not in GROUPS for path in paths):
        raise ValueError("its paths are not allowed")
    tags = tuple(Tag(*tag) for tag in content.get("tags", ()))
    labels = tuple(map(str, content.get("labels", ())))
    return Commit(signature=signature, arrays=arrays, labels=labels, tags=tags, **counters)


@functools.lru_cache(maxsize=4096)
def _kept_layout(text: str) -> Layout:
    """Each `update_field` leaves such an array, which seldom changes. Parsing all anew would slow every commit."""
    options, entry = json.loads(text)
    return Layout.from_json(Field(**options), entry, checked=False)


def _check_whole(commit: Commit) -> None:
    arrays = commit.arrays
    if commit.signature and not _lengths_agree(commit.signature, arrays):
        raise ValueError("its arrays differ in length")
    encoded = [layout for layout in arrays.values() if layout.row_bytes and not layout.raw]
    if any(layout.stop % layout.shard_rows and not layout.end for layout in encoded):
        raise ValueError("it does not say where an array ends")  # A writer would append over the shard's index.
    if commit.format == 1:
        return
    if not 0 < arrays[VERSIONS].stop - arrays[VERSIONS].start <= commit.version or not arrays[SCHEMAS].stop:
        raise ValueError("it has no entry for its own version")
    if not all(0 <= tag.row < arrays[TAGGED].stop and 0 < tag.version <= commit.version for tag in commit.tags):
        raise ValueError("a tag points outside the history")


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


#: By a writer's own Folder. Parsing back what it wrote a moment ago would take a sixth of its next commit's time.
_expected: weakref.WeakKeyDictionary[Folder, Commit] = weakref.WeakKeyDictionary()


def expect_commit(folder: Folder, commit: Commit) -> None:
    """Have `read_commit` return this very commit if it finds its bytes. Parsing those must give just the same."""
    _expected[folder] = commit


def read_commit(folder: Folder) -> Commit:
    """Return the current commit. Takes no lock: the file is replaced atomically."""
    with files.explained(f"read {folder.path}", "check the path and the permissions"):
        data = _read(folder, COMMIT)
        expected = _expected.get(folder)
        if expected and expected.to_bytes() == data:
            return expected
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
    try:
        _check_whole(commit)
    except ValueError as error:
        problem = f"this change would leave a commit that cannot be read ({error}), so it was not made"
        raise CorruptStoreError(f"{folder.path}: {problem}; run `episodestore verify`") from None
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
