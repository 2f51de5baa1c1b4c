"""A store in a bucket gives what it gives from disk, in few requests, or an error."""

import itertools
import json
import multiprocessing
import os
import pickle
import threading
import traceback

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from episodestore.io.remote import connection
from episodestore.sampling.samples.base import reader_of
from tests.remote.stores import EVERYTHING, FRAMES, content, plain, write

JPEG, RAW = "steps/obs/jpeg/c.0", "steps/obs/raw/c.0.0.0.0"


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    path = tmp_path_factory.mktemp("everything") / "store.zarr"
    write(path, range(5), EVERYTHING)
    with es.Writer(path) as writer:
        writer.trim(1, 3, 15)
        writer.delete([2])
    return path


@pytest.fixture
def local(site, path):
    write(path, range(4))
    site.publish(path)
    site.proxy.log.clear()
    return es.open(path)


def epoch(samples, batch_size=16):
    return [plain(batch) for batch in es.Sampler(samples, batch_size, seed=3)]


@pytest.mark.filterwarnings("ignore:the last step")
@pytest.mark.parametrize("how", ["published", "copied", "no cache"])
def test_episodes_and_batches_equal_those_from_disk(site, everything, how, monkeypatch):
    site.copy(everything) if how == "copied" else site.publish(everything)
    if how == "no cache":
        monkeypatch.setenv("EPISODESTORE_CACHE_GB", "0")
    local, remote = es.open(everything), site.open()
    offsets = {name: 0 if field.per_episode else range(-1, 2) for name, field in EVERYTHING.items()}
    for make in (lambda s: es.Windows(s, offsets), lambda s: es.Transitions(s, n_step=2), es.Sequences):
        assert epoch(make(remote), 32) == epoch(make(local), 32)
    assert content(remote) == content(local)
    assert content(pickle.loads(pickle.dumps(remote[1:2]))) == content(local[1:2])
    assert remote.take("obs/raw", [], []).shape == (0, 48, 48, 3)


def test_opening_lists_nothing_and_takes_two_requests(site, local):
    assert site.open().num_steps == local.num_steps
    assert [r.target.split(".zarr/")[1] for r in site.proxy.log] == ["_store/commit.json", "episodes/table/c.0.0"]


@pytest.mark.parametrize("name", ["obs/raw", "obs/jpeg"])
def test_frames_come_by_ranges_merged_where_near(site, path, name):
    write(path, [0], {name: FRAMES[name]}, length=300, shard_steps=512)
    site.publish(path)
    store, steps = site.open(), [100, 101, 103, 101, 290, 291]
    store.take(name, 0, 0)
    site.proxy.log.clear()
    assert np.array_equal(store.take(name, 0, steps), es.open(path).take(name, 0, steps))
    assert len(site.proxy.log) == 2
    assert sum(r.received for r in site.proxy.log) <= 6 * 48 * 48 * 3


def test_requests_of_later_batches_are_in_flight_together_and_made_once(site, path):
    write(path, [0], {"obs": es.Field((256, 512), "uint8")}, length=64, shard_steps=4)
    site.publish(path)
    store = site.open()
    store[0]["obs"]
    site.proxy.log.clear()
    arrived, enough = itertools.count(1), threading.Event()

    def hold(request):  # Nothing is answered until there are more requests than two batches of 8 can make.
        if next(arrived) > 16:
            enough.set()
        return None if enough.wait(20) else 403

    site.proxy.fault = hold
    assert epoch(es.Windows(store, {"obs": 0}), 8) == epoch(es.Windows(es.open(path), {"obs": 0}), 8)
    assert sum(r.received for r in site.proxy.log) == 64 * 256 * 512


def test_far_keyframes_take_a_few_rounds_not_a_request_a_frame(site, path):
    av = pytest.importorskip("av")
    coder = av.CodecContext.create("libx264", "w")
    coder.width, coder.height, coder.pix_fmt, coder.time_base = 48, 48, "yuv420p", 1
    coder.options = {"x264-params": "keyint=100:scenecut=0:bframes=0"}
    frames = np.random.default_rng(0).integers(256, size=(60, 48, 48, 3), dtype=np.uint8)
    packets = [bytes(p) for frame in (*map(av.VideoFrame.from_ndarray, frames), None) for p in coder.encode(frame)]
    with es.Writer(path, {"obs": es.Field((48, 48, 3), "uint8", codec="video")}) as writer:
        writer.add_episode({"obs": packets})
    site.publish(path)
    store = site.open()
    store.take("obs", 0, 0)
    site.proxy.log.clear()
    assert np.array_equal(store.take("obs", 0, [59, 30]), es.open(path).take("obs", 0, [59, 30]))
    assert 1 < len(site.proxy.log) <= 10


