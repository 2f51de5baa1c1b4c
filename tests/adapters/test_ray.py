"""Imports, Ray Data and Ray Train, all on one private cluster."""

import contextlib
import gc
import ipaddress
import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import episodestore as es
from episodestore.demo import task
from episodestore.formats.importing.cluster import connect
from tests.formats.array_sets import contents, robomimic
from tests.rigs import rig
from tests.store.labelled import SEGMENTS, labelled

ray = pytest.importorskip("ray")
adapter = pytest.importorskip("episodestore.adapters.ray")

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:::ray"),  # Ray leaves files and processes to the GC.
]


def descendants():
    """Return this process's living descendants, with their command lines."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[process] = " ".join(process.cmdline())
    return found


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_TMPDIR", str(tmp_path_factory.mktemp("ray")))  # Hides any cluster of `ray start`.
        before = dict(os.environ)
        others = descendants()
        with pytest.raises(es.EpisodeStoreError, match="Ray is not running"):
            adapter.read_episodes(write_varied(tmp_path_factory.mktemp("early") / "store"))
        with connect(cpus=2):
            yield others
            ours = [process for process in descendants() if process not in others]
        gc.collect()  # Now, while Ray's warnings are still filtered, not in some later test.
        assert psutil.wait_procs(ours, timeout=30)[1] == []
        assert not ray.is_initialized()
        assert "GLOO_SOCKET_IFNAME" in before or "GLOO_SOCKET_IFNAME" not in os.environ


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.zarr"
    list(task.record(str(path), 12))
    return es.open(path)


def write_varied(path):
    signature = {
        "obs/camera": es.Field((8, 8, 3), "uint8", codec="png"),
        "obs/points": es.Field((3, 2), "float32", ragged=True),
        "obs/said": es.Field((), "str"),
        "action": es.Field((2,), "float16"),
        "reward": es.Field((), "float32"),
        "held": es.Field((), "bool"),
        "goal": es.Field((4,), "int64", per_episode=True),
    }
    rng = np.random.default_rng(0)
    with es.Writer(path, signature) as writer:
        for i, length in enumerate([3, 1, 4, 4, 2, 5, 1]):
            rows = range(length + 1)
            seen = {
                "obs/camera": rng.integers(0, 256, (length + 1, 8, 8, 3), np.uint8),
                "obs/points": [rng.random(((i + t) % 4, 2), np.float32) for t in rows],
                "obs/said": ["é" * t + "x" * i for t in rows],
            }
            steps = {name: values[:-1] for name, values in seen.items()}
            steps |= {"action": rng.random((length, 2)), "reward": rng.random(length), "held": rng.random(length) < 0.5}
            final = {name: values[-1] for name, values in seen.items()} if i % 3 else None
            about = {"task": "ab"[i % 2], "key": f"k{i}", "attrs": {"n": i}, "terminated": final is None}
            writer.add_episode(steps, final=final, values={"goal": np.arange(4) + i}, **about)
    return es.open(path)


def everything(path):
    store = es.open(path)
    return contents(store), [(e.id, e.key) for e in store], store.signature, store.attrs, store.tasks, es.verify(path)


def both_ways(sources, folder, **options):
    """Import serially and on Ray, and return the report once the results are seen to be equal."""
    serial, spread = (es.import_dataset(sources, folder / str(on), ray=on, **options) for on in (False, True))
    assert spread == serial
    assert everything(folder / "True") == everything(folder / "False")
    assert not list(folder.glob(".import-*"))
    return spread


def test_an_import_on_ray_equals_a_serial_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers were started in another folder.
    for seed in (0, 1):
        robomimic(tmp_path / f"in/{seed}.hdf5", [3, 1, 4], seed=seed)
    with h5py.File("in/1.hdf5", "r+") as file:
        del file["data/demo_0/rewards"]
        file["data/demo_2/extra"] = np.zeros(4)
    report = both_ways("in", tmp_path, skip_bad=True, codecs={"*": "video"}, fields=["obs", "action", "reward"])
    assert (report.episodes, [failure[:2] for failure in report.failed]) == (5, [("in/1.hdf5", "demo_0")])


def test_a_stopped_import_keeps_what_came_before_and_goes_on(tmp_path, path):
    source = robomimic(tmp_path / "lift.hdf5", [2] * 7)
    with h5py.File(source, "r+") as file:
        file.move("data/demo_3/rewards", "aside")
    with pytest.raises(es.FormatError, match=r"demo_3: .*3 episodes are stored"):
        es.import_dataset(source, path, ray=True)
    with h5py.File(source, "r+") as file:
        file.move("aside", "data/demo_3/rewards")
    report = es.import_dataset(source, path, ray=True, workers=1)
    assert (report.existing, report.episodes) == (3, 4)
    es.import_dataset(source, tmp_path / "serial")
    assert everything(path) == everything(tmp_path / "serial")
    assert not list(tmp_path.glob(".import-*"))


def test_a_worker_killed_while_it_writes_changes_nothing(tmp_path, monkeypatch):
    source = robomimic(tmp_path / "lift.hdf5", [4] * 5)
    marker = tmp_path / "killed"

    def write_there(part, cwd):
        """The first try at demo_2 dies with its rows committed, and its store still open."""
        from episodestore.formats.importing import cluster, loader

        if part.jobs[0].unit.name == "demo_2" and not marker.exists():
            marker.write_text(str(os.getpid()))
            loader.Loader.close = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        return cluster._write_there(part, cwd)

    monkeypatch.setattr("episodestore.formats.importing.cluster._write_there", write_there)
    assert both_ways(source, tmp_path, codecs={"*": "png"}).episodes == 5
    assert int(marker.read_text()) not in [process.pid for process in descendants()]


def test_a_source_that_workers_do_not_see_is_not_skipped_as_bad(tmp_path, path):
    sources = [robomimic(tmp_path / f"{seed}.hdf5", [2, 2], seed=seed) for seed in (0, 1)]

    def unmount(done, total):
        sources[1].unlink(missing_ok=True)

    with pytest.raises(es.EpisodeStoreError, match=r"^a Ray worker does not see .*1\.hdf5"):
        es.import_dataset(sources, path, ray=True, skip_bad=True, progress=unmount)
    assert len(es.open(path)) == 2


def assert_same(got, expected, what):
    expected = np.asarray(expected)
    assert np.asarray(got).tolist() == expected.tolist(), what
    if expected.ndim:
        assert got.dtype == expected.dtype, what


def test_ray_data_gives_each_sample_of_a_view_once(path):
    view = write_varied(path).filter(ids=[0, 1, 2, 3, 5])
    windows = es.Windows(view, dict.fromkeys(view.signature.keys() - {"goal"}, range(-1, 2)) | {"goal": 0})
    doubled = es.Transitions(view, n_step=2, transform=lambda batch: batch | {"twice": 2 * batch["reward"]})
    for samples in (windows, es.Mixture([doubled, es.Transitions(view[:2])])):
        dataset = adapter.read_samples(samples, override_num_blocks=3)
        assert dataset.count() == len(samples)
        [got] = dataset.iter_batches(batch_size=1000)
        expected = samples[:]
        assert got.keys() == expected.keys()
        for key, values in expected.items():
            assert_same(got[key][np.argsort(got["sample/index"])], values, key)


def test_ray_data_gives_streams_and_optional_fields(path):
    luck = np.random.default_rng(2)
    with es.Writer(path, rig.SIGNATURE) as writer:
        writer.extend(rig.take(writer.signature, luck) for _ in range(6))
    store = es.open(path)
    for row in adapter.read_episodes(store, override_num_blocks=2).take_all():
        episode = store.by_id(row["sample/episode_id"])
        assert_same(row["sample/times_ns"], episode.times_ns, "times")
        for name in ("obs/force", "obs/side", "event"):
            times, values = episode.readings(name)
            assert list(row[f"sample/reading_times/{name}"]) == times.tolist()
            assert np.asarray(row[f"sample/readings/{name}"]).tolist() == values.tolist()
        for key in ("obs/wrist", "mask/obs/wrist", "mask/obs/force", "mask/grip", "mask/weight"):
            assert_same(row[key], episode[key], key)
    samples = es.Windows(store, {"obs/force": es.Readings(range(-3, 1)), "obs/touch": es.Seconds([0, 0.1])})
    [got] = adapter.read_samples(samples, override_num_blocks=2).iter_batches(batch_size=1000)
    for key, values in samples[:].items():
        assert_same(got[key][np.argsort(got["sample/index"])], values, key)


@pytest.mark.parametrize("blocks", [1, 6])
def test_ray_data_gives_whole_episodes_of_the_snapshot(path, blocks):
    view = write_varied(path)[1:]
    with es.Writer(path) as writer:
        writer.delete([2])
    rows = adapter.read_episodes(view, override_num_blocks=blocks).take_all()
    assert sorted(row["sample/episode_id"] for row in rows) == [1, 2, 3, 4, 5, 6]
    for row in rows:
        episode = view.by_id(row["sample/episode_id"])
        for name in (*view.signature, "mask/obs/points"):
            assert_same(row[name], episode[name], name)
        about = view.tasks[row["sample/task"]], row["sample/key"], json.loads(row["sample/attrs"])
        assert about == (episode.task, episode.key, episode.attrs)
        assert (row["sample/terminated"], row["sample/has_final"]) == (episode.terminated, episode.final is not None)
        blank = {
            "obs/camera": np.zeros((8, 8, 3), np.uint8),
            "obs/points": np.zeros((0, 2), np.float32),
            "obs/said": "",
        }
        for name, value in (episode.final or blank).items():
            got = row[f"sample/final/{name}"]
            assert_same(got[row[f"mask/sample/final/{name}"]] if name == "obs/points" else got, value, name)


def test_what_is_no_source_is_refused(demo):
    for read, given, options, message in [
        (adapter.read_samples, demo, {}, "see read_episodes"),
        (adapter.read_samples, es.Windows(demo[:0], {"action": 0}), {}, "no samples"),
        (adapter.read_episodes, demo.path, {}, "call es.open"),
        (adapter.read_episodes, demo[:0], {}, "no episodes"),
        (adapter.read_episodes, demo, {"fields": ["acton"]}, "acton"),
    ]:
        with pytest.raises(es.EpisodeStoreError, match=message):
            read(given, **options)


def test_the_page_runs(demo, monkeypatch):
    monkeypatch.chdir(Path(demo.path).parent)
    blocks = dict(
        re.findall(
            r"^```(\w+)\n(.*?)^```$",
            (DOCS / "guides/scale.md").read_text().split("## Ray")[1],
            re.MULTILINE | re.DOTALL,
        )
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    done = subprocess.run(["bash", "-e", "-c", blocks["sh"]], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(es.open("lift.zarr")) == 6
    exec(blocks["python"], names := {})
    expected = sorted(episode["reward"].sum() for episode in names["train"])
    assert sorted(row["return"] for row in names["returns"]) == pytest.approx(expected)


@pytest.mark.thorough
def test_two_ranks_of_ray_train_cover_each_sample_once(demo, tmp_path):
    from ray.train.torch import TorchConfig

    def meet(path):
        import ray.train
        import torch

        context = ray.train.get_context()
        ranks = {"rank": context.get_world_rank(), "world_size": context.get_world_size()}
        torch.distributed.init_process_group("gloo", f"file://{path}", **ranks)

    class ThroughFile(TorchConfig):
        """The ranks meet through a file, since PyTorch's TCP store listens on every interface."""

        @property
        def backend_cls(self):
            class Backend(super().backend_cls):
                def on_start(self, workers, config):
                    workers.execute(meet, tmp_path / "meeting")

            return Backend

    view = demo if demo.num_steps % 2 else demo[: np.flatnonzero(demo.episodes["length"] % 2)[0] + 1]
    assert view.num_steps % 2  # So that one rank needs filler.
    train = runpy.run_path(str(DOCS / "examples/ray_train.py"))["train"]
    metrics = train(view, tmp_path, epochs=5, torch_config=ThroughFile()).metrics
    assert (metrics["ranks"], metrics["visited_once"]) == (2, view.num_steps)
    assert metrics["losses"][-1] < metrics["losses"][0]


