"""A source on the Hugging Face Hub, made a local one by downloading what the import will read."""

import dataclasses
import posixpath
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from episodestore.aliases import PathLike
from episodestore.errors import FormatError, UsageError
from episodestore.formats.lerobot.importing.needed import needed_files
from episodestore.formats.lerobot.layout import INFO_PATH
from episodestore.formats.options import Options
from episodestore.io.remote.hub.repository import Repository, is_hub_address, without_progress_bars
from episodestore.storage.names import COMMIT

_FILES_AT_ONCE = 8


def local_source(source: PathLike, options: Options, progress: Callable[[int, int], None] | None = None) -> Path:
    """Return a source's place on this machine. One on the Hub goes into huggingface_hub's cache, if it is not there.

    Of a LeRobot dataset come only the episodes and cameras that the options ask for. Of anything else come all files
    at or below the address. `progress` is called with the files done, and their total so far.
    """
    if not is_hub_address(source):
        return Path(source).expanduser()
    repository = Repository(str(source))
    commit = repository.head().commit
    download = _Download(repository, commit, progress)
    names = download.names
    if not names:
        raise FormatError(f"there are no files at {source}; check the path within the dataset")
    if COMMIT in names:
        raise FormatError(f"{source} is already a store; `episodestore merge` copies one store into another")
    if "." in names:
        _fetch_description(repository, commit)
    prefixes = [name.removesuffix(INFO_PATH) for name in names if f"/{name}".endswith(f"/{INFO_PATH}")]
    if not prefixes and "episodes" in options.settings:
        raise UsageError(f"episodes can be chosen only of a LeRobot dataset; add a file's or folder's path to {source}")
    others = [name for name in names if not name.startswith(tuple(prefixes))]
    root = download.fetch(others + [prefix + INFO_PATH for prefix in prefixes])
    options = dataclasses.replace(options, asked=set())  # The names that are put to it here are not the fields.
    for prefix in prefixes:
        own_names = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        for needed in needed_files(root / prefix, own_names, options):
            download.fetch([prefix + name for name in sorted(needed)])
    return root


def _fetch_description(file: Repository, commit: str) -> None:
    """Download the JSON file of the same stem, if there is one. ManiSkill, for one, describes its episodes there."""
    download = _Download(Repository(posixpath.splitext(file.url)[0] + ".json"), commit, None)
    download.fetch(download.names)


class _Download:
    """The files of one commit, so that a push meanwhile mixes nothing in."""

    def __init__(self, repository: Repository, commit: str, progress: Callable[[int, int], None] | None) -> None:
        self._repository = repository
        self._progress = progress
        self._commit = commit
        self._root = Path()
        self._done = 0
        self.names = repository.files(self._commit).keys()

    def fetch(self, names: Collection[str]) -> Path:
        """Download these files, and return the local place of the address."""
        total = self._done + len(names)
        pool = ThreadPoolExecutor(_FILES_AT_ONCE, thread_name_prefix="episodestore-download")
        with without_progress_bars():
            try:
                for name, path in zip(names, pool.map(self._download, names)):
                    self._root = [path, *path.parents][len(PurePosixPath(name).parts)]
                    self._done += 1
                    if self._progress:
                        self._progress(self._done, total)
            finally:
                pool.shutdown(cancel_futures=True)
        return self._root

    def _download(self, name: str) -> Path:
        return self._repository.download(name, self._commit)
