"""Trees that lie the other way round: matrices with a column for each step, and pandas tables as JSON."""

import numpy as np

from episodestore.formats.arrays import spelling
from episodestore.formats.arrays.tree import Tree, first_of, is_sequence, shape_of
from episodestore.formats.containers.ambiguity import choice, question, setting
from episodestore.formats.source import Options

SETTINGS = {"time_axis": "'last' for matrices that have a column for each step, or 'first'"}


def with_time_first(options: Options, tree: Tree) -> Tree:
    """Return the tree with a row for each step. Raises if only the last axes of observations and actions agree."""
    answer = choice(options, "time_axis", ("last", "first"))
    if answer:
        return _transposed(tree) if answer == "last" else tree
    group = first_of(tree) if is_sequence(tree) else tree
    if not isinstance(group, dict):
        return tree
    shapes = {role: shape_of(group[key]) for key, role in spelling.roles_of(group).items()}
    seen = shapes.get("obs", shapes.get("state", ()))
    acted = shapes.get("action", ())
    if len(seen) != 2 or len(acted) != 2 or seen[0] == acted[0]:
        return tree
    if seen[1] - acted[1] in (0, 1) and acted[1] > max(seen[0], acted[0]):
        problem = f"observations {seen} and actions {acted} may have time as their last axis"
        raise question(options, problem, [setting("each matrix has a column for each step", "time_axis", "last")])
    return tree


def _transposed(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: _transposed(node) for key, node in tree.items()}
    is_nested_lists = is_sequence(tree) and is_sequence(first_of(tree))
    if len(shape_of(tree)) == 2 and is_nested_lists and len(set(map(len, tree))) == 1:
        return [list(row) for row in zip(*tree)]
    if is_sequence(tree):
        return type(tree)(map(_transposed, tree))
    return np.asarray(tree[:]).T if len(shape_of(tree)) == 2 else tree


def from_pandas_json(content: Tree) -> Tree:
    """Return what `DataFrame.to_json` writes by default, or with orient="split", as columns. All else stays."""
    if not isinstance(content, dict) or not content:
        return content
    if content.keys() - {"index"} == {"columns", "data"} and all(map(is_sequence, content.values())):
        header, rows = content["columns"], content["data"]
        if all(is_sequence(row) and len(row) == len(header) for row in rows):
            return {str(name): [row[index] for row in rows] for index, name in enumerate(header)}
    labels = next(iter(content.values()))
    if not all(isinstance(cells, dict) and list(cells) == list(labels) for cells in content.values()):
        return content
    columns = {name: list(cells.values()) for name, cells in content.items()}
    shapes = [set(map(shape_of, cells)) for cells in columns.values()]
    are_cells = all(len(found) == 1 and len(min(found)) < 2 for found in shapes) and {()} in shapes
    return columns if are_cells and all(map(str.isdecimal, labels)) else content  # Else the numbers are episodes'.
