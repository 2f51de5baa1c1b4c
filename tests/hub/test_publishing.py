"""Publishing a store to a local stand-in for the Hub, and reading it there."""

import multiprocessing
import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from tests.hub.server import TOKEN, Refusal

# huggingface_hub's own upload draws this from its HTTP client.
pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")

URL = "hf://datasets/lab/demos"
SIGNATURE = {"obs": es.Field((64, 64, 3), "uint8", codec="raw"), "action": es.Field((2,), "float32")}


def record(path, count=2, task="lift", seed=0):
    rng = np.random.default_rng(seed)
    with es.Writer(path, SIGNATURE) as writer:
        for _ in range(count):
            steps = {"obs": rng.integers(0, 256, (20, 64, 64, 3), np.uint8), "action": rng.random((20, 2), np.float32)}
            writer.add_episode(steps, task=task)
    return path


def assert_same(remote, local):
    assert len(remote) == len(local)
    for theirs, ours in zip(remote, local):
        for name in SIGNATURE:
            np.testing.assert_array_equal(theirs[name], ours[name])


def run(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def test_a_store_reads_back_and_its_repository_is_private(hub, path, monkeypatch):
    assert "is private" in run("publish", record(path), URL)
    assert len(hub.repos["lab/demos"].commits) == 2
    assert_same(es.open(URL), es.open(path))
    assert not es.verify(URL)
    assert "2 episodes" in run("info", URL)
    run("merge", URL, path.with_name("copy"))
    assert_same(es.open(path.with_name("copy")), es.open(path))
    assert not any(request.has_token for request in hub.log if request.route == "get_large")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(es.FormatError, match="if it is private, log in"):
        es.open(URL)
    assert len(es.open(URL, storage_options={"token": TOKEN})) == 2


def test_only_a_new_repository_is_made_public(hub, path):
    assert es.publish(record(path, 1), "hf://datasets/lab/open", public=True).public
    hub.push("lab/demos", {}, private=True)
    assert es.publish(path, URL, public=True).public is False
    assert hub.repos["lab/demos"].private


@pytest.mark.parametrize("url", [URL, f"{URL}/stores/a.zarr"])
def test_a_store_first_goes_to_a_public_repository_only_when_asked(hub, path, url):
    hub.push("lab/demos", {"README.md": b"Made in a browser"}, private=False)
    with pytest.raises(ValueError, match=r"is public.*pass --public"):
        es.publish(record(path, 1), url)
    assert not {"put_large", "preupload", "commit"} & {request.route for request in hub.log}
    assert es.publish(path, url, public=True).public
    assert es.publish(record(path, 1), url).episodes == 2


def test_a_branch_that_is_not_there_creates_no_repository(hub, path):
    with pytest.raises(es.FormatError, match="no dataset lab/demos"):
        es.publish(record(path, 1), f"{URL}@dev")
    assert not hub.repos
    assert es.publish(path, f"{URL}@main").episodes == 1


def test_one_frame_is_read_without_its_shard_and_after_its_link_has_expired(hub, path):
    es.publish(record(path, 4), URL)
    store = es.open(URL)
    hub.log.clear()
    for step in (3, 17):
        np.testing.assert_array_equal(store.take("obs", 2, step), es.open(path)[2]["obs"][step])
        hub.link_age += 1
    assert sum(request.sent for request in hub.log) < len(hub.repos["lab/demos"].files["steps/obs/c.0.0.0.0"]) / 3


def test_a_second_run_sends_what_changed_and_leaves_readers_alone(hub, path):
    es.publish(record(path), URL)
    first = hub.repos["lab/demos"].head
    assert es.publish(path, URL).objects == 0
    assert hub.repos["lab/demos"].head == first
    before, local = es.open(URL), es.open(path)
    before.take("obs", 0, 0)
    run("tag", path, "two")
    es.publish(record(path, 1, seed=1), URL)
    assert_same(before.refresh(), es.open(path))
    assert_same(before, local)
    assert len(es.open(URL, version="two")) == len(es.open(f"{URL}@{first}")) == 2


def test_a_reader_outlives_pruning(hub, path):
    es.publish(record(path, 3), URL)
    before, kept = es.open(URL), es.open(path)[0]["obs"].copy()
    run("delete", path, "--ids", "0")
    run("compact", path, "--keep-days", "0")
    assert "earlier commits keep" in run("publish", path, URL, "--prune")
    assert "steps/obs/c.0.0.0.0" not in hub.repos["lab/demos"].files
    assert_same(es.open(URL), es.open(path))
    np.testing.assert_array_equal(before[0]["obs"], kept)


def test_an_interrupted_run_shows_nothing_and_no_shard_goes_twice(hub, path):
    def fail(route, _):
        if route == "commit":
            raise Refusal(403)

    hub.before = fail
    with pytest.raises(OSError, match="status 403") as failure:
        es.publish(record(path), URL)
    assert TOKEN not in str(failure.value)
    assert list(hub.repos["lab/demos"].files) == [".gitattributes"]
    hub.before, hub.log = lambda *_: None, []
    es.publish(path, URL)
    assert "put_large" not in {request.route for request in hub.log}
    assert_same(es.open(URL), es.open(path))


def test_a_commit_in_between_is_not_overwritten(hub, path):
    hub.before = lambda route, _: route == "commit" and hub.push("lab/demos", {"README.md": b"Theirs"})
    with pytest.raises(OSError, match="someone else published"):
        es.publish(record(path, 1), URL)


def test_another_store_or_dataset_is_not_replaced(hub, path, tmp_path):
    es.publish(record(path, 1), URL)
    with pytest.raises(es.FormatError, match="another store"):
        es.publish(record(tmp_path / "other", 1), URL)
    other = hub.push("lab/other", {"meta/info.json": b"{}"}, private=True)
    with pytest.raises(es.FormatError, match="is not an episode store"):
        es.publish(path, other)
    with pytest.raises(es.FormatError, match=r"not an episode store.*episodestore import"):
        es.open(other)
    es.publish(path, f"{other}/stores/a.zarr")
    assert_same(es.open("https://huggingface.co/datasets/lab/other/tree/main/stores/a.zarr"), es.open(path))


def test_an_overwritten_shard_gives_no_data_and_is_restored(hub, path):
    es.publish(record(path), URL)
    name = "steps/obs/c.0.0.0.0"
    damaged = bytearray(hub.repos["lab/demos"].files[name])
    damaged[len(damaged) // 2] ^= 1
    hub.push("lab/demos", {name: bytes(damaged)})
    with pytest.raises(es.CorruptStoreError):
        assert_same(es.open(URL), es.open(path))
    assert es.publish(path, URL).objects == 1
    assert_same(es.open(URL), es.open(path))


def test_the_card_follows_the_store_and_keeps_what_people_wrote(hub, path):
    es.publish(record(path, 1, task="<b>lift</b>\n# it"), URL)
    card = hub.repos["lab/demos"].files["README.md"].decode()
    assert "1 episode and 20 steps" in card and f"es.open('{URL}')" in card and "| action | float32" in card
    assert "- &#60;b&#62;lift&#60;/b&#62; &#35; it" in card
    hub.push("lab/demos", {"README.md": f"{card}Recorded in May.".encode()})
    es.publish(record(path, 1), URL)
    card = hub.repos["lab/demos"].files["README.md"].decode()
    assert "2 episodes" in card and card.endswith("Recorded in May.")
    es.publish(path, hub.push("lab/own", {"README.md": b"All mine \xff"}, private=True))
    assert hub.repos["lab/own"].files["README.md"] == b"All mine \xff"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_reads_too(hub, path):
    es.publish(record(path), URL)
    store = es.open(URL)
    assert_same(store, es.open(path))
    assert_same(pickle.loads(pickle.dumps(store)), es.open(path))
    worker = multiprocessing.get_context("fork").Process(target=assert_same, args=(store, es.open(path)))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.parametrize("url", ["hf://lab/demos", "hf://datasets/demos", "hf://datasets/lab/demos/../x"])
def test_a_bad_address_is_refused_before_any_request(hub, path, url):
    with pytest.raises(ValueError, match="hf://datasets/USER/NAME"):
        es.publish(record(path, 1), url)
    assert not hub.log


def test_a_mistyped_store_creates_no_repository(hub, path):
    with pytest.raises(es.FormatError, match="no store"):
        es.publish(path, URL)
    assert not hub.repos
