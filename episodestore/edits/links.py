"""The attr by which a part of a replay buffer's cut episode names the part before it. That is an id."""

import json
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.storage import table
from episodestore.storage.draft import Draft
from episodestore.storage.origins import is_of_buffer
from episodestore.storage.runs import CONTINUES
from episodestore.storage.snapshot import Snapshot


def renumber_link(draft: Draft, copy_ids: Mapping[int, int]) -> None:
    """Point a copy, which still has its origin, at the copy of the part before it, or at none if there is none."""
    if draft.attrs is None or CONTINUES not in draft.attrs or not is_of_buffer(draft.origin):
        return
    attrs = json.loads(draft.attrs)
    before = attrs.get(CONTINUES)
    if type(before) is not int:
        return
    if before in copy_ids:
        attrs[CONTINUES] = copy_ids[before]
    else:
        del attrs[CONTINUES]
    draft.attrs = json.dumps(attrs, ensure_ascii=False) if attrs else None


def are_continued(snapshot: Snapshot) -> Array:
    """Say for each episode whether it is truncated and another links to it. 1.0.0 left no other sign of a cut."""
    records = snapshot.records
    links = (snapshot.attrs(row).get(CONTINUES) for row in set(records[:, table.ATTRS].tolist()))
    is_named = np.isin(records[:, table.ID], [link for link in links if type(link) is int])
    found: Array = is_named & (records[:, table.ENDING] == table.TRUNCATED)
    return found
