"""The source that imports a tree of arrays, in whatever container and layout."""

import functools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.arrays import columns, edges, files, folders, items, refusals, roles, spelling, turning
from episodestore.formats.arrays.columns import Piece
from episodestore.formats.arrays.parts import Finder, Part
from episodestore.formats.arrays.tree import Tree, is_sequence, rows_of
from episodestore.formats.containers import hdf5, missing_rows, zarr_arrays
from episodestore.formats.containers.ambiguity import QuestionError
from episodestore.formats.containers.borders import jumps, names
from episodestore.formats.containers.cameras import Cameras, Place
from episodestore.formats.containers.columnar import MAX_ATTR_VALUES, TASK_ATTRS, Columnar
from episodestore.formats.containers.columns import Column, Columns, ending, next_pairs, standard, under
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.source import Ending, Options, SourceEpisode, Unit

#: In these, a table with `actions` at the top keeps the names of its other arrays, as D4RL's `qpos` must.
_TABLE_CONTAINERS = ("npz", "hdf5", "zarr")
_TASKS = (*TASK_ATTRS, "task_description", "task_name", "language", "lang", "prompt")


class Arrays(Columnar):
    """Whatever a script saved: npy, npz, HDF5, Zarr, pickle, joblib, `torch.save`, JSON, Parquet or Arrow, or a folder
    with such a file for each array or each step. Pickles and JSON may be gzip, bz2 or xz. No code in a file is run: an
    object is read as its attributes, a pandas table as its index and columns, and a named tuple as a tuple. npy, npz,
    HDF5 and Zarr are read a block at a time, and the others whole.

    **Episodes** may be files, folders, groups or the items of a list, at any depth; numbered arrays such as
    `actions_3`; lists of arrays of different lengths; a leading axis; or rows end to end, cut as `d4rl` describes.
    Steps may be rows, dicts, tuples, groups or files. Groups named `train` or `test` give the attr `split`, and others
    the attr `group`. Within an episode, an end flag that stays set cuts nothing. Rows that nothing marks are one
    episode, unless the observations jump after every so many steps. A `dones` that is set while the next observations
    go on is read as its opposite. Shuffled or interleaved rows are read whole and sorted, if an episode number and a
    step count give their order. An end flag that only some steps have, such as `TimeLimit.truncated`, is unset in the
    others.

    **Names** are read in any case, and without words such as `expert_` or `_buffer`:

    | Arrays | Become |
    |---|---|
    | `actions`, `acts`, `acs`; else `arm_action` and the like, or `controls` | `action`, `action/arm` |
    | `observations`, `obs`; else a lone `states` | `obs` |
    | else `state`, `qpos`, `image`, `observation.state` and other usual sensors | `obs/<name>` |
    | `next_obs`, `obs2`, `new_state`, `next/observation`; or one more row of observations | the final observation |
    | `rewards`, `rews` | `reward` |
    | `s`, `a`, `r`, `s2`, `d`, or `x` and `u`, together | the same |
    | `obs_0`, `obs_1`, ... with one number a row | one vector |
    | `task`, `instruction`, `language_instruction`, `prompt` | the task |

    In an npz, HDF5 or Zarr table with `actions` at its top, sensors and a `states` with no next ones keep their names.
    Any other array with a row for each step is a field. The rest become attrs, or a field of the episode if they are
    large. Pictures keep their axes, with channels first or last.

    **Tuples** start with the observation. The next observation is the entry that holds the following row's, and the
    action the first of the others. Then a single number is the reward, one flag is `done` (or its opposite, if it is
    mostly set), and two are `terminated` and `truncated`. A first or last step whose action is None or NaN holds only
    an observation.

    **Cameras** in MP4 files or numbered pictures join the table that they lie beside or are named after, if a folder
    is imported and they have a frame for each step. So do the pictures that a column names.
    """

    settings: ClassVar = {
        "columns": "names for arrays or a tuple's entries: 'cmd:action', '0:obs,1:action' or 'data[:3]:obs'; "
        "arrays that get one name are joined",
        "root": "the group or item that holds the episodes, as in 'results/expert'",
        **items.SETTINGS,
        **edges.SETTINGS,
        **turning.SETTINGS,
        **TABLE_SETTINGS,
        **missing_rows.SETTINGS,
    }
    splits = True
    takes_cameras = True

    @classmethod
    def detect(cls, path: Path) -> bool:
        container = files.container_of(path)
        if container is None and not path.is_dir():
            return False
        probe = cls(path, Options())
        with probe.opened:  # Not `close`, so that a file that was read whole stays for the import.
            if container is None:
                return folders.is_one_tree(path, probe)
            if container == "zarr":  # A group of groups is searched like any folder.
                has_actions = any(spelling.role_of(child.name) == "action" for child in path.iterdir())
                return has_actions and not (path / "steps").exists()
            return probe.holds_steps(container)

    def holds_steps(self, container: files.Container) -> bool:
        """Say whether arrays in the file are named as actions or observations."""
        if container == "jsonl" and not refusals.has_episode_lines(self.path):
            return False
        try:
            tree = self._tree
        except Exception:
            if container in _TABLE_CONTAINERS:
                raise
            return False  # It may be anything that lies beside a dataset. Discovery says why if it matters.
        try:
            parts = Finder(self.options).parts(tree)
        except QuestionError:
            return True
        return any(refusals.is_plainly_steps(part, is_text=container == "json") for part in parts)

    def units(self) -> Iterable[Unit]:
        """A unit's `where` is the index of its piece, and its own index in that."""
        for index, piece in enumerate(self.pieces):
            if piece.is_episode and roles.steps_of(piece.columns) <= 0:
                self.note("skipped", "an episode with no steps")
                continue
            try:
                table = self.table(index)
                units = list(table.units(self._prefix(piece, table)))
            except FormatError:
                if len(self.pieces) == 1:
                    raise
                units = [Unit(piece.name, "", 0)]  # Reading it will name the trouble.
            yield from (unit._replace(where=(index, unit.where)) for unit in units)

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        index, within = unit.where
        table = self.table(index)
        piece = self.pieces[index]
        is_own = not self.keeps_names and (len(self.pieces) > 1 or table.layout.episodes == 1)
        episodes = table.read(within, has_own_attrs=is_own)
        if not isinstance(episodes, list):
            return (self._completed(episode, piece, is_own) for episode in episodes)
        (episode,) = episodes
        if not self.keeps_names:
            self._completed(episode, piece, is_own)
        if len(self.pieces) > 1:
            place = Place(number=index, episodes=len(self.pieces))
        else:
            start = table.layout.steps(within).start
            place = Place(number=within, episodes=table.layout.episodes, start=start, rows=table.layout.rows)
        self._cameras.add_to(episode, place)
        return [episode]

    def close(self) -> None:
        files.forget()
        super().close()

    def table(self, index: int) -> Table:
        """Return a piece as a table."""
        if self._last_table is None or self._last_table[0] != index:
            piece = self.pieces[index]
            found = hdf5.written_columns(self, standard(piece.columns))
            zarr_arrays.check_written(self.options, found)
            with refusals.listing_arrays(found):
                self._last_table = (index, self.table_of(found, piece))
        return self._last_table[1]

    def table_of(self, found: dict[str, Column], piece: Piece) -> Table:
        """Return the table of these columns. A format that knows more of them says it here."""
        table = Table(self, found, is_episode=piece.is_episode)
        layout = table.layout
        is_told = self.keeps_names or piece.is_episode or self.options.settings.keys() & {"marks", "max_steps"}
        if is_told or layout.marks or layout.lanes is not None or next_pairs(found) or layout.padding:
            return table
        steps = jumps.period(found, layout.rows)
        if steps is None:
            return table
        self.note("guessed", f"an episode has {steps} steps, since the observations then jump; see --set marks=none")
        return Table(self, found, np.arange(steps, layout.rows + 1, steps))

    def metadata(self, columns: Columns) -> Attrs:
        """Return these arrays as attrs. A large one is listed and left out, unless it may be a sensor's readings."""
        kept = dict(columns)
        for name, column in columns.items():
            is_large = math.prod(column.shape or ()) > MAX_ATTR_VALUES
            if is_large and not self.keeps_names and spelling.role_of(name.rpartition("/")[2]) not in spelling.SEEN:
                self.note("skipped", f"{name!r} {kept.pop(name).shape}: no row for each step, and too much for an attr")
        return super().metadata(kept)

    _last_table: tuple[int, Table] | None = None

    @functools.cached_property
    def pieces(self) -> list[Piece]:
        finder, parts = self._found
        pieces = columns.pieces_of(parts, self, keeps_names=self.keeps_names)
        if not self.keeps_names:
            refusals.check_readable(self.options, parts, pieces)
        shared, attrs = columns.split(finder.shared, self)
        self.attrs.update(attrs | self.metadata(shared))
        if len(pieces) == 1 and (self.keeps_names or not pieces[0].is_episode):
            self.attrs.update(pieces[0].attrs)
        return pieces

    @functools.cached_property
    def keeps_names(self) -> bool:
        """Whether this is one table of arrays with its actions at the top, under a name that every table knows."""
        _, parts = self._found
        if len(parts) != 1 or parts[0].path or files.container_of(self.path) not in _TABLE_CONTAINERS:
            return False
        leaves = standard(parts[0].leaves)
        others = spelling.roles_of({name.partition("/")[0] for name in leaves})
        if "action" in others.values():
            return any(under(name, "action") for name in leaves)
        return files.container_of(self.path) == "npz" and any(under(name, "obs") for name in leaves)

    @functools.cached_property
    def _tree(self) -> Tree:
        is_folder = self.path.is_dir() and files.container_of(self.path) is None
        tree = folders.tree_of(self.path, self) if is_folder else files.tree_of(self.path, self)
        for key in filter(None, self.options.settings.get("root", "").split("/")):
            if is_sequence(tree) and key.isdecimal() and int(key) < len(tree):
                tree = tree[int(key)]
            elif isinstance(tree, dict) and key in tree:
                tree = tree[key]
            else:
                raise UsageError(f"--set root names {key!r}, but there is {refusals.outline(tree)}")
        return tree

    @functools.cached_property
    def _found(self) -> tuple[Finder, list[Part]]:
        tree = turning.with_time_first(self.options, self._tree)
        for takes_any in (False, True):
            finder = Finder(self.options, takes_any=takes_any)
            parts = finder.parts(tree)
            if parts:
                return finder, parts
        raise refusals.no_steps(self._tree)

    @functools.cached_property
    def _cameras(self) -> Cameras:
        return Cameras(self)

    def _prefix(self, piece: Piece, table: Table) -> str:
        """Two files of one episode each may well be equal, and both count."""
        if len(self.pieces) > 1:
            return f"{piece.name}/"
        is_known_by_content = self.keeps_names and files.container_of(self.path) != "npz"
        return "" if is_known_by_content or table.layout.episodes != 1 else f"{self.path.absolute().name}/"

    def _completed(self, episode: SourceEpisode, piece: Piece, is_own: bool) -> SourceEpisode:
        """Return the episode with what lies beside its steps: attrs, large values, its task and its ending."""
        if self.keeps_names:
            return episode
        large = {
            name: column
            for name, column in piece.fixed.items()
            if math.prod(column.shape or ()) > MAX_ATTR_VALUES and column.dtype.kind in "biuf"
        }
        episode.values |= {name: np.asarray(column[:]) for name, column in large.items() if self.options.wants(name)}
        small = {name: column for name, column in piece.fixed.items() if name not in large}
        episode.attrs = (piece.attrs if is_own else {}) | self.metadata(small) | episode.attrs
        told = self.attrs | episode.attrs
        self.report_rate({name.rpartition("/")[2]: value for name, value in told.items()})
        episode.task = episode.task or _task(told, episode)
        episode.ending = episode.ending or _stated_ending(episode.attrs)
        return episode


def _task(attrs: Attrs, episode: SourceEpisode) -> str | None:
    """Return the text under a usual name for the task, if the episode has one throughout."""
    texts = {name.rpartition("/")[2]: value for name, value in attrs.items() if isinstance(value, str)}
    for name, steps in episode.steps.items():
        is_text = isinstance(steps, np.ndarray) and steps.dtype == object and steps.ndim == 1
        if is_text and rows_of(steps) > 0 and (steps == steps[0]).all():
            texts[name.rpartition("/")[2]] = steps[0]
    return next((texts[name] for name in _TASKS if texts.get(name)), None)


def _stated_ending(attrs: Attrs) -> Ending:
    flags = [name for name, value in attrs.items() if value in (True, [True]) and "/" not in name]
    is_timeout = any(map(names.is_timeout, flags))
    is_done = any(map(names.is_done, flags)) and not is_timeout
    return ending(is_done or any(map(names.is_terminal, flags)), is_timeout)
