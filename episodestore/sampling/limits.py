"""How large a sample and a batch may be, so that an absurd size is refused before it exhausts memory."""

import os
import sys

from episodestore.arguments import whole_number
from episodestore.errors import UsageError

#: The most steps of one field in one sample.
MOST_STEPS = 1_000_000
#: Up to this many bytes, the system is not asked how much memory there is.
_SURELY_FITS = 64 << 20


def steps_in_sample(value: int, what: str) -> int:
    """Return the checked length of a window, a stack, a chunk or a sequence."""
    steps = whole_number(value, what, 1)
    if steps > MOST_STEPS:
        raise UsageError(f"{what} may be at most {MOST_STEPS:,} steps, got {steps:,}; use a smaller one")
    return steps


def check_batch(count: int, sample_bytes: int, what: str, *, at_once: int = 1) -> None:
    """Raise unless `at_once` batches of `count` samples fit in the memory that this process may have."""
    size = count * sample_bytes
    if size <= _SURELY_FITS:
        return
    most = _memory() // at_once
    if size > most:
        raise UsageError(
            f"{what}: a batch of {count:,} samples of {sample_bytes:,} bytes takes {size / 1e9:,.1f} GB, and this "
            f"process has room for {most / 1e9:,.1f} GB; take fewer samples at a time, or fewer steps in each"
        )


def _memory() -> int:
    """Return the machine's memory, or the limit on this process if that is less."""
    if sys.platform == "win32":
        return sys.maxsize  # Windows does not promise memory that it lacks, so NumPy refuses at once.
    import resource  # Windows has none.

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([physical, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
