"""Finding the datasets in the files and folders that a user names."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

from episodestore.errors import FormatError, MissingExtraError, UsageError
from episodestore.formats import SOURCES, interrupts, load
from episodestore.formats.arrays import folders
from episodestore.formats.arrays.files import container_of, is_read_whole
from episodestore.formats.containers.cameras import Footage, footage_among, owners
from episodestore.formats.report import Failure, Report
from episodestore.formats.source import Options, Source, head, natural
from episodestore.wording import listing

#: Files that describe a dataset, and so are passed over in silence beside one.
_DESCRIPTIONS = (".json", ".md", ".txt", ".yaml", ".yml")
_COMPANIONS = ("", *_DESCRIPTIONS)
_NO_FORMAT = ""
_ARRAYS = "arrays"
_UNRANKED = 3
_TAR_MARK = slice(257, 262)


def reader_of(format: str) -> type[Source]:
    return cast(type[Source], load(SOURCES[format]))


class Dataset(NamedTuple):
    format: str
    path: Path
    cameras: tuple[Footage, ...] = ()

    def __hash__(self) -> int:
        return hash(self.path)  # A camera may have a great many files.

    def open(self, options: Options) -> Source:
        source = reader_of(self.format)(self.path, options)
        source.cameras = self.cameras
        return source


def discover(sources: Iterable[Path], format: str | None, store: Path, report: Report) -> list[Dataset]:
    """Return the datasets at or below each source, in order. A file that cannot be told goes in `failed`."""
    if format is not None and format not in SOURCES:
        raise UsageError(f"the format must be one of {listing(SOURCES, 99)}, got {format!r}")
    datasets: list[Dataset] = []
    seen = {store.resolve()}
    strays = []
    for source in sources:
        _check_source(source, store)
        if source.is_dir() and source.resolve() in seen:
            continue
        failures = len(report.failed)
        entries = list(_walk(source, [format] if format else list(SOURCES), seen, report))
        if format in (None, _ARRAYS) and all(map(_rank, entries)):
            trees = {entry.path for entry in entries if entry.format}
            entries = [
                entry if trees.intersection(entry.path.parents) else _with_whole_files(entry) for entry in entries
            ]
        best = min(map(_rank, entries), default=_UNRANKED)
        found = [entry for entry in entries if _rank(entry) == best != _UNRANKED]
        if (
            not found
            and format in (None, _ARRAYS)
            and len(report.failed) == failures
            and source.suffix not in _DESCRIPTIONS
        ):
            found = _unnamed_arrays(source, entries)
        if found or len(report.failed) > failures:
            taken = {dataset.path for dataset in found}
            found, others = _with_cameras(found, sorted(entry for entry in entries if entry.path not in taken))
            _report_neighbours(others, found, report)
        elif format and source.is_file():
            found = [Dataset(format=format, path=source)]
        elif source.is_file() and source.suffix in _DESCRIPTIONS:  # Such as a shell's `*` brings along.
            strays.append(source)
        else:
            report.failed.append(_unknown(source))
        datasets += found
    if not datasets and strays and container_of(strays[0]):
        return [Dataset(format=_ARRAYS, path=strays[0])]
    _report_strays(strays, datasets, report)
    return datasets


def _rank(entry: Dataset) -> int:
    """A log or a pickle beside a dataset is its notes or its results, not more episodes."""
    if entry.format == _ARRAYS:
        return 0 if container_of(entry.path) in ("zarr", "hdf5") else 1
    return {"logs": 2, _NO_FORMAT: _UNRANKED}.get(entry.format, 0)


def _with_whole_files(entry: Dataset) -> Dataset:
    """Detect a file that must be read whole for that. It is put off, since it may be a large model beside a dataset."""
    interrupts.check()
    is_arrays = is_read_whole(entry.path) and reader_of(_ARRAYS).detect(entry.path)
    return entry._replace(format=_ARRAYS) if is_arrays else entry


def _unnamed_arrays(source: Path, entries: list[Dataset]) -> list[Dataset]:
    """Return the containers in which nothing is named as steps. Reading one asks for the names."""
    if container_of(source) and not _is_store(source):
        return [Dataset(format=_ARRAYS, path=source)]
    files = [entry.path for entry in entries if entry.path.is_file() and container_of(entry.path)]
    series = folders.series_in(files)
    if not series and any(path.suffix not in _DESCRIPTIONS for path in files):
        series = files if len(files) == 1 else [source]
    return [Dataset(format=_ARRAYS, path=path) for path in series]


def _with_cameras(found: list[Dataset], others: list[Dataset]) -> tuple[list[Dataset], list[Dataset]]:
    """Return the datasets with the cameras that lie beside them, and the files that are still left over."""
    tables = [dataset.path for dataset in found if reader_of(dataset.format).takes_cameras]
    owned = owners(footage_among(entry.path for entry in others), tables) if tables else {}
    used = {path for footage in owned.values() for files in footage for path in files}
    trees = {dataset.path for dataset in found if dataset.path.is_dir()}
    used |= {entry.path for entry in others if trees.intersection(entry.path.parents) and folders.is_member(entry.path)}
    found = [dataset._replace(cameras=tuple(owned.get(dataset.path, ()))) for dataset in found]
    return found, [entry for entry in others if entry.path not in used]


def _check_source(source: Path, store: Path) -> None:
    if not source.exists():
        raise FormatError(f"{source} does not exist; a source is a dataset's file or folder on this machine")
    if source.resolve() == store.resolve():
        raise UsageError(f"{source} is both a source and the store; name a new store last")


def _report_strays(strays: list[Path], datasets: list[Dataset], report: Report) -> None:
    """Report the files that were named and hold no episodes, but for a dataset's own description."""
    described = {dataset.path.with_suffix(".json") for dataset in datasets if dataset.path.is_file()}
    strays = [path for path in strays if path not in described]
    if datasets and strays:
        report.notes["skipped", f"files that hold no episodes: {listing(map(str, strays), 5)}"] += 1
    elif strays:
        report.failed.append(_unknown(strays[0]))


