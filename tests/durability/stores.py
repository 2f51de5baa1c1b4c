"""Small stores, and their content as plain values."""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import zarr

import episodestore as es
from episodestore.fields.field import may_be_missing
from episodestore.io import files

SIGNATURE = {"obs": es.Field((2,), "int32"), "note": es.Field((), "str")}
#: Set this to try every kind of fault at every call, and many more sequences and mutations. It takes minutes.
THOROUGH = bool(os.environ.get("EPISODESTORE_THOROUGH"))
WINDOWS = sys.platform == "win32"


def episode(number, length=3, signature=SIGNATURE, **more):
    """Return `add_episode`'s arguments, with values that no other number has."""

    def value(field, step):
        mark = 100 * number + step + 1
        return f"é{mark}" if field.dtype.kind == "U" else np.full(field.shape, mark).astype(field.dtype)

    fields = [(name, field) for name, field in signature.items() if not field.stream]
    return {
        "steps": {name: [value(f, step) for step in range(length)] for name, f in fields if not f.per_episode},
        "final": {name: value(f, length) for name, f in fields if f.observation or name == "obs"},
        "values": {name: value(f, 50) for name, f in fields if f.per_episode},
        "task": f"task {number % 2}",
        "key": f"key {number}",
        "attrs": {"number": number},
    } | more


def build(path, lengths=(3, 4), signature=SIGNATURE, shard_steps=8, first=0):
    with no_syncs(), es.Writer(path, signature, shard_steps=shard_steps, attrs={"fps": 10}) as writer:
        writer.extend(episode(first + number, length, signature) for number, length in enumerate(lengths))
    return path


def plain(found, names=None):
    """Return all that an episode holds."""
    names = list(found) if names is None else names
    ragged = [f"mask/{name}" for name in names if found._snapshot.signature[name].ragged]
    return {
        "id": found.id,
        "fields": {name: np.asarray(found[name]).tolist() for name in names + ragged},
        "final": {name: np.asarray(value).tolist() for name, value in (found.final or {}).items()},
        "ending": "terminated" if found.terminated else "truncated" if found.truncated else "none",
        "task": found.task,
        "key": found.key,
        "attrs": found.attrs,
    }


def contents(store):
    store = store if isinstance(store, es.Store) else es.open(store)
    return [plain(found) for found in store]


def tree(path):
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def payload_files(path):
    """Return each file of steps or values by what it is and holds, since an edit can move it to another folder."""
    folders = ("steps", "values", "lengths", "history/kept")
    shards = [file for folder in folders for file in Path(path, folder).rglob("c.*")]
    ledgers = {layout[0] for name, layout in commit_of(path)["arrays"].items() if _is_old_ledger(path, name)}
    files_ = [file for file in shards if file.parent.relative_to(path).as_posix() not in ledgers]
    # On Windows, a shard that may still grow moves as a copy.
    return {(None if WINDOWS else file.stat().st_ino, file.read_bytes()) for file in files_}


def _is_old_ledger(path, name):
    field = commit_of(path).get("kept", {}).get(name, {})
    return field.get("dtype") == "int64" and field["shape"] > [13]


def commit_of(path):
    return json.loads(Path(path, "_store/commit.json").read_bytes())


def forge(path, commit):
    """Replace the commit by one whose CRC is right."""
    rest = json.dumps({name: value for name, value in commit.items() if name != "crc32"})[1:].encode() + b"\n"
    Path(path, "_store/commit.json").write_bytes(b'{"crc32": "%08x", ' % zlib.crc32(rest) + rest)


def flip(file, at, bits=0x10):
    with open(file, "r+b") as out:
        out.seek(at)
        byte = out.read(1)[0]
        out.seek(at)
        out.write(bytes([byte ^ bits]))


def flip_value(file, number, step=0):
    """Damage one value of `obs` in the shard that holds it."""
    flip(file, Path(file).read_bytes().index(np.full(2, 100 * number + step + 1, "<i4").tobytes(), 4096))


@contextlib.contextmanager
def no_syncs():
    """For tests that cut no power."""
    with mock.patch.object(files, "_flush", lambda descriptor: None):
        yield


@contextlib.contextmanager
def quick_folder():
    """A folder in memory where there is one: these tests make and remove files by the hundred thousand."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=WINDOWS) as folder:
        yield Path(folder).resolve()


def some(items, most):
    """Return all of a long list in a thorough run, and else a seeded choice."""
    return items if THOROUGH or len(items) <= most else random.Random(0).sample(items, most)


def python(code, *arguments, **options):
    """Start a process that has `es`, `np`, `os`, `sys`, `stores` and the `path` that is its first argument."""
    head = "import os, sys, numpy as np, episodestore as es; from tests.durability import stores; path = sys.argv[1]\n"
    command = [sys.executable, "-c", head + code, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes, **options)


def output(code, *arguments):
    with python(code, *arguments) as process:
        text = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return text


def check_with_zarr(path):
    """Assert that zarr-python finds each field's steps at its usual path, and no other array there."""
    group = zarr.open_group(path, mode="r")
    store = es.open(path)
    arrays = commit_of(path)["arrays"]
    assert len(dict(group.members(max_depth=None))) >= len(arrays)
    in_steps = [name for name, field in store.signature.items() if not (field.per_episode or may_be_missing(field))]
    paths = {name: arrays[f"steps/{name}"][0] for name in in_steps}
    members = group["steps"].members(max_depth=None) if paths else ()
    assert {f"steps/{name}" for name, member in members if isinstance(member, zarr.Array)} == set(paths.values())
    for name, where in paths.items():
        is_plain = re.fullmatch("[a-z_/0-9]+", name) and name.upper() not in paths
        assert where == f"steps/{name}" or not is_plain
        if store.signature[name].codec != "video":
            rows = group[where][:]
            for found, start in zip(store, store.episodes["start"]):
                assert rows[start : start + len(found)].tolist() == found[name].tolist()
