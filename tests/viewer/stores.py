"""Stores whose every value can be told from its episode and its step."""

import base64
import io

import numpy as np

import episodestore as es
from episodestore.storage.change import changing

MARKUP = '<img src=x onerror="document.title=\'run\'"> it\'s $(touch ran) `touch ran` "!" ünï'
TASKS = ("open jar", "close jar", MARKUP)
LENGTHS = (12, 30, 5, 21, 8, 17)
SIGNATURE = {
    "obs/camera": es.Field((16, 24, 3), "uint8"),
    "obs/depth": es.Field((16, 16), "uint16", codec="zstd"),
    "obs/state": es.Field((20,), "float32"),
    "action": es.Field((2,), "float32", names=("dx", "<i>dy</i>")),
    "time": es.Field((), "int64"),
    "subtask": es.Field((), "str"),
    "plan": es.Field((3, 2), "float32", ragged=True),
    "goal": es.Field((2,), "int16", per_episode=True),
}
EPOCH = 1_700_000_000_000_000_001


def observed(number, step):
    return {
        "obs/camera": np.full((16, 24, 3), (number, step, 200), np.uint8),
        "obs/depth": (np.arange(256).reshape(16, 16) * (1 + step)).astype(np.uint16),
        "obs/state": np.arange(20, dtype=np.float32) + 100 * step,
    }


def add(writer, number, length):
    """Even episodes terminate, with a final observation."""
    with writer.episode(task=TASKS[number % 3]) as episode:
        for step in range(length):
            values = {"action": [number, step + 0.5], "time": EPOCH + step, "plan": np.ones((step % 4, 2))}
            episode.add(observed(number, step) | values | {"subtask": MARKUP if step > 3 else "reach"})
        even = number % 2 == 0
        attrs = {"success": number % 4 != 1, "<b>by</b>": "<u>me</u>"}
        final = observed(number, length) if even else None
        episode.end(final=final, terminated=even, attrs=attrs, values={"goal": [number, 7]})


def make(path):
    with es.Writer(path, SIGNATURE, attrs={"fps": 50}) as writer:
        for number, length in enumerate(LENGTHS):
            add(writer, number, length)
    return es.open(path)


def repeated(path, count):
    """Grow a store's table with records that share its episodes' steps, which is far quicker than writing more."""
    snapshot = es.open(path)._snapshot
    entries = [(record[1:], snapshot.checksums(at)) for at, record in enumerate(snapshot.records.tolist())]
    with changing(snapshot.folder, None) as change:
        for id_ in range(len(entries), count):
            record, checksums = entries[id_ % len(entries)]
            change.put([id_, *record], checksums)
        change.arrays.next_id = count
    return es.open(path)


def pixels(url):
    from PIL import Image

    with Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as image:
        return np.asarray(image.convert("RGB"))
