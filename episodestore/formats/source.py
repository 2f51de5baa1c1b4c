"""All that a format's reader needs: subclass `Source`, and name the class in `formats.SOURCES`.

A reader for files such as `walk.toy`, each one episode as JSON:

```python
class Toy(Source):
    @classmethod
    def detect(cls, path):
        return path.suffix == ".toy" and head(path, 1) == b"{"

    def units(self):
        return [Unit(name=self.path.name, digest=fingerprint(self.path))]

    def read(self, unit):
        record = json.loads(self.path.read_text(encoding="utf-8"))
        steps = {"obs": np.array(record["states"]), "action": np.array(record["moves"])}
        return [SourceEpisode(steps, ending="terminated")]
```

The driver does the rest: folders, options, codecs, workers, second runs, and errors that name the file.
"""

import abc
import contextlib
import dataclasses
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.fields.field import Field
from episodestore.formats.options import Options, matches
from episodestore.formats.report import NoteKind

__all__ = [
    "Ending", "Lazy", "Options", "Source", "SourceEpisode", "Steps", "Stream", "Unit", "Value",
    "fingerprint", "head", "matches", "natural",
]  # fmt: skip

#: One value as a format's library gives it: an array, a number, text, or the bytes of a picture's file.
Value = Any
#: A field's values, one for each step: an array, a list or a `Lazy`.
Steps = Any
Ending = Literal["terminated", "truncated"] | None

# These two are part of every stored key.
_SAMPLED_BLOCKS = 64
_BLOCK_BYTES = 1 << 14


class Unit(NamedTuple):
    """A piece of work that can be read alone: one episode where the format allows, else a file.

    Its name and digest make the episode's key, by which a second run knows it. Never change how they are made.

    Attributes:
        name: Tells it from its neighbours. It holds no folder above the dataset, so the dataset can move.
        digest: A `fingerprint` of its content, which tells it from a namesake in another dataset. It stays the same
            when other episodes are appended. It may go on with `+<part>` for each field that is read only if wanted:
            two keys then agree if one has all of the other's parts.
        where: Whatever `read` needs to find it. It must pickle.
    """

    name: str
    digest: str
    where: Any = None


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A field's steps, too large to hold: `produce()` yields `length` values, and may be called again."""

    length: int
    produce: Callable[[], Iterable[Value]]
    blocks: Callable[[], Iterable[Steps]] | None = None

    @classmethod
    def in_blocks(cls, length: int, blocks: Callable[[], Iterable[Steps]]) -> "Lazy":
        """Return the steps that `blocks()` yields as arrays or lists, which spares the work on each step."""
        return cls(length=length, produce=lambda: itertools.chain.from_iterable(blocks()), blocks=blocks)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Value]:
        return iter(self.produce())


class Stream(NamedTuple):
    """A field's readings: their times in nanoseconds, ascending and on the steps' clock, and a value for each."""

    times_ns: Array
    values: Steps
    #: When a reading is stale, if the source has settled that for this episode.
    max_age_ns: int | None = None


@dataclasses.dataclass
class SourceEpisode:
    """One episode as a reader gives it, under flat names: `obs` or `obs/<name>`, `action`, `reward` and any others.

    Values of a field that `Source.fields` declares as jpeg, png or video may be encoded `bytes`. When the user asks
    for another codec the driver decodes jpeg and png; a reader that has video packets must give frames instead.
    A field that it declares as optional may have None for a value, or with "entries" a masked array.

    Attributes:
        steps: Each field's T values. Step t has an observation, the action taken from it, and that action's reward.
        final: Each observation field's value after the last action, or None if the source has none: never make one
            up. A function is called once the steps are read.
        values: The fields that have one value for the whole episode.
        task: What was to be done, in words.
        ending: None if the source does not say.
        attrs: The episode's metadata, such as its `split`.
        segments: Labels on its steps, as in `{"subtask": [(10, 45, "grasp")]}` for steps 10 to 44. A later one wins
            where two overlap. Give an empty list for a name that only other episodes use, so that options can name it.
        times_ns: Each step's time in nanoseconds, if the source has them.
        final_time_ns: That of the final observation. By default it is one usual step after the last.
        streams: The fields that have readings at their own times. They need `times_ns`.
    """

    steps: dict[str, Steps]
    final: dict[str, Value] | Callable[[], dict[str, Value]] | None = None
    values: dict[str, Value] = dataclasses.field(default_factory=dict)
    task: str | None = None
    ending: Ending = None
    attrs: Attrs = dataclasses.field(default_factory=dict)
    segments: Mapping[str, Sequence[tuple[int, int, str]]] = dataclasses.field(default_factory=dict)
    times_ns: Array | None = None
    final_time_ns: int | None = None
    streams: dict[str, Stream] = dataclasses.field(default_factory=dict)

    @property
    def length(self) -> int:
        """The number of steps."""
        timed = 0 if self.times_ns is None else len(self.times_ns)
        return max(map(len, self.steps.values()), default=timed)


