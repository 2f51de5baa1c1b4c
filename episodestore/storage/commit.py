"""The commit: one state of a store, and its bytes. `commit_file` reads and writes those."""

import dataclasses
import functools
import json
import zlib
from typing import NamedTuple

from episodestore.aliases import Json
from episodestore.arrays.layout import MAX_SHARD_ROWS, Layout
from episodestore.errors import CorruptStoreError, FormatError
from episodestore.fields.field import Field, field_to_json, may_be_missing
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.storage.extent import Axis, axis_of
from episodestore.storage.names import (
    ABOUT,
    GROUPS,
    HISTORY,
    KEPT,
    LEDGER,
    SCHEMAS,
    TABLE,
    TAGGED,
    TEXT,
    TEXTS,
    VERSIONS,
    all_arrays,
    payload_arrays,
)

FORMAT = 2
#: What a commit may list under "requires". A feature that adds arrays or changes their meaning gets a name here, so
#: that a build which lacks it refuses the store, and stores that do not use it stay readable by all.
_OWN_ROWS = "own-rows"
FEATURES = frozenset([_OWN_ROWS])

_HEAD = '{{"crc32": "{:08x}", '
_COUNTERS = ("sequence", "first_id", "next_id", "shard_steps")
#: What parsing a damaged or forged file can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError, SyntaxError)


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
            "requires": [_OWN_ROWS] if any(may_be_missing(one.field) for one in self.arrays.values()) else [],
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
                    check_whole(commit)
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
    if not is_sealed(data):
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


def check_whole(commit: Commit) -> None:
    """Raise ValueError unless the arrays, the history and the tags go together."""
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
    stops: dict[Axis, int] = {}
    for name, field in payload_arrays(signature).items():
        if stops.setdefault(axis_of(name, field), arrays[name].stop) != arrays[name].stop:
            return False
    return (arrays[TABLE].start, arrays[TABLE].stop) == (arrays[LEDGER].start, arrays[LEDGER].stop)


def is_sealed(data: bytes) -> bool:
    """Say whether a commit's bytes match their CRC."""
    head_size = len(_HEAD.format(0))
    return data[:head_size] == _HEAD.format(zlib.crc32(data[head_size:])).encode()
