"""Publishing uploads what changed, the commit last, and never spoils what is in the bucket."""

import itertools
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr

import episodestore as es
from tests.durability.stores import flip
from tests.remote.stores import FRAMES, content, write

ACTIONS = {"action": FRAMES["action"]}


def uploaded(site):
    return [r.target.split(".zarr/")[1] for r in site.requests("PUT")]


def compact(path, deleted=0):
    with es.Writer(path) as writer:
        writer.delete([deleted])
        writer.compact(keep_days=0)


def at_first_upload(site, action):
    """Do something while the first shard is on its way, and hold the other requests meanwhile."""
    todo, lock = [action], threading.Lock()

    def fault(request):
        with lock:
            if todo and request.method == "PUT" and "/c." in request.target:
                todo.pop()()

    site.proxy.fault = fault
    return todo


def test_only_what_changed_is_uploaded_and_the_commit_last(site, path):
    write(path, range(4))
    first = site.publish(path)
    assert uploaded(site)[-1] == "_store/commit.json"
    assert (first.episodes, first.objects) == (4, len(site.names()))
    assert first.bytes == sum(r.sent for r in site.proxy.log)
    site.proxy.log.clear()
    assert site.publish(path).objects == 0 and not uploaded(site)
    write(path, [4])
    site.publish(path)
    shards = {name for name in uploaded(site) if name.startswith("steps") and "/c." in name}
    assert shards == {"steps/action/c.1.0", "steps/obs/jpeg/c.1", "steps/obs/raw/c.1.0.0.0"}
    assert uploaded(site)[-1] == "_store/commit.json"
    assert content(site.open()) == content(es.open(path))


def test_published_store_is_plain_zarr_with_large_shards_too(site, path):
    frames = np.random.default_rng(0).integers(256, size=(70, 256, 512), dtype=np.uint8)
    with es.Writer(path, {"obs/depth": es.Field((256, 512), "uint8")}) as writer:
        writer.add_episode({"obs/depth": frames})
    site.publish(path)
    assert site.requests("POST", "uploads")
    group = zarr.open_group(zarr.storage.ObjectStore(site.direct, read_only=True), mode="r")
    assert np.array_equal(group["steps/obs/depth"][:], frames)
    assert np.array_equal(site.open()[0]["obs/depth"], frames)


@pytest.mark.parametrize("length", [1, 70])
def test_old_snapshot_goes_on_when_its_last_shard_grows(site, path, length):
    write(path, [0], length=17)
    site.publish(path)
    size, before = len(site.get("steps/obs/raw/c.0.0.0.0")), content(es.open(path))
    used, unused = site.open(), site.open()
    assert content(used) == before
    write(path, [2], length=length)
    site.publish(path)
    assert (len(site.get("steps/obs/raw/c.0.0.0.0")) == size) == (length == 1)
    assert content(used) == content(unused) == before
    assert content(used.refresh()) == content(es.open(path))


def test_compaction_leaves_old_readers_working_until_it_is_pruned(site, path):
    write(path, range(3))
    site.publish(path)
    site.direct.put("steps/notes.txt", b"mine")
    before, old, older = content(es.open(path)), site.open(), site.open()
    compact(path)
    site.publish(path)
    assert content(old) == before
    assert content(site.open()) == content(es.open(path))
    done = site.publish(path, prune=True)
    assert done.deleted and not done.objects
    assert {name for name in site.names() if "/c." in name and "~" not in name} == set()
    assert site.get("steps/notes.txt") == b"mine"
    for stale in (old, older):
        with pytest.raises(es.StaleSnapshotError):
            stale[0]["obs/raw"]
    write(path, [3])
    site.publish(path)
    assert content(old.refresh()) == content(es.open(path))


def test_a_store_is_still_known_after_its_fields_were_edited_and_compacted(site, path):
    write(path, range(3), ACTIONS)
    site.publish(path)
    with es.Writer(path) as writer:
        writer.rename_field("action", "command")
        writer.add_field("score", es.Field((), "int32", per_episode=True), len)
    compact(path)
    site.publish(path)
    assert content(site.open()) == content(es.open(path))


def test_evicting_buffer_is_published_and_pruned(site, path):
    signature = {
        "obs": es.Field((1024,), "float32"),
        "action": es.Field((), "int32"),
        "reward": es.Field((), "float32"),
    }
    with es.ReplayBuffer(path, signature, capacity=64) as buffer:
        for first in (0, 100):
            for step in range(first, first + 100):
                buffer.add({"obs": np.full(1024, step), "action": step, "reward": 0})
                if step % 10 == 9:
                    buffer.end(terminated=True)
            done = site.publish(path, prune=True)
            assert content(site.open()) == content(es.open(path))
    assert done.deleted and site.open()[-1]["action"][-1] == 199
    assert es.verify(site.url, storage_options=site.options) == []


