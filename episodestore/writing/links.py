"""The attr by which a part of a cut episode names the part before it. That is an id, which a merge changes."""

import functools

from episodestore.storage import runs, table
from episodestore.storage.draft import Draft
from episodestore.storage.segments import attrs_text, parse_attrs
from episodestore.storage.snapshot import Snapshot


class Links:
    """Those among one source's episodes, as they are copied in order."""

    def __init__(self, source: Snapshot) -> None:
        self._source = source
        #: By their ids in the source, those of the whole episodes that have been copied.
        self.new_ids: dict[int, int] = {}

    def renumber(self, draft: Draft) -> None:
        """Point a draft, which still has its origin, at the copy of the part before it, or at none if there is none."""
        if draft.attrs is None or runs.CONTINUES not in draft.attrs:
            return
        attrs, segments = parse_attrs(draft.attrs)
        before = attrs.get(runs.CONTINUES)
        if type(before) is not int or not self._is_link(draft, before):
            return
        if before in self.new_ids:
            attrs[runs.CONTINUES] = self.new_ids[before]
        else:
            del attrs[runs.CONTINUES]
        draft.attrs = attrs_text(attrs, segments, self._source.folder.path)

    def _is_link(self, draft: Draft, before: int) -> bool:
        """A user's attr may have the same name. A buffer's part before is truncated, unless it has been evicted."""
        return before in self._truncated_ids or runs.is_mark(draft.origin)

    @functools.cached_property
    def _truncated_ids(self) -> set[int]:
        records = self._source.records
        return set(records[records[:, table.ENDING] == table.TRUNCATED, table.ID].tolist())
