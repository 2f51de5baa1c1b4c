"""The zarr.json files. They are written for other readers: episodestore itself goes by the commit."""

import json
import os
import re

from episodestore.aliases import Json
from episodestore.arrays.layout import Layout
from episodestore.io import files
from episodestore.io.folder import Folder

NAME = "zarr.json"
GROUP = b'{"zarr_format": 3, "node_type": "group", "attributes": {}}\n'
#: The attribute that ties an array's zarr.json to its layout.
UID_ATTRIBUTE = "episodestore_uid"

_BEFORE_COUNT = b'{"shape": ['
_COUNT_WIDTH = 20
_MOST_BYTES = 64 << 20
_ESSENTIAL_KEYS = ("zarr_format", "node_type", "data_type", "chunk_grid", "chunk_key_encoding")


def render(layout: Layout) -> bytes:
    """Return an array's zarr.json. Its row count comes first and is padded, so it can change in place."""
    text = json.dumps(_document(layout)).encode()
    return re.sub(rb"\d+", _padded_count(layout), text, count=1) + b"\n"


def _document(layout: Layout) -> dict[str, Json]:
    row = layout.codec.metadata()
    edges = [max(1, edge) for edge in row.shape]
    sharding = {
        "chunk_shape": [layout.chunk_rows, *edges],
        "codecs": row.codecs,
        # Without a checksum, and at the start, the index lets a shard grow in place.
        "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "index_location": "start",
    }
    return {
        "shape": [layout.stop, *row.shape],
        "zarr_format": 3,
        "node_type": "array",
        "data_type": row.data_type,
        "fill_value": row.fill_value,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [layout.shard_rows, *edges]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": row.attributes | {UID_ATTRIBUTE: f"{layout.uid:x}"},
    }


def _padded_count(layout: Layout) -> bytes:
    return str(layout.stop).encode().rjust(_COUNT_WIDTH)


def update_shape(folder: Folder, layout: Layout) -> None:
    """Bring an array's zarr.json up to its committed rows, or write it again if it is lost."""
    name = f"{layout.path}/{NAME}"
    count = _padded_count(layout)
    try:
        head = folder.read(name, len(_BEFORE_COUNT) + _COUNT_WIDTH)
    except FileNotFoundError:
        head = b""
    if head == _BEFORE_COUNT + count:
        return
    path = folder.locate(name)
    if head.startswith(_BEFORE_COUNT + b" ") and files.is_private(path):
        # Replacing the file would cost an fsync for each array in each commit.
        files.write(path, [(len(_BEFORE_COUNT), count)])
    else:
        files.put(path, render(layout))


def make_groups(folder: Folder, path: str) -> list[str]:
    """Make an array's folder and the groups above it. Return the folders that now need a sync."""
    folders = [folder.path]
    for part in path.split("/"):
        parent = folders[-1]
        if not is_group(Folder(parent), ""):
            files.put(os.path.join(parent, NAME), GROUP)
        child = os.path.join(parent, part)
        files.make_folder(child)
        folders.append(child)
    return folders


def read(folder: Folder, path: str) -> dict[str, Json]:
    """Return the zarr.json of an array or a group, which is empty if it is missing or damaged."""
    name = f"{path}/{NAME}".lstrip("/")
    try:
        return dict(json.loads(folder.read(name, _MOST_BYTES)))
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return {}


def is_group(folder: Folder, path: str) -> bool:
    """Say whether Zarr takes this path, which is "" for the store itself, for a group."""
    return read(folder, path).get("node_type") == "group"


def describes(folder: Folder, layout: Layout) -> bool:
    """Say whether an array's zarr.json tells the truth about its rows. Their number may lag the commit, or be newer."""
    written = read(folder, layout.path)
    wanted = _document(layout)
    shape = written.get("shape")
    if not isinstance(shape, list) or shape[1:] != wanted["shape"][1:]:
        return False
    return all(written.get(key) == wanted[key] for key in _ESSENTIAL_KEYS)