@pytest.mark.parametrize("fault", [500, 503, 429, "drop", "cut", "stall"])
def test_passing_faults_are_retried(site, local, fault):
    seen = set()

    def once(request):
        first, _ = request.target not in seen, seen.add(request.target)
        return fault if first and (fault != "stall" or request.target.endswith("commit.json")) else None

    site.proxy.fault = once
    store = site.open(client_options={"timeout": "1s"} if fault == "stall" else {})
    assert content(store) == content(local)
    if fault != "stall":
        seen.clear()  # Now the frames' own requests fail.
        assert content(store) == content(local)


@pytest.mark.parametrize("fault", [503, "cut"])
def test_lasting_fault_is_an_error_and_reading_works_after_it(site, local, fault):
    store = site.open()
    store.take("obs/jpeg", 0, 0)
    site.proxy.fault = lambda request: fault
    with pytest.raises(OSError, match=f"could not read {site.url}/{JPEG}") as caught:
        store[0]["obs/jpeg"]
    assert isinstance(caught.value, es.EpisodeStoreError)
    site.proxy.fault = lambda request: None
    assert content(store) == content(local)


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize(("name", "field"), [(JPEG, "obs/jpeg"), (RAW, "obs/raw")])
def test_short_missing_or_foreign_object_is_an_error(site, path, name, field, opened):
    write(path, range(4))
    site.copy(path)  # So that nothing but its bytes can give an object away.
    good = site.get(name)
    for bad in (good[: len(good) // 2], good[:100], b"", site.get(name.replace("c.0", "c.1")).ljust(len(good)), None):
        site.direct.put(name, good)
        store = site.open()
        if opened:
            store.take(field, 0, 0)
        site.direct.delete(name) if bad is None else site.direct.put(name, bad)
        with pytest.raises(es.CorruptStoreError, match=name):
            store.take(field, 2, 15)


@pytest.mark.parametrize(
    ("name", "field", "episode"), [(JPEG, "obs/jpeg", 0), (RAW.replace("c.0", "c.1"), "obs/raw", 3)]
)
def test_copied_object_that_changes_under_a_reader_is_an_error(site, path, name, field, episode):
    write(path, range(4))
    site.copy(path)
    store = site.open()
    store.take(field, episode, 19)
    changed = bytearray(site.get(name))
    changed[len(changed) // 2] ^= 1
    site.direct.put(name, bytes(changed))
    with pytest.raises(es.CorruptStoreError, match="has changed since it was opened"):
        store[episode][field]


@pytest.mark.parametrize(("name", "field"), [(JPEG, "obs/jpeg"), (RAW, "obs/raw"), ("steps/action/c.0.0", "action")])
def test_overwritten_object_is_an_error_until_it_is_published_again(site, path, local, name, field):
    changed = bytearray(site.get(name))
    changed[-100] ^= 1
    site.direct.put(name, bytes(changed))
    with pytest.raises(es.CorruptStoreError, match=f"{name} has been overwritten"):
        site.open().take(field, 0, 0)
    assert field in {damage.field for damage in es.verify(site.url, storage_options=site.options)}
    assert site.publish(path).objects == 1
    assert content(site.open()) == content(local)


def test_small_field_spoiled_on_the_way_is_an_error(site, local):
    site.proxy.fault = lambda request: "flip" if "action" in request.target else None
    with pytest.raises(es.CorruptStoreError, match="checksum"):
        site.open()[0]["action"]


def test_missing_store_and_bad_arguments_are_explained(site, path):
    with pytest.raises(es.FormatError, match=f"there is no store at {site.url}"):
        site.open()
    with pytest.raises(ValueError, match="'regoin' is not valid"):
        site.open(regoin="north")
    with pytest.raises(ValueError, match="must pickle"):
        site.open(credential_provider=lambda: None)
    with pytest.raises(ValueError, match="for a URL"):
        es.open(path, storage_options=site.options)
    with pytest.raises(ValueError, match="local"):
        es.Writer(site.url)


def test_credentials_reach_no_message_repr_cache_or_object(site, server, path, tmp_path, capfd):
    write(path, [0], {"action": FRAMES["action"]}, length=9000, shard_steps=1 << 14)
    shown, token = [repr(site.publish(path))], "dummytoken4711"
    store = site.open()
    shown += [repr(store), repr(es.Windows(store, {"action": 0})), str(store[0]["action"])]
    host = f"{server.HOST}:{site.proxy.port}"
    attempts = [
        (None, lambda: site.open(secret_access_key=server.SECRET + "x")),
        (None, lambda: site.open(skip_signature=token)),
        (None, lambda: site.open(secret_acess_key=token)),
        (None, lambda: site.open(session_token=token + "\n")),
        (None, lambda: es.open(f"s3://{server.KEY}:{server.SECRET}@robots/x", storage_options=site.options)),
        (None, lambda: es.open(f"http://{host}/robots/x?X-Amz-Signature={token}")),
        (400, lambda: site.open(session_token=token)),
        (403, lambda: site.publish(path)),
        (503, lambda: site.open(session_token=token)),
    ]
    for status, attempt in attempts:
        site.proxy.fault = lambda request, status=status: status
        with pytest.raises(es.EpisodeStoreError, match=str(status or ".")) as caught:
            attempt()
        shown += traceback.format_exception(caught.value)
    stored = [site.get(name) for name in site.names()] + [f.read_bytes() for f in tmp_path.glob("cache/*/*")]
    text = "".join([*shown, *capfd.readouterr()]).encode() + b"".join(stored)
    assert not [secret for secret in (server.KEY, server.SECRET, token) if secret.encode() in text]


def test_killed_client_process_is_replaced(site, local):
    store = site.open()
    for client in list(connection._connections.values()):
        client.process.kill()
    assert content(store) == content(local)


def test_what_the_client_process_prints_as_it_starts_is_no_reply(site, local, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(connection, "_connections", {})
    assert content(site.open()) == content(local)
    connection.stop_all()


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()])
def test_dataloader_workers_give_the_same_batches(site, local, start):
    pytest.importorskip("torch")
    from episodestore.adapters.torch import loader

    offsets = {"obs/jpeg": range(-1, 1), "obs/raw": 0, "action": range(4)}
    samples = es.Windows(site.open(), offsets)
    first = plain(samples[:8])
    reader_of(samples).prefetch(np.arange(80))  # The parent has a client and requests of its own under way.
    settings = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start, "timeout": 120}
    batches = loader(es.Sampler(samples, 16, seed=3), **settings)
    assert [plain(batch) for batch in batches] == epoch(es.Windows(local, offsets))
    assert plain(samples[:8]) == first


@pytest.fixture
def run(site, server, monkeypatch):
    for name, value in server.options(site.proxy.port).items():
        monkeypatch.setenv("AWS_" + name.upper().replace("ENDPOINT", "ENDPOINT_URL"), value)

    def run(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_commands_publish_and_report_as_from_disk(site, path, run, tmp_path):
    write(path, range(3))
    assert json.loads(run("publish", path, site.url, "--json"))["episodes"] == 3
    assert "nothing to upload" in run("publish", path, site.url)
    site.proxy.log.clear()
    for command, *rest in (
        ["info"],
        ["ls"],
        ["show", 1],
        ["stats"],
        ["samples", "--window", "obs/jpeg=-1..0"],
        ["doctor"],
        ["verify"],
    ):
        local, remote = (run(command, place, *rest, "--json").replace(str(place), "") for place in (path, site.url))
        assert json.loads(remote) == json.loads(local), command
    run("export", site.url, tmp_path / "out.zarr", "--format", "diffusion-policy")
    exported = zarr.open_array(tmp_path / "out.zarr/data/action", mode="r")
    assert np.array_equal(exported[:], np.concatenate([episode["action"] for episode in es.open(path)]))
    run("merge", site.url, tmp_path / "back.zarr")
    assert content(es.open(tmp_path / "back.zarr")) == content(es.open(path))
    assert all(r.method == "GET" and "?" not in r.target for r in site.proxy.log)


def cached(tmp_path):
    return [file for file in tmp_path.glob("cache/*/*") if len(file.name) >= 32]


def write_numbers(path, seed=0):
    values = np.random.default_rng(seed).random((4 * 4096, 8))
    with es.Writer(path, {"action": es.Field((8,), "float64")}, shard_steps=4096) as writer:
        writer.add_episode({"action": values})
    return values


def total(store):
    return store.take("action", 0, np.arange(store.num_steps)).sum()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_small_field_is_fetched_once_for_all_processes_into_a_private_cache(site, path, tmp_path):
    values = write_numbers(path)
    site.publish(path)
    store = site.open()
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert pool.map(total, [store] * 3, 1) == [values.sum()] * 3
    assert total(store) == values.sum()
    assert len([r for r in site.requests(naming="action") if r.received > 64 << 10]) == len(cached(tmp_path)) == 4
    assert not any(file.stat().st_mode & 0o077 for file in (*cached(tmp_path), cached(tmp_path)[0].parent))
    site.proxy.log.clear()
    assert total(store) == values.sum() and not site.proxy.log

    cached(tmp_path)[0].parent.chmod(0o777)
    with pytest.raises(OSError, match="only you"):
        total(site.open())


def test_cache_keeps_to_its_bound_and_evicted_files_stay_readable(site, tmp_path, monkeypatch):
    monkeypatch.setenv("EPISODESTORE_CACHE_GB", "0.0017")
    stores, sums, base = [], [], site.url
    for number in range(3):
        site.url = f"{base}/{number}"
        sums.append(write_numbers(tmp_path / f"{number}", number).sum())
        site.publish(tmp_path / f"{number}")
        stores.append(site.open())
        assert total(stores[-1]) == sums[-1]
        assert 1e6 < sum(file.stat().st_size for file in cached(tmp_path)) <= 1.7e6
    assert list(map(total, stores)) == sums
