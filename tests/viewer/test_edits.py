"""Who may read and edit, and what an edit does, without a browser."""

import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

import pytest

import episodestore as es
from tests.viewer import stores
from tests.viewer.asking import TOKEN, as_shown, fetch
from tests.viewer.stores import LENGTHS
from tools.screenshot import serving

EDITS = {
    "relabel": {"attrs": {"success": "false"}},
    "delete": {},
    "trim": {"start": 1, "stop": -1},
    "split": {"at": 2},
    "annotate": {"name": "phase", "start": 1, "stop": 3, "label": "grasp"},
}


@pytest.fixture
def port(store):
    with serving(store, token=TOKEN) as server:
        yield server.server_address[1]


def contents(store):
    return [(e.id, e.task, e.attrs, e.terminated, e["action"].tolist(), e.labels) for e in store.refresh()]


def test_nothing_is_read_or_written_without_the_token(port, store):
    post = as_shown(port)
    for token in (None, "", "wrong", TOKEN[:-1], "%C3%BC"):
        for question in ("store", "rows?first=0&count=9", "cover?id=0", "versions?count=9", "store?token=wrong"):
            status, body, _ = fetch(port, f"/api/{question}", token=token)
            assert (status, list(json.loads(body))) == (401, ["error"])
        assert post("delete", {"token": token}, ids=[[0, 0]])[0] == post("login", {"token": token})[0] == 401
    assert fetch(port, f"/api/cover?id=0&token={TOKEN}", token=None)[0] == 200
    assert post(f"delete?token={TOKEN}", {"token": None}, ids=[[0, 0]])[0] == 401
    assert post("delete", {"Sec-Fetch-Site": "same-site"}, ids=[[0, 0]])[0] == 403
    assert post("delete", {"Host": "other.example"}, ids=[[0, 0]])[0] == 403
    assert fetch(port, "/api/delete?ids=0")[0] == 404
    assert fetch(port, "/api/delete", "OPTIONS")[0] == 501
    assert store.refresh().version == store.version


def test_each_start_has_its_own_token_and_a_ticket_gives_it_once(sample):
    with serving(sample) as one, serving(sample) as other:
        token, others, ticket = (url.partition("?token=")[2] for url in (one.url, other.url, one.url_for_one_visit()))
        assert len({token, others, ticket}) == 3 and len(token) >= 32
        port = one.server_address[1]
        assert fetch(port, "/api/store", token=ticket)[0] == 401
        assert json.loads(fetch(port, "/api/login", "POST", token=ticket)[1]) == {"token": token}
        assert fetch(port, "/api/login", "POST", token=ticket)[0] == 401


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_several_is_one_version_that_equals_the_writers_and_is_undone(port, store, tmp_path, edit):
    expected = stores.make(tmp_path / "expected.zarr")
    with es.Writer(expected.path) as writer:
        for id_ in (0, 1, 4):
            {
                "relabel": lambda id_: writer.relabel(id_, attrs={"success": False}),
                "delete": writer.delete,
                "trim": lambda id_: writer.trim(id_, 1, -1),
                "split": lambda id_: writer.split_episode(id_, 2),
                "annotate": lambda id_: writer.annotate(id_, "phase", 1, 3, "grasp"),
            }[edit](id_)
    before = contents(store)
    post = as_shown(port)
    status, answer = post(edit, ids=[[0, 1], [4, 4]], **EDITS[edit])
    assert (status, answer["version"], store.refresh().version) == (200, store.version + 1, store.version + 1)
    assert contents(store) == contents(expected) != before
    assert post("undo", version=answer["version"])[0] == 200
    assert contents(store) == before
    assert es.verify(store.path) == []


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda writer: writer.trim(1, 1),
        lambda writer: writer.delete(1),
        lambda writer: writer.relabel(1, attrs={"by": "another"}),
        lambda writer: writer.relabel(1, task="another"),
        lambda writer: writer.relabel(1, ending="truncated"),
        lambda writer: writer.annotate(1, "phase", 0, 2, "reach"),
        lambda writer: writer.update_field("action", lambda episode: episode["action"] * 2, ids=[1]),
    ],
)
def test_an_edit_of_what_has_changed_is_refused_whole_and_one_of_other_episodes_is_not(port, store, meanwhile):
    post = as_shown(port)
    with es.Writer(store.path) as writer:
        meanwhile(writer)
        stores.add(writer, 6, 3)
    version = store.refresh().version
    for edit, arguments in EDITS.items():
        assert post(edit, ids=[[0, 2]], **arguments) == (409, {"error": "episode 1 changed in the meantime"})
    assert post("delete", ids=[[0, 0]], store="another")[0] == 409
    assert store.refresh().version == version
    assert post("delete", ids=[[0, 0]])[0] == 200