def _is_store(path: Path) -> bool:
    return (path / "steps" / "zarr.json").exists()


def _walk(path: Path, formats: list[str], seen: set[Path], report: Report) -> Iterator[Dataset]:
    """Yield the datasets, and with no format, the files that are none."""
    interrupts.check()
    if path.is_dir() and path.resolve() in seen:
        return
    for format in (format for format in formats if format != _ARRAYS or not is_read_whole(path)):
        reader = reader_of(format)
        try:
            found = reader.detect(path)
        except MissingExtraError:
            raise
        except Exception as error:  # Each library has its own errors for a damaged file.
            report.failed.append(Failure(source=str(path), episode=None, error=cause(error)))
            return
        if found:
            yield Dataset(format=format, path=path)
            if format == _ARRAYS and path.is_dir() and not container_of(path):  # Cameras may lie in it.
                yield from (Dataset(format=_NO_FORMAT, path=file) for file in folders.all_files(path))
            return
    if not path.is_dir() or _is_store(path):
        yield Dataset(format=_NO_FORMAT, path=path)
        return
    seen.add(path.resolve())
    for child in sorted(path.iterdir(), key=lambda child: natural(child.name)):
        if not child.name.startswith(".") and child.name != "__MACOSX":
            yield from _walk(child, formats, seen, report)


def _report_neighbours(others: list[Dataset], found: list[Dataset], report: Report) -> None:
    """Report the files beside a dataset. One that is named like its files is taken to be damaged."""
    suffixes = {dataset.path.suffix for dataset in found} - set(_COMPANIONS)
    left = []
    series = {folders.pattern_of(dataset.path) for dataset in found if dataset.format == _ARRAYS}
    suffixes -= {dataset.path.suffix for dataset in found if _rank(dataset) == 1}  # Any file may be a pickle.
    for format, path, _ in others:
        if not format and (path.suffix in suffixes or folders.pattern_of(path) in series):
            report.failed.append(_unknown(path))
        elif format or path.suffix not in _COMPANIONS:
            left.append(path.name)
    if left:
        report.notes["skipped", f"files that are no part of a dataset: {listing(left, 5)}"] += 1


def _unknown(path: Path) -> Failure:
    return Failure(source=str(path), episode=None, error=_why_unknown(path))


def _why_unknown(path: Path) -> str:
    """Return why nothing here can be imported."""
    start = head(path, 512)
    if _is_store(path):
        return "it is already a store; `episodestore merge` copies one store into another"
    if path.is_file() and not start:
        return "the file is empty; get it again"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data; run `git lfs pull`"
    if container_of(path):
        return _why_no_steps(path)
    if start.startswith((b"PK\3\4", b"\x1f\x8b")) or start[_TAR_MARK] == b"ustar":
        return "it is an archive in no format that is known; if a dataset is inside, unpack it first"
    return f"found no dataset in a known format ({', '.join(SOURCES)}); if it is one, name it with --format"


def _why_no_steps(path: Path) -> str:
    try:
        with contextlib.closing(Dataset(format=_ARRAYS, path=path).open(Options())) as source:
            list(source.units())
    except Exception as error:  # Each library has its own errors for a damaged file.
        return cause(error).partition(". Say how")[0]
    return "it holds no actions, unlike the files beside it"


def cause(error: Exception) -> str:
    """Return a message for any error that reading a source raised."""
    if isinstance(error, FormatError | UsageError):
        return str(error)
    return f"it cannot be read, and may be damaged ({type(error).__name__}: {str(error)[:300]})"
