"""Which of the codecs that the user asked for a field gets."""

from episodestore.errors import SignatureError
from episodestore.fields.field import Field, is_lossy, is_media
from episodestore.fields.roles import is_colour_camera, is_picture
from episodestore.fields.signature import with_codec


def suits(name: str, field: Field, codec: str) -> bool:
    """Say whether a glob may give the field this codec.

    A lossy one is for colour cameras alone: one channel may be a segmentation or depth whose name does not tell.
    """
    try:
        coded = with_codec(name, field, codec.partition(":")[0])
    except SignatureError:
        return False
    if is_lossy(coded):
        return is_colour_camera(field, name)
    return is_picture(field, name) or not is_media(coded)
