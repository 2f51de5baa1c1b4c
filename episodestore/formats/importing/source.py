"""The interface that every importable format implements."""

import abc
import contextlib
import dataclasses
import fnmatch
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from episodestore.fields.field import Field
from episodestore.formats.importing.coding import suits

Ending = Literal["terminated", "truncated"] | None


@dataclasses.dataclass(frozen=True)
class Options:
    """What the user asked for. Patterns are globs over the names that the format gives, before `rename`.

    The driver applies `fields`, `exclude`, `rename`, `codecs`, `task` and `ending` to every episode; a
    format looks at them only to save work. `split_on` and `settings` are the format's to apply.
    """

    fields: Sequence[str] = ()
    exclude: Sequence[str] = ()
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    codecs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    task: str | None = None
    ending: str | None = None
    fps: float | None = None
    split_on: Sequence[str] = ()
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    mix_fps: bool = False
    relabel_fps: bool = False
    asked: set[str] = dataclasses.field(default_factory=set, compare=False)  # Every name put to `wants`.
    # The lengths that `units` finds for a simulator's state vector, in all datasets. With several, it is ragged.
    sizes: dict[str, set[int]] = dataclasses.field(default_factory=dict, compare=False)
    # The import as a shell line, for a refusal to print.
    command: str = dataclasses.field(default="episodestore import SOURCE STORE", compare=False)

    def wants(self, name: str) -> bool:
        self.asked.add(name)
        chosen = not self.fields or any(matches(name, pattern) for pattern in self.fields)
        return chosen and not any(matches(name, pattern) for pattern in self.exclude)

    def codec(self, name: str, field: Field | None = None) -> str | None:
        """Return the last codec, such as "jpeg:90", that is asked for by name, or by a glob and suits `field`."""
        for pattern, codec in reversed([*self.codecs.items()]):
            if pattern == name or (matches(name, pattern) and (field is None or suits(name, field, codec))):
                return codec
        return None


class Unit(NamedTuple):
    """A piece of work that can be read alone: one episode where the format allows, else a file.

    `name` tells it from its neighbours, and holds no folder above the dataset. `digest` comes from content
    (see `fingerprint`) and tells it from a namesake in another dataset; it should not change when other
    episodes are appended. Together they are the episode's key. A digest may go on with `+<part>` for each field
    that is read only if wanted: two keys then agree if one has all of the other's parts. `where` is the
    format's own, and must pickle.
    """

    name: str
    digest: str
    where: Any = None


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A field's steps, too large to hold: `produce()` yields `length` values, and may be called again."""

    length: int
    produce: Callable[[], Iterable[Any]]
    blocks: Callable[[], Iterable[Any]] | None = None

    @classmethod
    def in_blocks(cls, length: int, blocks: Callable[[], Iterable[Any]]) -> "Lazy":
        """Return the steps that `blocks()` yields as arrays or lists, which spares the work on each step."""
        return cls(length, lambda: itertools.chain.from_iterable(blocks()), blocks)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.produce())


@dataclasses.dataclass
class SourceEpisode:
    """One episode under flat a/b names. Each of `steps` is an array, a list or a `Lazy` of T values.

    `final` holds every observation field, or is None; as a callable, it is called once the steps are read.
    Values of a field declared jpeg, png or video may be encoded `bytes`. When the user asks for another
    codec the driver decodes jpeg and png; a format that has video packets must give frames instead.
    """

    steps: dict[str, Any]
    final: dict[str, Any] | Callable[[], dict[str, Any]] | None = None
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    task: str | None = None
    ending: Ending = None
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)


class Source(abc.ABC):
    """One dataset: a file or a folder. The driver searches folders that no format claims.

    Making one is cheap, and each worker makes its own, so `read` must work without a call to `units`.
    `fields` and `attrs` (the store's: fps, robot) are looked at after each episode is read. A field that
    is not in `fields` is inferred from its first value, and is an observation if so named or in `final`.
    """

    settings: ClassVar[Mapping[str, str]] = {}  # The format's own `--set NAME=VALUE`, as name -> help.
    splits: ClassVar[bool] = False  # Whether it applies `Options.split_on`.
    resamples: ClassVar[bool] = False  # Whether it makes its steps at `Options.fps`.
    divisible: ClassVar[bool] = True  # False gives all its units to one worker, since opening it is the cost.

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self.fields: dict[str, Field] = {}
        self.attrs: dict[str, Any] = {}
        self.notes: Counter[tuple[str, str]] = Counter()
        self.opened = contextlib.ExitStack()

    @classmethod
    @abc.abstractmethod
    def detect(cls, path: Path) -> bool:
        """Say from its content whether this file or folder is ours, without an extra until it may be."""

    @abc.abstractmethod
    def units(self) -> Iterable[Unit]:
        """List the work, in order and cheaply. List a missing or damaged unit too, and let `read` raise."""

    @abc.abstractmethod
    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        """Return the unit's episodes, or raise `FormatError`; the driver adds the path and the unit's name.

        Return a list of one where you can: a second run then skips the unit unread. Any other is read again,
        and its stored episodes are passed over. An episode's `Lazy` fields are used up before the next is drawn.
        """

    def note(self, kind: Literal["skipped", "converted", "guessed", "warning"], text: str) -> None:
        """Add a line to the closing report. Equal lines are counted, so leave the episode's name out."""
        self.notes[kind, text] += 1

    def close(self) -> None:
        """Release the files that were put in `opened`."""
        self.opened.close()


def matches(name: str, pattern: str) -> bool:
    """Say whether a glob names this field or a group that holds it."""
    return name == pattern or any(fnmatch.fnmatchcase(name, glob) for glob in (pattern, f"{pattern}/*"))


def head(path: Path, size: int) -> bytes:
    """Return a file's first bytes; a folder has none."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def natural(name: object) -> list[Any]:
    """Return a sort key that puts demo_2 before demo_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def fingerprint(*parts: Any) -> str:
    """Return a short digest of arrays, bytes, plain values and files (a `Path`: never its name).

    A file counts whole up to 1 MiB; a larger one by its size and 64 evenly spread blocks.
    """
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        if isinstance(part, Path):
            part = _sample(part)
        elif isinstance(part, np.ndarray | np.generic):
            part = part.tolist() if part.dtype.kind in "OT" else part.tobytes()
        data = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def _sample(path: Path, blocks: int = 64, block: int = 1 << 14) -> bytes:
    if not path.is_file():
        return b""
    size = path.stat().st_size
    if size <= blocks * block:
        return path.read_bytes()
    with path.open("rb") as file:
        pieces = [b"%d" % size]
        for i in range(blocks):
            file.seek((size - block) * i // (blocks - 1))
            pieces.append(file.read(block))
    return b"".join(pieces)
