"""What the HDF5 formats share."""

import abc
import contextlib
import functools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers import unwritten
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import count, digest, plain, standard
from episodestore.formats.importing.source import Unit, head, natural

_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(path: Path) -> bool:
    start = head(path, 2056)
    return any(start.startswith(_MAGIC, offset) for offset in (0, 512, 1024, 2048))


def open_file(path: Path, mode: str = "r") -> Any:
    # No lock: a read-only or network folder may refuse one. Tracking order also lifts the limit on an attr.
    options = {"locking": False} if mode == "r" else {"track_order": True}
    return require("h5py", "hdf5").File(path, mode, **options)


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def contents(group: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the datasets below a group, by standard name, and its attributes with those of all that it holds."""
    attrs = read_attrs(group)
    return standard(leaves(group, attrs=attrs)), attrs


def leaves(group: Any, prefix: str = "", attrs: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return every dataset below a group, by path, and add the attributes on the way to `attrs`."""
    if prefix.count("/") > 16:
        raise FormatError(f"its groups link to each other in a loop, at {prefix[:80]!r}")
    found: dict[str, Any] = {}
    for name in group:
        node = group[name]
        if attrs is not None and len(node.attrs):
            attrs.update({f"{prefix}{name}/{key}": value for key, value in read_attrs(node).items()})
        found.update(leaves(node, f"{prefix}{name}/", attrs) if is_group(node) else {prefix + name: node})
    return found


def written_rows(dataset: Any) -> int:
    """Return how many of a dataset's rows the file has room for. HDF5 makes room when a row is first written."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return count(dataset)
    if dataset.chunks is None:
        return count(dataset) if dataset.id.get_storage_size() else 0
    grid = [math.ceil(edge / chunk) for edge, chunk in zip(dataset.shape, dataset.chunks)]
    whole_chunks = dataset.id.get_num_chunks() // math.prod(grid[1:])
    return int(min(count(dataset), whole_chunks * dataset.chunks[0]))


def read_attrs(node: Any) -> dict[str, Any]:
    """Return a node's attributes as JSON values; a/b names become nested dicts."""
    found: dict[str, Any] = {}
    for name in sorted(node.attrs):
        *parents, last = name.split("/")
        into = found
        while parents and isinstance(into.setdefault(parents[0], {}), dict):
            into = into[parents.pop(0)]
        into["/".join([*parents, last])] = plain(node.attrs[name])
    return found


def parsed(text: Any) -> dict[str, Any]:
    """Return the JSON object in an attribute, or an empty one."""
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


class Hdf5(Columnar):
    """An HDF5 file, whose layout tells the formats apart."""

    settings: ClassVar[Mapping[str, str]] = {**Columnar.settings, **unwritten.SETTINGS}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not is_hdf5(path):
            return False
        with open_file(path) as file:
            return cls.fits(file)

    @staticmethod
    @abc.abstractmethod
    def fits(file: Any) -> bool: ...

    @functools.cached_property
    def file(self) -> Any:
        return self.opened.enter_context(open_file(self.path))

    def groups(self, parent: Any, names: Iterable[str]) -> Iterator[Unit]:
        """Yield a unit for each of these groups, present or not, in the order of their numbers."""
        for name in sorted(set(names), key=natural):
            try:
                group = parent[name]
                # Only what the digest reads is opened, since opening is most of the cost of a small episode.
                tops = standard({top: top for top in group})
                wanted = ("action", "reward", "obs") if "obs" in tops and len(group[tops["obs"]]) else tops
                found = digest(leaves({new: group[tops[new]] for new in wanted if new in tops}))
            except Exception:  # Reading it will name the damage.
                found = ""
            yield Unit(name, found)

    def check_written(self, columns: Mapping[str, Any], usable: int = 0) -> None:
        """Raise if a wanted dataset has rows that were never written."""
        for name, dataset in columns.items():
            written = written_rows(dataset) if dataset.shape else 0
            if written < count(dataset) and (self.options.wants(name) or name in ("action", "obs")):
                unwritten.check_written(self.options, name, count(dataset), written, usable)

    def group(self, parent: Any, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        if name not in parent:
            raise FormatError("the dataset lists it, but the file does not hold it")
        columns, attrs = contents(parent[name])
        self.check_written(columns)
        return columns, attrs


def numbered(parent: Any, stem: str) -> list[str]:
    """Return the members named like demo_0, demo_1."""
    return [name for name in parent if re.fullmatch(rf"{stem}_\d+", name)]