def test_edits_of_fields_are_published(site, path):
    write(path, range(2))
    site.publish(path)
    before, old = content(es.open(path)), site.open()
    with es.Writer(path) as writer:
        writer.drop_field("action")
        writer.add_field("action", es.Field((), "int32"), lambda episode: np.arange(len(episode)))
        writer.rename_field("obs/raw", "obs/front")
        writer.trim(0, 2, 9)
    site.proxy.log.clear()
    site.publish(path)
    assert not [name for name in uploaded(site) if "obs" in name]
    assert content(site.open()) == content(es.open(path))
    assert content(old) == before


@pytest.mark.parametrize("change", ["first", "append", "compact"])
def test_interrupted_publish_shows_nothing_and_resumes(site, path, change):
    write(path, range(4), ACTIONS)
    before = content(es.open(path))
    if change != "first":
        site.publish(path)
        write(path, [4], ACTIONS) if change == "append" else compact(path)
    site.proxy.log.clear()
    stored, tickets = [], []

    def fault(request):
        """Cut each attempt off after three more shards, and the first that gets that far at its commit."""
        if request.method == "PUT" and "/c." in request.target:
            return 403 if next(tickets[-1]) >= 3 else stored.append(request.target)
        if request.method == "PUT" and "commit" in request.target and "refused" not in stored:
            return stored.append("refused") or 403
        return None

    site.proxy.fault = fault
    for _ in range(10):
        tickets.append(itertools.count())
        try:
            site.publish(path)
            break
        except OSError:
            if change == "first":
                with pytest.raises(es.FormatError):
                    site.open()
            else:
                assert content(site.open()) == before
    assert "refused" in stored and len(stored) == len(set(stored))
    assert content(site.open()) == content(es.open(path))


def test_rows_written_meanwhile_stay_out(site, path):
    write(path, [0])
    before = content(es.open(path))
    todo = at_first_upload(site, lambda: write(path, [1]))
    site.publish(path)
    assert not todo and content(site.open()) == before
    site.publish(path)
    assert content(site.open()) == content(es.open(path))


def test_bytes_of_an_uncommitted_append_are_not_uploaded(site, path, tmp_path):
    write(path, [0])
    site.publish(path)
    commit = (path / "_store/commit.json").read_bytes()
    write(path, [1])
    (path / "_store/commit.json").write_bytes(commit)
    assert site.publish(path).objects == 0


def test_compaction_meanwhile_makes_it_start_again(site, path):
    write(path, range(8))
    todo = at_first_upload(site, lambda: compact(path))
    assert site.publish(path).episodes == 7
    assert not todo and content(site.open()) == content(es.open(path))


def test_lost_reply_to_the_commit_is_no_conflict(site, path):
    write(path, [0], ACTIONS)
    lost = ["lose reply"]
    site.proxy.fault = lambda r: lost.pop() if lost and r.method == "PUT" and "commit" in r.target else None
    assert site.publish(path).episodes == 1 and not lost


def test_commit_of_another_publisher_is_not_overwritten(site, path):
    write(path, [0], ACTIONS)
    site.publish(path)
    write(path, [1], ACTIONS)
    at_first_upload(site, lambda: site.direct.put("_store/commit.json", b"theirs"))
    with pytest.raises(OSError, match="someone else"):
        site.publish(path)
    assert site.get("_store/commit.json") == b"theirs"


@pytest.mark.parametrize("other", ["unrelated", "same start", "older", "diverged", "diverged and compacted"])
def test_another_store_is_not_overwritten(site, path, tmp_path, other):
    theirs = tmp_path / "other.zarr"
    write(path, [0, 1], ACTIONS)
    write(theirs, [0, 7], ACTIONS) if other == "same start" else other == "unrelated" or shutil.copytree(path, theirs)
    write(path, [2], ACTIONS)
    for seed in (8, 9, 10) if other != "older" else ():
        write(theirs, [seed], ACTIONS)
    if other.endswith("compacted"):
        compact(theirs)
    site.publish(path)
    site.proxy.log.clear()
    with pytest.raises(es.FormatError, match="holds another store"):
        site.publish(theirs, prune=True)
    assert {r.method for r in site.proxy.log} == {"GET"}