def test_the_private_cluster_keeps_to_loopback(cluster):
    ours = {process: command for process, command in descendants().items() if process not in cluster}
    addresses = set()
    for process in ours:
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert not [command for command in ours.values() if "dashboard.py" in command]  # It probes cloud metadata.


def test_ray_data_gives_labels_and_segments(path):
    view = labelled(path).segments("subtask")
    rows = adapter.read_episodes(view, fields=["obs", "subtask"], override_num_blocks=1).take_all()
    for row, (id_, start, stop, label) in zip(rows, SEGMENTS, strict=True):
        assert (row["sample/episode_id"], row["sample/first_step"]) == (id_, start)
        assert list(row["subtask"]) == [view.tasks[row["sample/task"]]] * (stop - start) == [label] * (stop - start)
        assert row["sample/final/obs"] == 100 * id_ + stop
    rows = adapter.read_samples(es.Windows(view, {"subtask": 0}), override_num_blocks=1).take_all()
    assert [row["subtask"] for row in rows] == [text for one in view for text in one["subtask"]]


def test_a_learner_draws_what_a_killed_ray_actor_had_ended(path):
    signature = {"obs": es.Field((), "int64"), "action": es.Field((), "int64"), "reward": es.Field((), "float32")}

    @ray.remote
    class Actor:
        def play(self, path):
            self.buffer = es.ReplayBuffer(path)
            for step in range(5):
                self.buffer.add_batch(dict.fromkeys(signature, (step, step)), terminated=step == 2)

    with es.ReplayBuffer(path, signature, capacity=100) as learner:
        actor = Actor.remote()
        ray.get(actor.play.remote(str(path)))
        ray.kill(actor)
        assert set(learner.sample(200)["obs"].tolist()) == {0, 1, 2} and learner.num_steps == 6
