"""Reading image files and video packets as the store holds them, undecoded."""

from episodestore.aliases import Array
from episodestore.arrays.encoded import EncodedReader
from episodestore.codecs import codec_for
from episodestore.codecs.base import MediaCodec
from episodestore.fields.field import may_be_missing
from episodestore.formats.exporting.presence import placed
from episodestore.storage.extent import first_row
from episodestore.store.episode import Episode, record_of, snapshot_of


def stored_rows(episode: Episode, name: str, steps: Array) -> Array:
    """Return the rows of a field's own array that these steps read: NO_ROW for one that has no value."""
    field = snapshot_of(episode).fields[name]
    if may_be_missing(field):
        return placed(episode, name, steps).rows
    return first_row(field, record_of(episode)) + steps


def stored_file(episode: Episode, name: str, row: int) -> bytes:
    """Return the image file or the video packet in one of those rows. A resized image is encoded anew."""
    snapshot = snapshot_of(episode)
    reader = snapshot.values(name)
    if name in snapshot.resized:
        [picture] = reader.read(row, row + 1)
        return bytes(MediaCodec.unwrap(codec_for(snapshot.fields[name]).encode(picture)))
    assert isinstance(reader, EncodedReader)
    return bytes(MediaCodec.unwrap(reader.chunk(row)))
