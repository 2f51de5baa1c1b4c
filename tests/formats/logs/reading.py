"""Reading a log that is given as text."""

import re

import numpy as np
import pytest

from episodestore.errors import FormatError
from episodestore.formats.logs.reader import Logs
from tests.formats.reading import episodes


def read(tmp_path, text, **options):
    file = tmp_path / "log.csv"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return episodes(Logs, file, **options)


def column(found, name):
    return [[np.asarray(value).tolist() for value in episode.steps[name]] for episode in found]


def refused(tmp_path, text, cause, **options):
    with pytest.raises(FormatError, match=re.escape(cause)):
        read(tmp_path, text, **options)
