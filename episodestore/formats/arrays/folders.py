"""A folder as a tree, where its files are not datasets of their own: one for each array, or one for each step."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.arrays import files, items, spelling, stacking
from episodestore.formats.arrays.tree import Tree, kind_of, leaves_of, rows_of, shape_of
from episodestore.formats.source import Options, Source, natural

_TEXT = (".csv", ".txt")
_STEP = re.compile(r"(time)?step|frame|transition", re.IGNORECASE)
_SAMPLED = 3
_LARGEST_STEP_BYTES = 64 << 20
_SMALL_BYTES = 4096
#: These are named for their arrays, and may well lie beside tables of their own.
_ACTIONS = re.compile(r"(.*[_.-])?(actions?|acts?|acs)([_.-].*|\d*)", re.IGNORECASE)


def entries(folder: Path) -> list[Path]:
    shown = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    return sorted(shown, key=lambda path: natural(path.name))


def pattern_of(path: Path) -> str:
    """Return a file's name without its numbers, which the files of a series share."""
    return re.sub(r"\d+", "#", path.name)


def series_in(paths: list[Path]) -> list[Path]:
    """Return the longest run of files that differ only in their numbers, if it has several."""
    by_pattern: dict[str, list[Path]] = {}
    for path in paths:
        by_pattern.setdefault(pattern_of(path), []).append(path)
    longest = max(by_pattern.values(), key=len, default=[])
    return longest if len(longest) > 1 else []


def is_member(path: Path) -> bool:
    """Say whether a file is read as a part of its folder's tree."""
    if path.suffix in _TEXT:
        return path.is_file() and (bool(_ACTIONS.fullmatch(path.stem)) or spelling.role_of(path.stem) is not None)
    return path.is_file() and files.container_of(path) is not None


def is_one_tree(folder: Path, source: Source) -> bool:
    """Say whether a file or a subfolder holds the bare actions, or numbered files hold a step each."""
    paths = entries(folder)
    for path in filter(_is_named_action, paths):
        first = next(filter(is_member, entries(path)), None) if path.is_dir() else path
        if first and is_member(first) and any(map(_is_named_seen, paths)) and _is_bare(first, source):
            tables = [other for other in paths if files.container_of(other) in ("npz", "hdf5")]
            return not any(type(source).detect(table) for table in tables[:_SAMPLED] if not _is_named_action(table))
    return bool(_step_files(paths, source))


def _is_named_action(path: Path) -> bool:
    return bool(_ACTIONS.fullmatch(path.stem)) and not spelling.is_description(path.stem)


def _is_named_seen(path: Path) -> bool:
    return spelling.role_of(path.stem) in spelling.SEEN or path.suffix == ".mp4"


def _is_bare(path: Path, source: Source) -> bool:
    """Say whether a file holds only what its name says, rather than a table."""
    with contextlib.suppress(FormatError, ValueError):
        tree = _read(path, source)
        signs = items.signs_of({"": tree})
        is_table = signs is not None and signs.action is not None and bool(signs.seen)
        return not is_table and any(map(shape_of, leaves_of({"": tree}).values()))
    return False


def _step_files(paths: list[Path], source: Source) -> list[Path]:
    series = series_in([path for path in paths if path.suffix not in _TEXT and is_member(path)])
    signs = []
    for path in series[:_SAMPLED]:
        if path.stat().st_size > _LARGEST_STEP_BYTES:
            return []
        try:
            probe = type(source)(path, Options())
            with probe.opened:
                tree = files.tree_of(path, probe)
                found = items.signs_of(tree, spelling.given_names(source.options)) if isinstance(tree, dict) else None
        except Exception:  # It is named when it is read as a file of its own.
            return []
        if found is None or (found.action is None and not _STEP.match(path.name)):
            return []
        signs.append(found)
    asked = source.options.settings.get("items")
    is_steps = bool(signs) and (asked == "steps" if asked else _are_plainly_steps(signs, series[0]))
    return series if is_steps else []


