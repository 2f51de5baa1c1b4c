"""Episodes' attributes as columns. Each row is parsed once, so after an edit only the new rows cost anything."""

import hashlib
import threading
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.inspect.attributes import SortKey, attrs_texts, sort_key
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import parse_attrs
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot

#: The characters that are kept of a text, since every episode's is kept. A hash stands for the rest.
_LONGEST_KEY = 200
_UNREAD = -1


class Column(NamedTuple):
    """Episodes often share a value, so it is judged once: `codes` has each episode's position in `keys`."""

    keys: list[SortKey | None]
    codes: Array


def cell_key(value: Json) -> SortKey | None:
    """Return what a value is compared by. Long texts are ordered by their starts, and equal only if all is."""
    key = sort_key(value)
    if key and isinstance(key.value, str) and len(key.value) > _LONGEST_KEY:
        rest = hashlib.blake2b(key.value.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        return SortKey(is_text=True, value=key.value[:_LONGEST_KEY] + rest)
    return key


class _Values:
    """One attribute: a code for each distinct value, and the code that each parsed text has."""

    def __init__(self) -> None:
        self.code_of_key: dict[SortKey | None, int] = {}
        self.codes = np.empty(0, np.int64)


class AttrsIndex:
    """Serves every commit that `fits`, and any thread. It only grows."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._uid = _attrs_uid(snapshot)
        self._lock = threading.Lock()
        self._parsed: list[dict[str, SortKey | None]] = []
        #: For each row, its position in `_parsed`. The row -1, which is no attrs, comes first.
        self._text_of_row = np.empty(0, np.int64)
        #: Each distinct list of names has a number, and each parsed text one of those.
        self._name_lists: dict[tuple[str, ...], int] = {}
        self._name_list_of_text: list[int] = []
        self._values: dict[str, _Values] = {}

    def fits(self, snapshot: Snapshot) -> bool:
        """A compaction makes a new array, with other rows."""
        return self._uid == _attrs_uid(snapshot)

    def names(self, episodes: Selection) -> set[str]:
        """Return the attributes that any of these episodes has."""
        with self._lock:
            texts = self._texts(episodes)
            used = np.unique(np.array(self._name_list_of_text, np.int64)[texts]).tolist()
            name_lists = list(self._name_lists)
        return {name for number in used for name in name_lists[number]}

    def column(self, episodes: Selection, name: str) -> Column:
        with self._lock:
            texts = self._texts(episodes)
            values = self._values.setdefault(name, _Values())
            known = values.code_of_key
            new = [known.setdefault(attrs.get(name), len(known)) for attrs in self._parsed[len(values.codes) :]]
            values.codes = np.append(values.codes, np.array(new, np.int64))
            used, codes = np.unique(values.codes[texts], return_inverse=True)
            keys = list(known)
            if not any(keys):  # Keep nothing of a name that was mistyped.
                del self._values[name]
        return Column(keys=[keys[code] for code in used.tolist()], codes=codes)

    def _texts(self, episodes: Selection) -> Array:
        """Return each episode's position in `_parsed`, after reading those that have none."""
        places = episodes.column("attrs") + 1
        lacking = int(places.max(initial=0)) + 1 - len(self._text_of_row)
        if lacking > 0:
            self._text_of_row = np.append(self._text_of_row, np.full(lacking, _UNREAD))
        unread = np.unique(places[self._text_of_row[places] == _UNREAD])
        numbers: dict[str, int] = {}
        for place, text in zip(unread.tolist(), attrs_texts(episodes.snapshot, unread - 1)):
            if text not in numbers:
                numbers[text] = self._parse(text)
            self._text_of_row[place] = numbers[text]
        return np.asarray(self._text_of_row[places])

    def _parse(self, text: str) -> int:
        attrs = {name: cell_key(value) for name, value in parse_attrs(text)[0].items()}
        self._parsed.append(attrs)
        self._name_list_of_text.append(self._name_lists.setdefault(tuple(attrs), len(self._name_lists)))
        return len(self._parsed) - 1


def _attrs_uid(snapshot: Snapshot) -> int | None:
    layout = snapshot.commit.arrays.get(ATTRS)
    return layout.uid if layout else None