def test_prefix_with_other_objects_is_refused(site, path):
    write(path, [0], ACTIONS)
    site.direct.put("zarr.json", b"{}")
    with pytest.raises(es.FormatError, match="not an episode store"):
        site.publish(path)
    assert site.names() == {"zarr.json"}


def test_copied_store_is_taken_over_and_lost_objects_come_back(site, path):
    write(path, range(4))
    site.copy(path)
    before, old = content(es.open(path)), site.open()
    assert content(old) == before
    write(path, [4])
    site.publish(path)
    assert content(old) == before
    site.direct.delete("steps/obs/jpeg/c.0")
    site.direct.put("steps/action/c.0.0", b"short")
    assert site.publish(path).objects == 2
    assert content(site.open()) == content(es.open(path))


def test_damaged_local_store_is_not_published(site, path):
    write(path, range(4))
    with open(path / "steps/obs/jpeg/c.0", "r+b") as file:
        file.truncate(5000)
    with pytest.raises(es.CorruptStoreError, match="cut short"):
        site.publish(path)
    assert "_store/commit.json" not in site.names()


def test_damaged_rows_do_not_replace_those_that_the_bucket_has_right(site, path):
    write(path, [0], ACTIONS)
    site.publish(path)
    before = content(es.open(path))
    write(path, [1], ACTIONS)
    shard = path / "steps/action/c.0.0"
    flip(shard, shard.read_bytes().index(es.open(path)[0]["action"].tobytes()))
    with pytest.raises(es.CorruptStoreError, match="episode 0: 'action'"):
        site.publish(path)
    es.Writer(path).delete(0)
    with pytest.raises(es.CorruptStoreError, match="fail their CRC"):
        site.publish(path)
    assert content(site.open()) == before


def test_empty_store_is_published_and_grows(site, path):
    es.Writer(path).close()
    assert site.publish(path).episodes == len(site.open()) == 0
    write(path, [0], ACTIONS, shard_steps=None)
    site.publish(path)
    assert content(site.open()) == content(es.open(path))


def versions(place, **options):
    """Return the history, and the content of each version and tag."""
    log = es.history(place, **options)
    names = [at for version in log for at in (version.version, *version.tags)]
    return log, {at: content(es.open(place, version=at, **options)) for at in names}


def negate(writer, ids=None):
    writer.update_field("action", lambda episode: -1 - episode["action"], ids=ids)


def test_history_is_published_and_a_tag_outlives_compaction_and_pruning(site, path):
    write(path, range(3), ACTIONS)
    with es.Writer(path) as writer:
        writer.tag("paper", es.open(path)[1:])
        negate(writer)
        writer.delete(1)
        site.publish(path, prune=True)
        assert versions(site.url, storage_options=site.options) == versions(path)
        writer.undo()
        writer.compact(keep_days=0)
    assert site.publish(path, prune=True).deleted
    assert versions(site.url, storage_options=site.options) == versions(path)
    assert es.verify(site.url, storage_options=site.options) == []


def test_a_tag_that_eviction_has_passed_is_published_and_freed_by_untagging(site, path):
    signature = {"obs": es.Field((1024,), "float32"), "action": es.Field((), "int32"), "reward": es.Field((), "f4")}

    def play(buffer, steps):
        for step in steps:
            buffer.add({"obs": np.full(1024, step), "action": step, "reward": 0})
            if step % 10 == 9:
                buffer.end(terminated=True)

    with es.ReplayBuffer(path, signature, capacity=32) as buffer:
        play(buffer, range(20))
        es.Writer(path).tag("early")
        early = content(es.open(path))
        play(buffer, range(20, 100))
        site.publish(path, prune=True)
        reader = es.open(site.url, version="early", storage_options=site.options)
        play(buffer, range(100, 140))
        site.publish(path, prune=True)
        assert content(reader) == early
        es.Writer(path).untag("early")
        play(buffer, range(140, 160))
    site.publish(path, prune=True)
    assert "steps/obs/c.0.0" not in site.names()


def test_a_new_tag_takes_no_request_for_the_steps(site, path):
    write(path, range(4), ACTIONS)
    site.publish(path)
    es.Writer(path).tag("paper")
    site.proxy.log.clear()
    site.publish(path)
    assert sorted(uploaded(site)) == ["_store/commit.json", "history/tagged/c.0", "history/tagged/zarr.json"]
    assert not [request for request in site.proxy.log if "/steps/" in request.target]
    assert es.history(site.url, storage_options=site.options)[-1].tags == ["paper"]


