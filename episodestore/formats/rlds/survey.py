"""What one record cannot tell of its dataset. A damaged record is passed over here, and reported when it is read."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from episodestore.errors import FormatError
from episodestore.formats.rlds import columns, last_row
from episodestore.formats.rlds.example import Example
from episodestore.formats.rlds.features import Feature
from episodestore.formats.rlds.shards import Record, read_record, records, shards_at

_SAMPLED_RECORDS = 16
_SAMPLED_BYTES = 64 << 20


def last_rows_are_steps(folder: Path, features: Sequence[Feature]) -> bool:
    """Say whether one of the dataset's first records has a real is_last row. A zero in another's is then real too."""
    bytes_read = 0
    for record in itertools.islice(_records(folder), _SAMPLED_RECORDS):
        with contextlib.suppress(FormatError):
            example = Example(read_record(folder, record))
            length = columns.count_rows(features, example)
            is_marked = length > 0 and last_row.is_marked(last_row.read_flags(features, example, length))
            if is_marked and last_row.has_action_or_reward(features, example, length):
                return True
        bytes_read += record.size or 0
        if bytes_read > _SAMPLED_BYTES:
            break
    return False


def value_lengths(folder: Path, varying: Sequence[Feature]) -> dict[str, set[int]]:
    """Return, by name, every length that these features' values have. It reads the whole dataset."""
    lengths: dict[str, set[int]] = {feature.name: set() for feature in varying}
    for record in _records(folder) if varying else ():
        with contextlib.suppress(FormatError):
            example = Example(read_record(folder, record))
            for feature in varying:
                lengths[feature.name] |= columns.value_lengths(feature, example)
    return lengths


def _records(folder: Path) -> Iterator[Record]:
    for shard in shards_at(folder):
        yield from records(folder, shard)
