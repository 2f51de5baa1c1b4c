"""A disk that can fail, and that knows what a power cut would leave of it.

It stands in for the `os` module inside episodestore.io.files, the one place that changes files. Every call
reaches the real folder too, except fsync, which only the model needs.
"""

import contextlib
import errno
import os
import types
from unittest import mock

from episodestore.io import files, windows

SECTOR = 512


class Crash(BaseException):
    """The process is dead: no call of its clean-up reaches the disk."""


class Node:
    """A file's bytes or a folder's entries: as last synced, as they are now, and the changes between."""

    def __init__(self, content):
        self.synced, self.now, self.pending = content, content, []

    def change(self, change):
        self.now = _applied(self.now, change)
        self.pending.append(change)

    def after_power_cut(self, random):
        """Without `random`, no unsynced change survives. With it, any sector and any entry may, in any order."""
        content = self.synced
        for change in self.pending if random else ():
            parts = [change]
            if isinstance(change, tuple) and change[1] is not None:
                at, data = change
                edges = [at, *range(at - at % SECTOR + SECTOR, at + len(data), SECTOR)]
                parts = [(edge, data[edge - at : edge - at + SECTOR - edge % SECTOR]) for edge in edges]
            for part in parts:
                content = _applied(content, part) if random.random() < 0.6 else content
        return content


def _applied(content, change):
    if isinstance(content, dict):
        return {name: node for name, node in (content | change).items() if node}
    at, data = change
    return content[:at] if data is None else content[:at].ljust(at, b"\0") + data + content[at + len(data) :]


class Disk:
    """Everything under `root` starts out durable. `before(call)` runs ahead of each call that changes something."""

    def __init__(self, root, before=lambda call: None):
        self.root, self.before, self.calls = os.path.realpath(root), before, []
        self._top, self._opened = self._load(self.root, {}), {}

    def _load(self, path, seen):
        if os.path.isdir(path):
            return Node({name: self._load(os.path.join(path, name), seen) for name in os.listdir(path)})
        with open(path, "rb") as file:
            return seen.setdefault(os.stat(path).st_ino, Node(file.read()))

    def __getattr__(self, name):
        return getattr(os, name)

    @contextlib.contextmanager
    def mounted(self):
        shared = types.SimpleNamespace(open_shared=self._open_shared)
        with mock.patch.multiple(files, os=self, _flush=self.fsync, windows=shared):
            yield self

    @contextlib.contextmanager
    def unmounted(self):
        """Let the block work on folders elsewhere."""
        with mock.patch.multiple(files, os=os, _flush=lambda descriptor: None, windows=windows):
            yield

    def image(self, power_cut=False, random=None):
        """Return {path: (file identity, bytes), or None for a folder}, as a kill or a power cut would leave it."""
        found, contents = {}, {}

        def visit(path, node):
            if id(node) not in contents:
                contents[id(node)] = (path, node.after_power_cut(random) if power_cut else node.now)
            content = contents[id(node)][1]
            found[path] = None if isinstance(content, dict) else contents[id(node)]
            for name in sorted(content) if isinstance(content, dict) else ():
                visit(f"{path}/{name}", content[name])

        visit(".", self._top)
        return found

    def _find(self, path):
        node = self._top
        for name in filter(None, os.fspath(path).removeprefix(self.root).split(os.sep)):
            node = node and node.now.get(name)
        return node

    def _enter(self, path, node, **others):
        self._find(os.path.dirname(path)).change({os.path.basename(path): node} | others)

    def _call(self, name):
        self.calls.append(name)
        self.before(name)

    def open(self, path, flags, *mode):
        if new := flags & os.O_CREAT and not self._find(path):
            self._call("create")
        descriptor = os.open(path, flags, *mode)
        if new:
            self._enter(path, Node(b""))
        self._opened[descriptor] = self._find(path)
        return descriptor

    def _open_shared(self, path, **options):
        descriptor = windows.open_shared(path, **options)
        self._opened[descriptor] = self._find(path)
        return descriptor

    def pwrite(self, descriptor, data, offset):
        try:
            self._call("write")
        except OSError as error:
            if not getattr(error, "short", False) or len(data) < 2:
                raise
            data = data[: len(data) // 2]
        self._opened[descriptor].change((offset, bytes(data)))
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)

    def fsync(self, descriptor):
        node = self._opened[descriptor]
        try:
            self._call("fsync")
        except OSError:
            if isinstance(node.now, bytes):  # Linux then marks the pages clean: a second fsync will not write them.
                node.pending = []
            raise
        for change in node.pending:
            node.synced = _applied(node.synced, change)
        node.pending = []

    def truncate(self, path, size):
        self._call("truncate")
        os.truncate(path, size)
        if os.path.getsize(path) == size:  # On Windows a mapped file keeps its size, with no error.
            self._find(path).change((size, None))

    def replace(self, source, target):
        self._call("rename")
        os.replace(source, target)
        if os.path.dirname(source) == os.path.dirname(target):
            self._enter(target, self._find(source), **{os.path.basename(source): None})
        else:
            assert target.endswith(".discarded"), "only a rename within a folder is atomic"
            self._enter(target, self._find(source))
            self._enter(source, None)

    def link(self, source, target):
        self._call("link")
        os.link(source, target)
        self._enter(target, self._find(source))

    def mkdir(self, path):
        if not self._find(path):
            self._call("mkdir")
        os.mkdir(path)
        self._enter(path, Node({}))

    def unlink(self, path):
        if not os.fspath(path).startswith(self.root):  # An earlier test's writer is being collected.
            os.unlink(path)
            return
        if self._find(path):
            self._call("unlink")
        os.unlink(path)
        self._enter(path, None)

    def rmdir(self, path):
        self._call("rmdir")
        os.rmdir(path)
        self._enter(path, None)


def restore(image, root):
    """Write an image to a new folder."""
    for path, file in image.items():
        if file is None:
            os.mkdir(os.path.normpath(f"{root}/{path}"))
        elif file[0] != path:
            os.link(f"{root}/{file[0]}", f"{root}/{path}")
        else:
            with open(f"{root}/{path}", "wb") as out:
                out.write(file[1])


class Fault:
    """A `before` that lets `number` calls pass, and then fails in one of these ways."""

    KINDS = ("EIO", "ENOSPC", "Ctrl-C")

    def __init__(self, kind, number):
        self.kind, self.left = kind, number

    def __call__(self, call):
        self.left -= 1
        if self.left < 0 and self.kind == "crash":
            raise Crash
        if self.left == -1 and self.kind == "Ctrl-C":
            raise KeyboardInterrupt
        # A disk stays full, though removing works, and the write that fills it is cut short.
        full = self.kind == "ENOSPC" and self.left < 0 and call not in ("unlink", "rmdir", "truncate")
        if self.left == -1 or full:
            code = getattr(errno, self.kind)
            error = OSError(code, os.strerror(code))
            error.short = full and self.left == -1
            raise error
