"""Asking the viewer without a browser."""

import contextlib
import http.client
import json

from episodestore.viewer.reads import Reads

TOKEN = "for-tests"


def fetch(port, target, method="GET", body=None, token=TOKEN, **headers):
    if token is not None:
        headers["Authorization"] = f"Bearer {token}"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def asking(store):
    reads = Reads(store)
    return lambda question, **query: reads.answer(f"/api/{question}", {k: str(v) for k, v in query.items()})


def as_shown(port):
    """Return a function that posts edits against the store as it is now, as a page that shows it would."""
    shown = json.loads(fetch(port, "/api/store")[1])

    def post(edit, options=None, **body):
        content = {"store": shown["identity"], "version": shown["version"]} | body
        status, answer, _ = fetch(port, f"/api/{edit}", "POST", json.dumps(content), **(options or {}))
        return status, json.loads(answer)

    return post
