"""Finding the one field that holds all the values which a leaf takes in a bag."""

import numpy as np

from episodestore.aliases import Dtype
from episodestore.errors import FormatError
from episodestore.fields.field import Field, Kind
from episodestore.formats.ros.leaves import Listed, Named, Value
from episodestore.formats.ros.pictures import Picture
from episodestore.formats.source import natural

_LEAST_LIST_ROOM = 64
_COMPRESSED_FROM = 1 << 16


class Forms:
    """The shapes, dtypes and names that one leaf has had."""

    def __init__(self) -> None:
        self.is_list = False
        self.kind: Kind | None = None
        #: When each named entry first came.
        self.names: dict[str, int] = {}
        self._arrays: set[tuple[tuple[int, ...], Dtype]] = set()
        self._pictures: dict[Field, int] = {}  # Each with the time at which it first came.
        self._are_joints = False

    @property
    def is_picture(self) -> bool:
        return bool(self._pictures)

    def add(self, value: Value, time: int) -> bool:
        """Take note of a value, and say whether it tells something that was unknown until now."""
        if isinstance(value, Named):
            known = len(self.names)
            for name in value.entries:
                self.names.setdefault(name, time)
            self._are_joints = value.joints
            return len(self.names) > known
        is_first = not self._arrays and not self._pictures
        if isinstance(value, Picture):
            self._pictures.setdefault(value.field, time)
            self.kind = value.kind
            return is_first
        if isinstance(value, Listed):
            self.is_list = True
            self._arrays.add((value.rows.shape, value.rows.dtype))
            return False  # Until now the list was empty.
        array = np.asarray(value, object if isinstance(value, str) else None)
        self._arrays.add((array.shape, array.dtype))
        return is_first

    def field(self) -> Field | None:
        """Return the field, or None if the leaf was always empty. Raise FormatError if none holds every value."""
        if self._pictures:
            return self._picture_field()
        filled = [(shape, dtype) for shape, dtype in self._arrays if 0 not in shape]
        if self.names and filled:
            raise FormatError("some messages name its entries and some do not")
        if self.names:
            names = sorted(self.names, key=natural) if self._are_joints else list(self.names)
            return Field((len(names),), "float64", names=names)
        if not filled:
            return None
        return self._array_field({shape for shape, _ in filled}, {dtype for _, dtype in filled})

    def _picture_field(self) -> Field:
        first, *others = self._pictures
        if others:
            raise FormatError(f"it changes from {first} to {others[0]} at {self._pictures[others[0]]}")
        return first

    def _array_field(self, shapes: set[tuple[int, ...]], dtypes: set[Dtype]) -> Field:
        texts = {dtype.kind == "O" for dtype in dtypes}
        if len(texts) > 1 or len({(len(shape), shape[1:]) for shape in shapes}) > 1:
            raise FormatError("its type or shape changes between messages")
        is_text = texts.pop()
        dtype = "str" if is_text else np.result_type(*dtypes)
        largest = max(shapes)
        varies = bool(largest) and len({shape for shape, _ in self._arrays}) > 1
        if self.is_list:
            largest = (_list_room(largest[0]), *largest[1:])
        is_compressed = not is_text and (self.is_list or np.prod(largest) >= _COMPRESSED_FROM)
        return Field(largest, dtype, ragged=varies or self.is_list, codec="zstd" if is_compressed else None)


def _list_room(longest: int) -> int:
    """Return a power of two with room to spare, since the next bag's lists and clouds may be a little longer."""
    return max(_LEAST_LIST_ROOM, 1 << (longest + longest // 4).bit_length())
