"""Values to bytes and back, with no files. Each codec has a module, whose class says what it is good for.

To add a codec, write a subclass of `base.Codec` in a module of its own, list it in `CLASSES` here, and give its name
to `fields/field.py`, which says what shapes and dtypes it can hold, and whether it is lossy or sequential.
"""

from episodestore.codecs.base import Codec
from episodestore.codecs.jpeg import Jpeg
from episodestore.codecs.lz4 import Lz4
from episodestore.codecs.png import Png
from episodestore.codecs.raw import Raw
from episodestore.codecs.text import Text
from episodestore.codecs.video import Video
from episodestore.codecs.zstd import Zstd
from episodestore.fields.field import Field

#: By the name that a field gives as its `codec`.
CLASSES: dict[str, type[Codec]] = {
    "raw": Raw,
    "zstd": Zstd,
    "lz4": Lz4,
    "text": Text,
    "jpeg": Jpeg,
    "png": Png,
    "video": Video,
}


def class_of(name: str) -> type[Codec]:
    """Return the class of the codec with this name. Its docstring is its entry in the reference."""
    return CLASSES[name]


def codec_for(field: Field) -> Codec:
    """Return a field's codec. An extra is needed only once a row is coded."""
    return class_of(field.codec)(field)
