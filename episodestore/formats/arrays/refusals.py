"""Telling episodes from the other things that such files hold, and refusing what cannot be read without help."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from episodestore.errors import FormatError
from episodestore.formats.arrays import items, roles, spelling
from episodestore.formats.arrays.columns import Piece
from episodestore.formats.arrays.parts import UNNAMED, Part
from episodestore.formats.arrays.tree import Opaque, Tree, described, kind_of, leaves_of, rows_of, shape_of
from episodestore.formats.containers.ambiguity import QuestionError, Reading, question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.columns import Columns, under
from episodestore.formats.source import Options

_FEWEST_UNNAMED_STEPS = 8
_MOST_OFFERED = 4
_LONGEST_LINE = 1 << 28


def is_plainly_steps(part: Part, *, is_text: bool) -> bool:
    """Say whether a part is worth importing unasked. JSON also holds settings, which may well have an `action`."""
    if part.is_positional:  # A pair of vectors is as likely a mean and a deviation.
        seen = next(iter(part.leaves.values()))
        is_table = len(shape_of(seen)) > 1 or (len(part.leaves) > 2 and not is_text)
        return is_table and (part.is_episode or rows_of(seen) >= _FEWEST_UNNAMED_STEPS)
    signs = items.signs_of(part.leaves)
    if signs is None:
        return False
    if signs.action is None:
        return not is_text and any(spelling.role_of(name.partition("/")[0]) == "obs" for name in part.leaves)
    is_alone = not signs.seen and not signs.outcomes and len(shape_of(signs.action)) < 2
    return not is_text or (rows_of(signs.action) > 1 and not is_alone)


def has_episode_lines(path: Path) -> bool:
    """Say whether each line of a JSON Lines file is an episode. With a step a line, it is a log."""
    try:
        with path.open("rb") as file:
            lines = [json.loads(line) for line in itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), b""), 3)]
    except ValueError:
        return False
    signs = [items.signs_of(line) if isinstance(line, dict) else None for line in lines]
    acting = [found for found in signs if found and found.action is not None and found.seen]
    is_matrix = all(len(shape_of(found.seen[0])) > 1 for found in acting)
    return bool(acting) and is_matrix and not items.look_like_steps(acting)


@contextlib.contextmanager
def listing_arrays(columns: Columns) -> Iterator[None]:
    """Add the arrays and their shapes to a question that the block raises."""
    try:
        yield
    except QuestionError as error:
        raise QuestionError(f"{error}  it holds {described(columns)}\n") from None


def outline(tree: Tree) -> str:
    return described(leaves_of(tree if isinstance(tree, dict) else {UNNAMED: tree}))


def no_steps(tree: Tree) -> FormatError:
    if isinstance(tree, Opaque):
        return FormatError(f"it holds a {tree.name!r}, and {tree.reason}; save it again as plain arrays")
    return FormatError(f"found no steps in it; it holds {outline(tree)}")


def check_readable(options: Options, parts: Sequence[Part], pieces: Sequence[Piece]) -> None:
    """Raise if no array has a role, or if observations alone leave open whether their first axis is time."""
    part, piece = max(zip(parts, pieces), key=lambda pair: roles.steps_of(pair[1].columns))
    is_unnamed = UNNAMED in part.leaves and len(part.leaves) == 1 and "columns" not in options.settings
    if is_unnamed or roles.steps_of(piece.columns) < 0:
        problem = f"no array is named as the actions or the observations; it holds {described(part.leaves)}"
        raise question(options, problem, _namings(part))
    acts = any(under(name, "action") and column.shape for name, column in piece.columns.items())
    if not acts and roles.steps_of(piece.columns) < 2:
        raise FormatError(f"found no steps in it; it holds {described(part.leaves)}")
    if piece.is_episode or "episode_axis" in options.settings or acts:
        return
    seen = [column for name, column in piece.columns.items() if under(name, "obs")]
    if seen and all(len(column.shape) == 3 and column.dtype.kind == "f" for column in seen):
        first, second, _ = seen[0].shape
        readings = [
            setting(f"{first} episodes of {second} steps", "episode_axis", 0),
            setting(f"{second} episodes of {first} steps", "episode_axis", 1),
            setting(f"{first} steps", "episode_axis", "none"),
        ]
        raise question(options, f"it has no actions, and holds {described(part.leaves)}", readings)


def _namings(part: Part) -> list[Reading]:
    """Return some ways to name the arrays, for the user to choose from or to change."""
    arrays = [name for name, leaf in part.leaves.items() if rows_of(leaf) > 0 and kind_of(leaf) in "biuf"]
    arrays = [name for name in arrays if not names.row_mark(name)]
    if len(arrays) == 1:
        (name,) = arrays
        return [
            setting("it is all observations", "columns", f"{name}:obs"),
            setting(
                "each row ends in its action (change -1 to minus the number of its entries)",
                "columns",
                f"{name}[:-1]:obs,{name}[-1:]:action",
            ),
        ]
    readings = []
    for action in arrays[::-1][:_MOST_OFFERED]:
        seen = [
            name for name in arrays if name != action and rows_of(part.leaves[name]) >= rows_of(part.leaves[action])
        ]
        named = [f"{name}:obs" if len(seen) == 1 else f"{name}:obs/{name}" for name in seen]
        readings.append(setting(f"{action!r} is the action", "columns", ",".join([f"{action}:action", *named])))
    return readings or [setting("name them yourself", "columns", "NAME:obs,NAME:action")]
