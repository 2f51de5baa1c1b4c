"""The folders of a store's arrays: choosing safe ones, and clearing away those that no commit needs."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection

from episodestore.arrays import metadata
from episodestore.arrays.layout import SHARD_NAME
from episodestore.errors import FormatError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.commit import Commit
from episodestore.storage.names import CONTROL, DAMAGED, GROUPS, RECOVERED, SPOOLS

# Names that Windows, Zarr or this library's own files have a meaning for.
_SPECIAL = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|zarr\.json.*|__.*|\..*|.*\.", re.IGNORECASE)


def _safe(part: str) -> str:
    part = re.sub(r"[^\w.-]", "_", part[:100], flags=re.ASCII)
    return f"x{part.replace('.', '_')}" if _SPECIAL.fullmatch(part) else part


def home(name: str) -> str:
    """Return an array's usual path: its name, made safe for every file system."""
    return "/".join(map(_safe, name.split("/")))


def folders_to(path: str) -> list[str]:
    """Return each folder on the way to a path, and the path itself: a, a/b, a/b/c."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))


def _clash(path: str, other: str) -> bool:
    """Say whether one lies within the other, or they part at names that differ only in case."""
    for ours, theirs in zip(path.split("/"), other.split("/")):
        if ours != theirs:
            return ours.lower() == theirs.lower()
    return True


def is_free(folder: Folder, path: str, taken: Collection[str]) -> bool:
    """Say whether an array can be put at this path, on a file system that ignores case too."""
    below_group = path.split("/")[1].lower()
    near = (other for other in taken if below_group in other.lower())  # A quick test that rules out most.
    return not any(_clash(path, other) for other in near) and not os.path.lexists(folder.locate(path))


def choose(folder: Folder, name: str, taken: Collection[str]) -> str:
    """Return the array's usual path if that is free, else a numbered one."""
    group, _, rest = home(name).partition("/")
    numbered = (f"{group}/{rest.replace('/', '.')[:200]}~{number}" for number in itertools.count(1))
    return next(path for path in itertools.chain([home(name)], numbered) if is_free(folder, path, taken))


def check_inside(folder: Folder, commit: Commit) -> None:
    """Refuse a store in which a link to a folder would lead writes and removals somewhere else."""
    names = {*GROUPS, CONTROL, SPOOLS, DAMAGED, RECOVERED}
    for layout in commit.arrays.values():
        names.update(folders_to(layout.path))
    for name in names:
        if os.path.islink(folder.locate(name)):
            raise FormatError(
                f"{folder.locate(name)} is a link, and a writer stays inside its store; "
                "put the folder itself there, or link to the store as a whole"
            )


def sweep(folder: Folder, commit: Commit) -> None:
    """Remove the shards and arrays that `commit`, the current one, does not need. Others' files stay."""
    control = folder.locate(CONTROL)
    files.sync(control)  # Its writer may have died before making it durable.
    files.empty_trash(control)
    live: dict[str, set[int]] = {}
    for layout in commit.parts():
        live.setdefault(folder.locate(layout.path), set()).update(layout.shards)
    for group in GROUPS:
        for path, folders, names in os.walk(folder.locate(group), topdown=False):
            with contextlib.suppress(OSError):  # Windows keeps a file that another program has open: it goes next time.
                _sweep_folder(path, names, folders, live.get(path), trash=control)


def _sweep_folder(path: str, names: list[str], folders: list[str], needed: set[int] | None, trash: str) -> None:
    """`needed` are the shards of the array that the commit has at this path, if it has one."""
    if needed is None and metadata.NAME in names and _is_anothers(path):
        return
    for name in names:
        if _is_leftover(name, needed or set()):
            files.discard(os.path.join(path, name), trash)
    if needed is None and not any(os.path.lexists(os.path.join(path, name)) for name in folders):
        for name in {metadata.NAME, ".DS_Store"}.intersection(names):
            files.unlink(os.path.join(path, name))
        files.remove_folder(path)


def _is_anothers(path: str) -> bool:
    """Say whether a folder's zarr.json was written by another program."""
    content = Folder(path).read(metadata.NAME, 1 << 20)
    return bool(content) and content != metadata.GROUP and b'"episodestore_uid"' not in content


def _is_leftover(name: str, needed: set[int]) -> bool:
    """Say whether a file is a shard that is not needed, or one that was never put in its place."""
    if name == f"{metadata.NAME}.next":
        return True
    shard = SHARD_NAME.fullmatch(name.removesuffix(".next").removesuffix(".held"))
    return shard is not None and (".next" in name or int(shard[1]) not in needed)