def test_of_the_same_edit_sent_many_times_at_once_only_one_is_made(port, store):
    post = as_shown(port)
    statuses = []
    threads = [
        threading.Thread(target=lambda: statuses.append(post("trim", ids=[[1, 1]], start=2)[0])) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (sorted(statuses), len(store.refresh()[1])) == ([200, 409, 409, 409], LENGTHS[1] - 2)


def test_bad_edits_get_a_reason_and_change_nothing(port, store):
    post = as_shown(port)
    for edit, body, message in [
        ("delete", {"ids": [3]}, "must be runs"),
        ("delete", {"ids": []}, "must be runs"),
        ("delete", {"ids": [[0, 10**15]]}, "must be runs"),
        ("delete", {"ids": [[5, 6]]}, "no episode with id 6"),
        ("delete", {"ids": [[0, 0]], "version": "7"}, "of the type int"),
        ("trim", {"ids": [[0, 5]], "start": 6}, "episode 2 has 5 steps"),
        ("trim", {"ids": [[0, 0]], "start": 10**30}, "start"),
        ("split", {"ids": [[0, 5]], "at": 6}, "episode 2 has 5 steps"),
        ("relabel", {"ids": [[0, 0]], "ending": "done"}, "an ending is one of"),
        ("relabel", {"ids": [[0, 0]], "attrs": {"fps": "fast"}}, "fps must be"),
        ("relabel", {"ids": [[0, 0]], "task": "\ud800"}, "task"),
        ("annotate", {"ids": [[0, 0]], "name": "action", "label": "x"}, "'action' is a field"),
        ("tag", {"ids": [[0, 0]], "name": "7"}, "read as a version's number"),
        ("apply", {"fixes": [3]}, "fix"),
        ("undo", {}, "is no edit"),
        ("compact", {}, "no edit '/api/compact'"),
    ]:
        status, answer = post(edit, **body)
        assert status in (400, 404) and message in answer["error"], (edit, answer)
    for body in ("", "[]", "{", "[" * 100_000):
        assert fetch(port, "/api/delete", "POST", body)[0] == 400
    assert fetch(port, "/api/delete", "POST", **{"Content-Length": str(1 << 30)})[0] == 400
    assert store.refresh().version == store.version


def test_a_restore_is_refused_if_it_would_take_back_what_the_page_has_not_listed(port, store):
    post = as_shown(port)
    post("delete", ids=[[0, 0]])
    assert post("restore", version=store.version - 1, newest=store.version)[0] == 409
    assert store.refresh().episodes["id"].tolist() == [1, 2, 3, 4, 5]
    assert post("restore", version=store.version - 1, newest=store.version + 1)[0] == 200
    assert store.refresh().episodes["id"].tolist() == [0, 1, 2, 3, 4]


def test_attrs_come_back_from_the_form_as_they_went_in(port, store):
    attrs = {"big": 2**60 + 1, "digits": "007", "number": "12", "word": "False", "list": [1, "a"], "quoted": '"x"'}
    with es.Writer(store.path) as writer:
        writer.relabel(0, attrs=attrs)
    post = as_shown(port)
    typed = dict(json.loads(fetch(port, "/api/episode?id=0")[1])["typed"])
    assert post("relabel", ids=[[3, 3]], attrs=typed)[0] == 200
    assert store.refresh()[3].attrs == store[0].attrs | attrs


def test_a_store_of_format_1_is_edited_and_stays_the_same_store(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen/format-1.zip", tmp_path)
    store = es.open(next(tmp_path.rglob("commit.json")).parents[1])
    first, last = store[0].id, store[-1].id
    with serving(store, token=TOKEN) as server:
        post = as_shown(server.server_address[1])
        assert [post("relabel", ids=[[id_, id_]], task="new")[0] for id_ in (first, last, first)] == [200, 200, 409]
    assert store.refresh().filter(task="new").episodes["id"].tolist() == [first, last]


def test_a_tag_names_the_episodes_that_were_shown_not_those_that_came_since(port, store):
    post = as_shown(port)
    with es.Writer(store.path) as writer:
        stores.add(writer, 6, 3)
        writer.trim(1, 5)
    fetch(port, "/api/store")
    query = urllib.parse.urlencode({"filter": "jar", "at": store.version})
    assert post("tag", name="it's", ids=json.loads(fetch(port, f"/api/ids?{query}")[1]))[0] == 200
    (tag,) = json.loads(fetch(port, "/api/versions?count=1")[1])["tags"]
    assert {e.id: len(e) for e in eval(tag["python"], {"es": es})} == {id_: LENGTHS[id_] for id_ in (0, 1, 3, 4)}


@pytest.mark.parametrize("options", [{"read_only": True}, {"at": "7"}])
def test_a_viewer_that_only_reads_refuses_every_edit(store, options):
    with serving(store, token=TOKEN, **options) as server:
        post = as_shown(server.server_address[1])
        statuses = {post(edit, ids=[[0, 0]], **EDITS.get(edit, {}))[0] for edit in [*EDITS, "undo", "tag", "apply"]}
    assert (statuses, store.refresh().version) == ({403}, store.version)


def test_a_folder_that_cannot_be_written_is_only_read(store):
    # Root may write anywhere, so the question is asked as another user, who needs no way to the folder from above.
    script = """if True:
        import os, sys, episodestore as es
        from episodestore.viewer.reads import Reads
        store = es.open(sys.argv[1])
        assert Reads(store).read_only is None
        os.chmod(f"{store.path}/_store", 0o555)
        if not os.getuid():
            os.setresuid(65534, 0, 0)
        print(Reads(store).read_only)
    """
    said = subprocess.run([sys.executable, "-c", script, store.path], capture_output=True, text=True, check=True)
    os.chmod(f"{store.path}/_store", 0o755)
    assert "cannot be written" in said.stdout