def test_a_reader_of_a_version_goes_on_while_later_ones_are_published(site, path):
    write(path, [0], length=5)
    es.Writer(path).tag("first")
    before = content(es.open(path))
    write(path, [1], length=5)
    site.publish(path)
    used, unused = (es.open(site.url, version="first", storage_options=site.options) for _ in range(2))
    assert content(used) == before
    write(path, [2], length=70)
    with es.Writer(path) as writer:
        negate(writer)
        writer.drop_field("obs/jpeg")
    site.publish(path, prune=True)
    assert content(used) == content(unused) == before


EDITS = {
    "trim": lambda writer, ids: [writer.trim(id_, 1) for id_ in ids],
    "update": negate,
    "update one": lambda writer, ids: negate(writer, ids[-1:]),
    "delete": lambda writer, ids: writer.delete(ids),
    "undo": lambda writer, ids: writer.undo(),
}


def add_without_keys(path, seeds):
    with es.Writer(path, ACTIONS) as writer:
        for seed in seeds:
            writer.add_episode({"action": np.full((4, 4), seed)})


@pytest.mark.parametrize("edit", EDITS)
def test_a_later_state_is_known_after_the_published_version_is_forgotten(site, path, edit):
    add_without_keys(path, range(3))
    with es.Writer(path) as writer:
        writer.delete(0)
        site.publish(path)
        EDITS[edit](writer, [1, 2])
        writer.compact(keep_days=0)
    site.publish(path)
    assert content(site.open()) == content(es.open(path))


@pytest.mark.parametrize(
    "ours, forgets", [("append", False), ("append", True), ("update", True), ("delete", True), ("tag", False)]
)
def test_a_copy_that_parted_ways_after_publishing_is_refused(site, path, tmp_path, ours, forgets):
    add_without_keys(path, range(2))
    site.publish(path)
    copy = shutil.copytree(path, tmp_path / "copy.zarr")
    edits = EDITS | {"append": lambda *_: add_without_keys(path, [2]), "tag": lambda writer, _: writer.tag("paper")}
    edits[ours](es.Writer(path), [0, 1])
    site.publish(path)
    add_without_keys(copy, range(5, 9))
    if forgets:
        compact(copy, deleted=3)
    with pytest.raises(es.FormatError, match="holds another store"):
        site.publish(copy)


@pytest.mark.filterwarnings("ignore:Migrated")
@pytest.mark.parametrize("edit", ["update", "delete"])
def test_format_1_is_published_as_it_is_and_its_later_states_are_known(site, path, tmp_path, edit):
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen/format-1.zip", path)
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    site.publish(path)
    assert {file: file.read_bytes() for file in path.rglob("*") if file.is_file()} == before
    assert content(site.open()) == content(es.open(path))
    earlier = shutil.copytree(path, tmp_path / "earlier.zarr")
    with es.Writer(path) as writer:
        if edit == "update":
            writer.update_field("owner", lambda episode: episode["owner"] + 1)
        else:
            writer.delete(es.open(path).episodes["id"])
        writer.compact(keep_days=0)
    site.publish(path)
    assert content(site.open()) == content(es.open(path))
    with pytest.raises(es.FormatError, match="holds another store"):
        site.publish(earlier)


def test_a_dropped_field_and_old_values_are_published_only_if_a_tag_has_them(site, path):
    def bucket():
        return b"".join(bytes(site.get(name)) for name in site.names())

    writer = es.Writer(path)
    writer.add_episode({"action": np.zeros(2), "operator": ["secret name"] * 2, "note": ["secret note"] * 2})
    whole = es.open(path).version
    writer.drop_field("operator")
    writer.update_field("note", lambda episode: ["clean"] * 2)
    writer.add_field("weight", es.Field((), "float32"), lambda episode: np.ones(2))
    writer.trim(0, 1)
    site.publish(path)

    assert b"secret" not in bucket()
    assert es.verify(site.url, storage_options=site.options) == []
    assert es.history(site.url, storage_options=site.options) == es.history(path)[-3:]

    writer.tag("as recorded", es.open(path, version=whole))
    site.publish(path)
    tagged = es.open(site.url, version="as recorded", storage_options=site.options)
    assert tagged[0]["operator"].tolist() == ["secret name"] * 2

    writer.untag("as recorded")
    site.publish(path, prune=True)
    assert b"secret" not in bucket()
