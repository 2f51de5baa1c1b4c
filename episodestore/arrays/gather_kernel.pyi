from episodestore.aliases import Array

def take_runs(source: Array, row_bytes: int, firsts: Array, out: Array, /) -> None:
    """Fill `out` with equal runs of bytes, one from each of these rows of `source`. All three are C-contiguous."""
