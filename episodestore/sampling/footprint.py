"""What the plan of one sample tells of all: the keys of a batch, and the memory and the work that it takes."""

from typing import NamedTuple

from episodestore.fields.field import is_mapped, row_bytes
from episodestore.fields.signature import Signature
from episodestore.sampling.entries import Entry, planned_entries
from episodestore.sampling.plan import Plan
from episodestore.sampling.spec import SampleSpec

# Rough memory beyond the values: a sample's anchor and `sample/` keys, and a row's number and masks.
_BYTES_OF_ANCHOR = 128
_BYTES_OF_ROW = 32
# Rough work, in bytes copied: for a sample, a mapped row, an encoded row, and each byte that is decoded.
_COST_OF_ANCHOR = 64
_COST_OF_ROW = 8
_COST_OF_ENCODED_ROW = 1024
_COST_OF_DECODED_BYTE = 8


class Footprint(NamedTuple):
    """See `SampleReader`."""

    entries: dict[str, Entry]
    bytes_per_sample: int
    cost: int


def footprint_of(spec: SampleSpec, plan_of_one: Plan, signature: Signature) -> Footprint:
    entries = planned_entries(plan_of_one, signature)
    entries |= spec.computed_entries()
    size = _BYTES_OF_ANCHOR
    cost = _COST_OF_ANCHOR
    for read in plan_of_one.reads.values():
        field = signature[read.field]
        size += read.rows.size * (_BYTES_OF_ROW + row_bytes(field))
        if is_mapped(field):
            cost += read.rows.size * (_COST_OF_ROW + row_bytes(field))
        else:
            cost += read.rows.size * (_COST_OF_ENCODED_ROW + _COST_OF_DECODED_BYTE * row_bytes(field))
    return Footprint(entries=entries, bytes_per_sample=size, cost=cost)