class Source(abc.ABC):
    """One dataset: a file or a folder. Write `detect`, `units` and `read`; all else is optional.

    Making one must be cheap. Each worker makes its own, so `read` must work without a call to `units`.

    Attributes:
        path: The file or folder that `detect` accepted.
        options: What the user asked for.
        fields: Declare here a field whose codec, entry names or ragged rows matter. Any other is inferred from its
            first value, and is an observation if it is so named or is in `final`. Looked at after each `read`.
        attrs: The dataset's metadata, such as `fps` and `robot`, for the store. Looked at after each `read`.
        cameras: The videos and series of pictures that lie beside it, for `containers.cameras.Cameras`.
        opened: Put open files here, to have them closed.
    """

    #: The format's own `--set NAME=VALUE`: each name, and its help. The values come in `options.settings`.
    settings: ClassVar[Mapping[str, str]] = {}
    #: Whether it applies `options.split_on`.
    splits: ClassVar[bool] = False
    #: Whether it makes its steps at `options.fps`.
    resamples: ClassVar[bool] = False
    #: False gives all its units to one worker, for a format in which opening the dataset is the cost.
    divisible: ClassVar[bool] = True
    #: Whether it adds `cameras` to its episodes.
    takes_cameras: ClassVar[bool] = False

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.options = options
        self.fields: dict[str, Field] = {}
        self.attrs: Attrs = {}
        self.notes: Counter[tuple[str, str]] = Counter()
        self.cameras: Sequence[tuple[Path, ...]] = ()
        self.opened = contextlib.ExitStack()

    @classmethod
    @abc.abstractmethod
    def detect(cls, path: Path) -> bool:
        """Say from its content whether this file or folder is ours. A folder that no format claims is searched.

        It is asked about every file, so it must not need an extra until the file may be ours.
        """

    @abc.abstractmethod
    def units(self) -> Iterable[Unit]:
        """List the work, in order and cheaply. List a missing or damaged unit too, and let `read` raise."""

    @abc.abstractmethod
    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        """Return the unit's episodes, or raise `FormatError`; the driver adds the path and the unit's name.

        Return a list of one where you can: a second run then skips the unit unread. Any other is read again,
        and its stored episodes are passed over. An episode's `Lazy` fields are used up before the next is drawn.
        """

    def note(self, kind: NoteKind, text: str) -> None:
        """Add a line to the closing report. Equal lines are counted, so leave the episode's name out."""
        self.notes[kind, text] += 1

    def close(self) -> None:
        """Release the files that were put in `opened`."""
        self.opened.close()


def head(path: Path, size: int) -> bytes:
    """Return a file's first bytes; a folder has none."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def natural(name: object) -> list[str | int]:
    """Return a sort key that puts demo_2 before demo_10."""
    pieces = re.split(r"([0-9]+)", str(name))  # Every second one is a number.
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def fingerprint(*parts: object) -> str:
    """Return a short digest of arrays, bytes, plain values and files (a `Path`: never its name).

    A file counts whole up to 1 MiB; a larger one by its size and 64 evenly spread blocks.
    """
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        data = _as_bytes(part)
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def _as_bytes(part: object) -> bytes:
    if isinstance(part, Path):
        return _sample(part)
    if isinstance(part, np.ndarray | np.generic):
        holds_pointers = part.dtype.kind in "OT"
        part = part.tolist() if holds_pointers else part.tobytes()
    return part if isinstance(part, bytes) else repr(part).encode()


def _sample(path: Path) -> bytes:
    if not path.is_file():
        return b""
    size = path.stat().st_size
    if size <= _SAMPLED_BLOCKS * _BLOCK_BYTES:
        return path.read_bytes()
    pieces = [b"%d" % size]
    with path.open("rb") as file:
        for index in range(_SAMPLED_BLOCKS):
            file.seek((size - _BLOCK_BYTES) * index // (_SAMPLED_BLOCKS - 1))
            pieces.append(file.read(_BLOCK_BYTES))
    return b"".join(pieces)
