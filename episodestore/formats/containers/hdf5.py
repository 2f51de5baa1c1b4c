"""HDF5 files as columns and attrs, and the base of the readers of HDF5 formats."""

import abc
import contextlib
import functools
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from episodestore.aliases import Array, Attrs, Json
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers import missing_rows
from episodestore.formats.containers.borders.padding import rows_before_blanks
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import Column, count, digest, plain, standard, under, with_rows
from episodestore.formats.containers.labels import LABEL, label_column
from episodestore.formats.source import Source, Unit, head, natural

#: An h5py file, group or dataset. A dataset is a `Column`.
Node = Any

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC_OFFSETS = (0, 512, 1024, 2048)
_MAX_DEPTH = 16
_OPEN_DATASETS = 64


def is_hdf5(path: Path) -> bool:
    start = head(path, _MAGIC_OFFSETS[-1] + len(_MAGIC))
    return any(start.startswith(_MAGIC, offset) for offset in _MAGIC_OFFSETS)


def open_file(path: Path, mode: str = "r") -> Node:
    # No lock: a read-only or network folder may refuse one. Tracking order also lifts the limit on an attr.
    options = {"locking": False} if mode == "r" else {"track_order": True}
    return require("h5py", "hdf5").File(path, mode, **options)


def is_group(node: Node) -> bool:
    return hasattr(node, "keys")


def numbered(parent: Node, stem: str) -> list[str]:
    """Return the members named like demo_0, demo_1."""
    return [name for name in parent if re.fullmatch(rf"{stem}_\d+", name)]


def contents(group: Node) -> tuple[dict[str, Column], Attrs]:
    """Return the datasets below a group, by standard name, and its attributes with those of all that it holds."""
    attrs = read_attrs(group)
    return standard(datasets(group, attrs=attrs)), attrs


def datasets(
    group: Node, prefix: str = "", attrs: Attrs | None = None, wrap: Callable[[Node], Column] | None = None
) -> dict[str, Column]:
    """Return every dataset below a group, by path, and add the attributes on the way to `attrs`."""
    if prefix.count("/") > _MAX_DEPTH:
        raise FormatError(f"its groups link to each other in a loop, at {prefix[:80]!r}")
    found: dict[str, Column] = {}
    for name in group:
        node = group[name]
        path = prefix + name
        own = read_attrs(node) if attrs is not None and len(node.attrs) else {}
        if LABEL in own and not is_group(node):
            path = label_column(own.pop(LABEL))
        if attrs is not None and own:
            attrs.update({f"{path}/{key}": value for key, value in own.items()})
        if is_group(node):
            found.update(datasets(node, f"{path}/", attrs, wrap))
        else:
            found[path] = wrap(node) if wrap else node
    return found


class Reopened:
    """A dataset that is not kept open, since a file may have a great many, and each open one has a cache."""

    def __init__(self, dataset: Node, open_dataset: Callable[[str], Node]) -> None:
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.chunks = dataset.chunks
        self.open = functools.partial(open_dataset, dataset.name)
        if dataset.file != open_dataset("/").file:  # A link led to another file, where it has another path.
            self.open = functools.partial(operator.getitem, [dataset], 0)

    @classmethod
    def within(cls, file: Node) -> Callable[[Node], "Reopened"]:
        """Return a function that makes one of any dataset in the file."""
        return functools.partial(cls, open_dataset=functools.lru_cache(_OPEN_DATASETS)(file.__getitem__))

    def __getitem__(self, index: Any) -> Array:
        rows: Array = self.open()[index]
        return rows


def written_columns(source: Source, columns: Mapping[str, Column]) -> dict[str, Column]:
    """Return a table without the datasets that were never written, or raise for those that lack rows."""
    found = dict(columns)
    short = {}  # The rows that were written, of each dataset that declares more.
    for name, column in with_rows(columns).items():
        written = written_rows(column.open()) if isinstance(column, Reopened) else count(column)
        if written == count(column):
            continue
        if written or under(name, "obs", "action") or missing_rows.may_fill(source.options):
            short[name] = written
        else:
            source.note("skipped", f"{name!r}: the file declares it, but nothing was written to it")
            del found[name]
    usable = rows_before_blanks(found, min(short.values())) if short else 0
    for name, written in short.items():
        if source.options.wants(name) or name in ("action", "obs"):
            missing_rows.check_written(source.options, name, count(found[name]), written, usable)
    return found


def written_rows(dataset: Node) -> int:
    """Return how many of a dataset's rows the file has room for. HDF5 makes room when a row is first written."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return count(dataset)
    if dataset.chunks is None:
        return count(dataset) if dataset.id.get_storage_size() else 0
    return missing_rows.rows_in_chunks(dataset.shape, dataset.chunks, dataset.id.get_num_chunks())


def read_attrs(node: Node) -> Attrs:
    """Return a node's attributes as JSON values; a/b names become nested dicts."""
    found: Attrs = {}
    for name in sorted(node.attrs):
        *parents, last = name.split("/")
        into = found
        while parents and isinstance(into.setdefault(parents[0], {}), dict):
            into = into[parents.pop(0)]
        into["/".join([*parents, last])] = plain(node.attrs[name])
    return found


def parsed(text: Json) -> Attrs:
    """Return the JSON object in an attribute, or an empty one."""
    with contextlib.suppress(TypeError, ValueError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    return {}


class Hdf5(Columnar):
    """An HDF5 file, whose layout tells the formats apart."""

    settings: ClassVar[Mapping[str, str]] = {**Columnar.settings, **missing_rows.SETTINGS}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not is_hdf5(path):
            return False
        with open_file(path) as file:
            return cls.fits(file)

    @staticmethod
    @abc.abstractmethod
    def fits(file: Node) -> bool:
        """Say whether an open file is laid out as this format's are."""

    @functools.cached_property
    def file(self) -> Node:
        return self.opened.enter_context(open_file(self.path))

    def group_units(self, parent: Node, names: Iterable[str]) -> Iterator[Unit]:
        """Yield a unit for each of these groups, present or not, in the order of their numbers."""
        for name in sorted(set(names), key=natural):
            try:
                identity = _group_digest(parent[name])
            except Exception:  # Reading it will name the damage.
                identity = ""
            yield Unit(name, identity)

    def open_group(self, parent: Node, name: str) -> tuple[dict[str, Column], Attrs]:
        """Return the `contents` of an episode's group, or raise if it is missing or partly unwritten."""
        if name not in parent:
            raise FormatError("the dataset lists it, but the file does not hold it")
        columns, attrs = contents(parent[name])
        self.check_written(columns)
        return columns, attrs

    def check_written(self, columns: Mapping[str, Node]) -> None:
        """Raise if a wanted dataset has rows that were never written."""
        for name, dataset in columns.items():
            written = written_rows(dataset) if dataset.shape else 0
            if written < count(dataset) and (self.options.wants(name) or name in ("action", "obs")):
                missing_rows.check_written(self.options, name, count(dataset), written)


def _group_digest(group: Node) -> str:
    # Only what the digest reads is opened, since opening is most of the cost of a small episode.
    spelled = standard({name: name for name in group})
    has_observations = "obs" in spelled and len(group[spelled["obs"]])
    wanted = ("action", "reward", "obs") if has_observations else spelled
    return digest(datasets({name: group[spelled[name]] for name in wanted if name in spelled}))
