"""Values to bytes and back, with no files."""

import importlib

from episodestore.codecs.base import Codec
from episodestore.fields.field import Field

_CLASSES = {
    "zstd": ("compressed", "Zstd"),
    "lz4": ("compressed", "Lz4"),
    "text": ("text", "Text"),
    "jpeg": ("jpeg", "Jpeg"),
    "png": ("png", "Png"),
    "video": ("video", "Video"),
}


def codec_for(field: Field) -> Codec:
    """Return the codec of a field that is not raw. An extra is needed only once a row is coded."""
    module, name = _CLASSES[field.codec]
    codec: Codec = getattr(importlib.import_module(f"{__name__}.{module}"), name)(field)
    return codec
