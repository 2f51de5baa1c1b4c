"""A local stand-in for the Hub: the part of its HTTP API that huggingface_hub needs for datasets.

As on the Hub, large or binary files are stored apart, and read from another host through links that expire.
"""

import base64
import dataclasses
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_only_for_tests"
_REPO = r"(?P<repo>[^/]+/[^/]+?)"
_ROUTES = {
    "POST /api/repos/create": "create",
    "POST /api/validate-yaml": "validate",
    rf"GET /api/datasets/{_REPO}(/revision/(?P<revision>[^/]+))?": "info",
    rf"GET /api/datasets/{_REPO}/tree/(?P<revision>[^/]+)(/(?P<path>.*))?": "tree",
    rf"POST /api/datasets/{_REPO}/paths-info/(?P<revision>[^/]+)": "paths_info",
    rf"POST /api/datasets/{_REPO}/preupload/(?P<revision>[^/]+)": "preupload",
    rf"POST /api/datasets/{_REPO}/commit/(?P<revision>[^/]+)": "commit",
    rf"POST /datasets/{_REPO}\.git/info/lfs/objects/batch": "batch",
    rf"(GET|HEAD) /datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.*)": "resolve",
    r"PUT /large/(?P<oid>\w+)": "put_large",
    r"GET /large/(?P<oid>\w+)/(?P<age>\d+)/(?P<path>.*)": "get_large",
}


class Request(NamedTuple):
    route: str
    path: str
    has_token: bool
    sent: int


class Refusal(Exception):
    pass


@dataclasses.dataclass
class Repo:
    private: bool
    commits: dict = dataclasses.field(default_factory=dict)
    head: str = ""

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.head = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[self.head] = files


def _is_large(start):
    return b"\0" in start[:512]


def _entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if _is_large(data):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return entry


class Hub:
    """`before(route, path)` is called for each request, and may raise `Refusal(status)`."""

    def __init__(self):
        self.repos, self.large, self.log, self.strays = {}, {}, [], []
        self.link_age = 0
        self.before = lambda route, path: None
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.large_url = f"http://localhost:{self._servers[1].server_port}"  # A client tells hosts apart by name.
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def push(self, name, files, private=False):
        """Commit these files, or a folder's, as any other tool would."""
        if not isinstance(files, dict):
            files = {
                path.relative_to(files).as_posix(): path.read_bytes() for path in files.rglob("*") if path.is_file()
            }
        repo = self.repos.setdefault(name, Repo(private))
        self.large |= {hashlib.sha256(data).hexdigest(): data for data in files.values()}
        repo.commit(repo.commits.get(repo.head, {".gitattributes": b"*.mp4 filter=lfs\n"}) | files)
        return f"hf://datasets/{name}"

    def downloaded(self):
        """Return the files of which bytes were sent since the last call."""
        log, self.log = self.log, []
        return {request.path for request in log if request.route in ("resolve", "get_large") and request.sent}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        self.hub = self.server.hub
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if not self.path.startswith("/"):  # It is also the proxy for every other host, and passes nothing on.
            self.hub.strays.append(self.path)
            return self.send_error(403)
        target = f"{self.command} {urlsplit(self.path).path}"
        routes = [(route, found) for pattern, route in _ROUTES.items() if (found := re.fullmatch(pattern, target))]
        if not routes:
            return self.send_error(404)
        route, found = routes[0]
        self.parts = {name: unquote(value) for name, value in found.groupdict().items() if value}
        try:
            self.hub.before(route, self.parts.get("path", ""))
            status, content, headers = getattr(self, route)()
        except Refusal as refusal:
            status, *code = refusal.args
            content, headers = b"", {"X-Error-Code": code[0]} if code else {}
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        sent = b"" if self.command == "HEAD" else data
        self.hub.log.append(Request(route, self.parts.get("path", ""), self.has_token, len(sent)))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = answer

    def find(self, writes=False):
        """Return the repository, the commit and its files."""
        repo = self.hub.repos.get(self.parts["repo"])
        if repo is None or (repo.private and not self.has_token):
            raise Refusal(404 if self.has_token else 401, "RepoNotFound")
        if writes and not self.has_token:
            raise Refusal(403)
        revision = self.parts.get("revision", "main")
        commit = repo.head if revision == "main" else revision
        if commit not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return repo, commit, repo.commits[commit]

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if not self.has_token:
            raise Refusal(401)
        exists = name in self.hub.repos
        if not exists:
            self.hub.push(name, {}, private=asked.get("visibility") == "private" or asked.get("private", False))
        return 409 if exists else 200, {"url": f"{self.hub.url}/datasets/{name}"}, {}

    def validate(self):
        return 200, {}, {}

    def info(self):
        repo, commit, _ = self.find()
        return 200, {"id": self.parts["repo"], "sha": commit, "private": repo.private}, {}

    def tree(self):
        prefix = f"{self.parts['path']}/" if "path" in self.parts else ""
        entries = [_entry(path, data) for path, data in self.find()[2].items() if path.startswith(prefix)]
        if not entries:
            raise Refusal(404, "EntryNotFound")
        return 200, entries, {}

    def paths_info(self):
        files = self.find()[2]
        (path,) = parse_qs(self.body.decode())["paths"]
        if any(name.startswith(f"{path}/") for name in files):
            return 200, [{"type": "directory", "path": path, "oid": "0" * 40}], {}
        return 200, [_entry(path, files[path])] if path in files else [], {}

    def preupload(self):
        self.find(writes=True)
        modes = []
        for file in json.loads(self.body)["files"]:
            mode = "lfs" if _is_large(base64.b64decode(file["sample"])) else "regular"
            modes.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": False})
        return 200, {"files": modes}, {}

    def batch(self):
        self.find(writes=True)
        objects = json.loads(self.body)["objects"]
        for found in objects:
            if found["oid"] not in self.hub.large:
                found["actions"] = {"upload": {"href": f"{self.hub.large_url}/large/{found['oid']}"}}
        return 200, {"objects": objects}, {}

    def put_large(self):
        if hashlib.sha256(self.body).hexdigest() != self.parts["oid"]:
            raise Refusal(400)
        self.hub.large[self.parts["oid"]] = self.body
        return 200, b"", {}

    def commit(self):
        repo, head, files = self.find(writes=True)
        files = dict(files)
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "header" and value.get("parentCommit", head) != head:
                raise Refusal(412)
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.hub.large[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        repo.commit(files)
        url = f"{self.hub.url}/datasets/{self.parts['repo']}/commit/{repo.head}"
        return 200, {"commitUrl": url, "commitOid": repo.head}, {}

    def resolve(self):
        _, commit, files = self.find()
        path = self.parts["path"]
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        entry = _entry(path, files[path])
        headers = {"X-Repo-Commit": commit, "ETag": f'"{entry["oid"]}"'}
        if "lfs" not in entry:
            return self.ranged(files[path], headers)
        oid = entry["lfs"]["oid"]
        link = f"{self.hub.large_url}/large/{oid}/{self.hub.link_age}/{path}"
        return 302, b"", headers | {"Location": link, "X-Linked-Etag": f'"{oid}"', "X-Linked-Size": entry["size"]}

    def get_large(self):
        if int(self.parts["age"]) != self.hub.link_age:
            raise Refusal(403)
        return self.ranged(self.hub.large[self.parts["oid"]], {})

    def ranged(self, data, headers):
        found = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not found:
            return 200, data, headers
        start, stop = int(found[1]), min(int(found[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return 416, b"", headers | {"Content-Range": f"bytes */{len(data)}"}
        return 206, data[start:stop], headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
