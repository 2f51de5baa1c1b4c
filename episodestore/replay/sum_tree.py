"""A sum tree that is wide and shallow, since its cost is the NumPy calls at each level."""

import numpy as np

from episodestore.aliases import Array

#: A node has 2**_SHIFT children.
_SHIFT = 4
_WIDTH = 1 << _SHIFT
_MOST_TOP_NODES = 8192
# Products with these give a row's running sums and its sum, several times faster than cumsum and sum do.
_RUNNING = np.triu(np.ones((_WIDTH, _WIDTH)))
_ONES = np.ones(_WIDTH)


class SumTree:
    """Draws leaves in proportion to their values. Sums are always taken afresh, so no error builds up.

    It has room for at least `size` leaves, of which the first have `values` and the others 0.
    """

    def __init__(self, values: Array, size: int) -> None:
        depth = 0
        top_nodes = size
        while top_nodes > _MOST_TOP_NODES:
            top_nodes >>= _SHIFT
            depth += 1
        self.leaves = np.zeros((top_nodes + 1) * _WIDTH**depth)
        self.leaves[: len(values)] = values
        self._levels = [self.leaves]
        for _ in range(depth):
            self._levels.append(self._levels[-1].reshape(-1, _WIDTH) @ _ONES)
        #: Each level but the top, with a row of children for each parent.
        self._children = [level.reshape(-1, _WIDTH) for level in self._levels[:-1]]
        self._least = -1.0
        self._least_leaf = 0

    def set(self, leaves: Array, values: Array | float) -> None:
        self.leaves[leaves] = values
        if len(leaves):
            leaf = leaves.item(self.leaves.take(leaves).argmin())
            least = self.leaves.item(leaf)
            if 0 < least <= self._least:
                self._least = least
                self._least_leaf = leaf
        nodes = leaves
        for children, parents in zip(self._children, self._levels[1:]):
            nodes = nodes >> _SHIFT
            parents[nodes] = children.take(nodes, 0).dot(_ONES)

    def least(self) -> float:
        """Return the smallest value above 0, if any. It is searched for only when the leaf that had it has changed."""
        if not self._least or self.leaves.item(self._least_leaf) != self._least:
            self._least_leaf = int(np.where(self.leaves > 0, self.leaves, np.inf).argmin())
            self._least = self.leaves.item(self._least_leaf)
        return self._least

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return leaves, one from each of `count` equal parts of the total, nearly in ascending order."""
        chances = rng.random((len(self._levels), count))
        edges = self._levels[-1].cumsum()
        part = edges.item(-1) / count * (1 - 1e-15)
        nodes: Array = edges.searchsorted((chances[0] + np.arange(count)) * part, "right")
        for children, chance in zip(self._children[::-1], chances[1:]):
            running = children.take(nodes, 0).dot(_RUNNING)
            nodes <<= _SHIFT
            nodes += (running > (chance * running[:, -1])[:, None]).argmax(1)
        # Rounding can land on an empty leaf, very rarely.
        return nodes if self.leaves.take(nodes).all() else self.draw(count, rng)
