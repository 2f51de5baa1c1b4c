"""Reading a source through its format alone, with no store."""

import contextlib
import io

import numpy as np
from PIL import Image

from episodestore.errors import FormatError
from episodestore.formats.source import Options
from episodestore.formats.streams import blank, held
from tests.formats.damage import damaged


def episodes(format, path, **options):
    """Return the format's episodes, with every lazy field read, and each stream among the steps too."""
    found = []
    with contextlib.closing(format(path, Options(**options))) as source:
        for episode in (episode for unit in source.units() for episode in source.read(unit)):
            episode.steps = {name: list(values) for name, values in episode.steps.items()}
            for name, stream in episode.streams.items():
                episode.steps[name] = list(held(stream, episode.times_ns, blank(source.fields[name])))
            found.append(episode)
    return found


def refusals(format, path, file, count, wrap=bytes, data=None):
    """Damage `file` in `count` ways, and return how many are refused. Any other error fails the test."""
    refused = 0
    for copy in damaged(data or file.read_bytes(), count):
        file.write_bytes(wrap(copy))
        try:
            episodes(format, path)
        except FormatError:
            refused += 1
    return refused


def encoded(pixels, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, format)
    return file.getvalue()


def total(store, name):
    return sum(np.sum(episode[name], dtype=np.float64) for episode in store)
