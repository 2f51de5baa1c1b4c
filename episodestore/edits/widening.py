"""Letting a store hold episodes with other fields: adding some that may be missing, and making others optional."""

import dataclasses
import functools

from episodestore.edits.copying import checked_copy
from episodestore.edits.fields import check_labels_stay, renew_records
from episodestore.edits.new_arrays import create_arrays, write_field
from episodestore.edits.restore import even_out
from episodestore.errors import UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.field import may_be_missing
from episodestore.fields.signature import Signature, lookup
from episodestore.storage.change import Change
from episodestore.wording import listing


def widen(change: Change, signature: Signature) -> None:
    """Give the store this signature, which `joined` has made of its own. Call it before anything is put.

    A new field costs no rows. One that becomes optional is copied, since its values get rows of their own.
    """
    base = change.base
    if not base.signature:
        change.agree(signature)
    if not base.signature or signature == base.signature:
        return
    check_labels_stay(base, signature)
    written = {}
    for name, field in signature.items():
        if name not in base.signature:
            create_arrays(change, name, field)
        elif field != base.signature[name]:
            written[name] = write_field(change, name, field, functools.partial(checked_copy, base, name, target=field))
    even_out(change.arrays, signature)
    renew_records(change, signature, written, same_content=True)
    added = [name for name in without_clock(signature) if name not in base.signature]
    change.arrays.summary = f"add the fields {listing(added)}, which may be missing"


def make_optional(change: Change, name: str) -> None:
    field = lookup(change.base.fields, name)
    if may_be_missing(field):
        raise UsageError(f"{name!r} may be missing already")
    change.begin_edit(f"make the field {name!r} optional")
    widen(change, change.base.signature | {name: dataclasses.replace(field, optional=True)})
