"""The labels on an imported episode's steps: those that the user wants, checked against the store's fields."""

from episodestore.errors import FormatError, SignatureError
from episodestore.fields.signature import Signature
from episodestore.formats.source import Source, SourceEpisode
from episodestore.storage.labels import label
from episodestore.storage.segments import Segments, check_label_name, overlaid


def wanted_segments(episode: SourceEpisode, source: Source) -> Segments:
    """Return the reader's segments under the options, in order and with no overlap."""
    length = episode.length
    wanted: Segments = {}
    for name in filter(source.options.wants, episode.segments):
        segments = wanted.setdefault(source.options.renamed(name), [])
        for start, stop, text in episode.segments[name]:
            if not 0 <= start < stop <= length:
                raise FormatError(
                    f"it has {length} steps, but a label {name!r} on steps {start}:{stop}; leave it out with --exclude"
                )
            is_in_order = not segments or segments[-1].stop <= start
            touched = slice(-1, None) if is_in_order else slice(None)
            segments[touched] = overlaid(segments[touched], int(start), int(stop), label(text, f"a label {name!r}"))
    return {name: segments for name, segments in wanted.items() if segments}


def drop_unstorable(episode: SourceEpisode, signature: Signature, source: Source) -> None:
    """Take out the labels whose names a store with these fields cannot have."""
    kept = {}
    for name in episode.segments:
        try:
            check_label_name(signature, name)
        except SignatureError:
            source.note("skipped", f"the labels {name!r}, whose name the store's fields do not allow")
        else:
            kept[name] = episode.segments[name]
    episode.segments = kept