def _are_plainly_steps(signs: list[items.Signs], first: Path) -> bool:
    """A file with as many actions as observations may be a short episode, and then its name and values decide."""
    if not items.look_like_steps(signs):
        return False
    action, seen, _, outcomes = signs[0]
    rows = rows_of(action)
    if (
        rows < 0
        or _STEP.match(first.name)
        or any(rows_of(leaf) - rows not in (0, 1) for leaf in seen if shape_of(leaf))
    ):
        return True
    is_vector = rows > 1 and len(shape_of(action)) == 1 and kind_of(action) == "f" and bool(seen)
    is_named_episode = re.search(rf"(?<![a-z])({spelling.EPISODE_WORD})", first.stem, re.IGNORECASE)
    return not is_named_episode and (is_vector or (bool(outcomes) and all(rows_of(leaf) < 0 for leaf in outcomes)))


def tree_of(folder: Path, source: Source) -> Tree:
    """Return the files by their names without suffixes. A subfolder that is one series is a list."""
    paths = entries(folder)
    steps = _step_files(paths, source)
    tree: dict[str, Tree] = {"steps": [_step(path, source) for path in steps]} if steps else {}
    for path in sorted(set(paths) - set(steps), key=lambda path: natural(path.name)):
        if not (is_member(path) or (path.is_dir() and any(map(is_member, all_files(path))))):
            continue
        key = path.name if path.is_dir() or path.stem in tree else path.stem
        try:
            tree |= {key: _subtree(path, source)} if path.is_dir() else _unwrapped(key, _read(path, source))
        except (FormatError, ValueError) as error:
            raise FormatError(f"{path.name}: {error}") from error
    return tree


def _unwrapped(key: str, content: Tree) -> dict[str, Tree]:
    """Return a file's arrays. The one that its name speaks of, as `action` in `actions.json`, takes that name."""
    role = spelling.role_of(key)
    leaves = leaves_of({key: content})
    inner = {name: name.removeprefix(f"{key}/") for name in leaves}
    own = [name for name in leaves if inner[name] == "arr_0" or spelling.role_of(inner[name]) == role]
    if role is None or len(own) != 1 or own[0] == key:
        return {key: content}
    return {key if name in own else f"infos/{name}": leaf for name, leaf in leaves.items()}


def all_files(folder: Path) -> Iterator[Path]:
    for path in entries(folder):
        if path.is_dir() and not path.is_symlink():
            yield from all_files(path)
        else:
            yield path


def _subtree(folder: Path, source: Source) -> Tree:
    tree = tree_of(folder, source)
    is_series = len(series_in([Path(key) for key in tree])) == len(tree)
    is_of_episodes = any(re.match(rf"({spelling.EPISODE_WORD})_?\d", key, re.IGNORECASE) for key in tree)
    return list(tree.values()) if is_series and not is_of_episodes else tree


def _read(path: Path, source: Source) -> Tree:
    if path.suffix not in _TEXT:
        return files.tree_of(path, source)
    lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    has_header = bool(lines) and bool(re.search(r"[a-df-z]", re.sub(r"nan|inf", "", lines[0].lower())))
    rows = lines[1:] if has_header else lines
    return np.loadtxt(rows, delimiter="," if rows and "," in rows[0] else None, ndmin=1)


def _step(path: Path, source: Source) -> Tree:
    """Return the leaves of one step's file. Large ones are read again when they are needed."""
    leaves = _leaves_in(path, source)
    for name, leaf in leaves.items():
        if isinstance(leaf, np.ndarray) and math.prod(leaf.shape) * leaf.itemsize > _SMALL_BYTES:
            leaves[name] = _Deferred(path, name, leaf, source)
    return leaves


def _leaves_in(path: Path, source: Source) -> dict[str, Tree]:
    try:
        with contextlib.closing(type(source)(path, source.options)) as opened:
            leaves = leaves_of(files.tree_of(path, opened))
            return {name: stacking.in_memory(leaf) for name, leaf in leaves.items()}
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise FormatError(f"the step in {path.name} cannot be read ({error})") from error


class _Deferred:
    """An array in one step's file."""

    def __init__(self, path: Path, name: str, array: Array, source: Source) -> None:
        self.shape = array.shape
        self.dtype = array.dtype
        self._name = name
        self._read = functools.partial(_leaves_in, path, source)

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self._read()[self._name][index])
