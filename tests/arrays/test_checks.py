"""Damage is never read as data: a read gives the right values, or an error that names the episode and the field."""

import gc
import pickle
import re
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.arrays import crcs
from episodestore.io.folder import Folder
from episodestore.storage import planning, witness
from episodestore.storage.names import LEDGER, payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import CHECK
from episodestore.store.episode import snapshot_of
from episodestore.viewer.reads import Reads
from tests.durability.stores import no_syncs
from tests.remote.stores import content, plain
from tools import freeze

pytestmark = pytest.mark.filterwarnings("ignore:Migrated")

VICTIM = 1
LENGTH = 100


@pytest.fixture(autouse=True)
def quickly():
    with no_syncs():
        yield


def flip(file, offset, bit=0):
    with open(file, "r+b") as opened:
        opened.seek(offset)
        byte = opened.read(1)[0]
        opened.seek(offset)
        opened.write(bytes([byte ^ 1 << bit]))


def damage(path, array, id_=VICTIM, step=2):
    """Flip the second highest bit of a row's last byte, which turns a float32 of 0.51 into 1.7e38."""
    snapshot = Snapshot.latest(Folder(path))
    record = snapshot.record(snapshot.records[:, 0].tolist().index(id_))
    layout = snapshot.commit.arrays[array]
    shard, row = divmod(record.slot if layout.field.per_episode else record.start + step, layout.shard_rows)
    file = path / layout.shard_name(shard)
    end = (
        layout.body + (row + 1) * layout.row_bytes if layout.raw else np.fromfile(file, "<i8", 2, offset=16 * row).sum()
    )
    flip(file, end - 1, bit=6)


def payload(path):
    commit = Snapshot.latest(Folder(path)).commit
    return {name: commit.arrays[name] for name in payload_arrays(commit.signature) if commit.arrays[name].row_bytes}


def refused(name, id_=VICTIM):
    return pytest.raises(es.CorruptStoreError, match=re.escape(f"episode {id_}: {name!r} fails its checksum"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A store of each format with every codec and kind of field."""
    folder = tmp_path_factory.mktemp("originals")
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen/format-1.zip", folder / "old.zarr")
    with no_syncs():
        return {1: folder / "old.zarr", 2: freeze.write(folder)}


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def original(request, originals, path):
    """The sound twin of the store at `path`."""
    shutil.copytree(originals[request.param], path)
    return es.open(originals[request.param])


@pytest.fixture(params=["local", "cached", "ranged"])
def reopen(request, path, monkeypatch):
    """Return the function that opens the store as it is by then: from its folder, or from a copy in a bucket."""
    if request.param == "local":
        return lambda: es.open(path)
    site = request.getfixturevalue("site")
    if request.param == "ranged":
        monkeypatch.setenv("EPISODESTORE_CACHE_GB", "0")

    def from_bucket():
        site.copy(path)
        return site.open()

    return from_bucket


def readings(name, field):
    """Yield functions that each read a field of all of a store's episodes."""
    yield lambda store: {episode.id: episode[name] for episode in store}
    yield lambda store: {e.id: store.take(name, e.id, np.arange(1 if field.per_episode else len(e))) for e in store}
    if not field.per_episode:
        yield lambda store: everything(es.Windows(store, {name: range(-1, 2)}))
        yield lambda store: everything(es.Sequences(store, 2, fields=[name]))


def everything(samples):
    return samples[np.arange(len(samples))]


def test_a_flipped_bit_under_any_codec_costs_only_its_episode(original, path, reopen):
    arrays = [array for array in payload(path) if not array.startswith("lengths/")]
    for array in arrays:
        damage(path, array)
    store = reopen()
    others = [id_ for id_ in original.episodes["id"].tolist() if id_ != VICTIM]
    for array in arrays:
        name = array.partition("/")[2]
        for read in readings(name, store.signature[name]):
            assert plain(read(store.filter(ids=others))) == plain(read(original.filter(ids=others)))
            with refused(name):
                read(store)


def test_a_flipped_bit_in_any_row_is_an_error_or_is_not_read(original, path):
    """Keyframes before a trimmed episode, final observations, filler, lengths and deleted rows are among them."""
    for array, layout in payload(path).items():
        name = array.partition("/")[2]

        def read(store, name=name):
            samples = es.Windows(store, {name: range(-1, 3)}) if name != "goal" else None
            return plain(everything(samples) if samples else {episode.id: episode[name] for episode in store})

        expected = read(original)
        errors = []
        for row in range(layout.start, layout.stop):
            shard, within = divmod(row, layout.shard_rows)
            file = path / layout.shard_name(shard)
            offset = layout.body + within * layout.row_bytes
            if not layout.raw:
                start, size = np.fromfile(file, "<i8", 2, offset=16 * within)
                offset = start + size // 2
            if offset < 0:
                continue
            flip(file, offset)
            try:
                assert read(es.open(path)) == expected, (array, row)
            except es.CorruptStoreError as error:
                errors.append(error.problem)
            flip(file, offset)
        assert errors and all(re.fullmatch(rf"episode \d: '{name}' fails its checksum", error) for error in errors)


@pytest.mark.parametrize("original", [2], indirect=True)
def test_damaged_crcs_cost_no_episode_and_can_be_found(original, path, reopen):
    damaged = {}
    for array, layout in payload(path).items():
        if layout.stop >= layout.block_rows:
            flip(path / layout.shard_name(0), layout.crc_offset(0))
            damaged[array] = [range(layout.block_rows)]
    store = reopen()
    assert content(store) == content(original)
    assert plain(everything(es.Sequences(store, 2))) == plain(everything(es.Sequences(original, 2)))
    snapshot = snapshot_of(store[0])
    for array, layout in payload(path).items():
        found = [rows for shard in layout.shards for rows in snapshot.array(array).failing_blocks(shard)]
        assert found == damaged.get(array, [])


def test_the_viewer_shows_no_damaged_value(original, path):
    damage(path, "steps/obs/jpeg")
    damage(path, "steps/reward")
    reads = Reads(es.open(path))
    with refused("reward"):
        reads.answer("/api/series", {"id": "1", "field": "reward", "start": "0", "stop": "6", "first": "0"})
    entries = reads.answer("/api/step", {"id": "1", "step": "2"})["fields"]
    shown = {
        entry["name"]: set(entry) - {"name"} for entry in entries if "fails its checksum" in entry.get("error", "")
    }
    assert shown == {"obs/jpeg": {"error"}, "reward": {"error"}}
    damage(path, "steps/obs/jpeg", step=5)
    damage(path, "steps/obs/video", step=5)
    with pytest.raises(es.CorruptStoreError, match="episode 1: 'obs/"):
        Reads(es.open(path)).answer("/api/cover", {"id": "1"})


def steps(id_):
    obs = np.full((LENGTH, 16), 0.51, np.float32)
    obs[:, 0] = id_ * LENGTH + np.arange(LENGTH)
    return {"obs": obs, "action": obs[:, :2], "reward": obs[:, 0]}


def add(path, ids):
    with es.Writer(path, attrs={"fps": 10}) as writer:
        writer.extend({"steps": steps(id_), "terminated": True} for id_ in ids)


@pytest.fixture(params=["with blocks", "without"])
def flat(request, path, monkeypatch):
    """Ten episodes, of which two or three share each block of `obs`. Without blocks it is as after a migration."""
    if request.param == "without":
        monkeypatch.setattr(planning, "with_blocks", lambda layout: layout)
    add(path, range(10))
    return path


def export(format):
    return lambda store: es.export_dataset(store, Path(store.path).with_name("exported"), format=format)


def replay(store):
    with es.ReplayBuffer(store.path, adopt=True) as buffer:
        buffer.sample(20_000)


def compact(store):
    with es.Writer(store.path) as writer:
        writer.delete(0)
        writer.compact(keep_days=0)


USES = {
    "index": lambda store: store[1]["obs"],
    "take": lambda store: store.take("obs", 1, 2),
    "pickled": lambda store: pickle.loads(pickle.dumps(store))[1]["obs"],
    "version": lambda store: es.open(store.path, version=store.version)[1]["obs"],
    "windows": lambda store: everything(es.Windows(store, {"obs": range(8)})),
    "transitions": lambda store: everything(es.Transitions(store, n_step=3, frame_stack=2)),
    "sequences": lambda store: everything(es.Sequences(store, 10)),
    "mixture": lambda store: everything(es.Mixture([es.Transitions(store), es.Transitions(store[5:])])),
    "sampler": lambda store: list(es.Sampler(es.Transitions(store), 64)),
    "stats": lambda store: store.stats("obs"),
    "sample stats": lambda store: es.Windows(store, {"obs": range(2)}).stats("obs"),
    "robomimic": export("robomimic"),
    "lerobot": export("lerobot"),
    "add_field": lambda store: es.Writer(store.path).add_field("x", es.Field((), "float32"), lambda e: e["obs"][:, 1]),
    "update_field": lambda store: es.Writer(store.path).update_field("obs", lambda episode: episode["obs"] / 2),
    "trim": lambda store: es.Writer(store.path).trim(1, 1),
    "split": lambda store: es.Writer(store.path).split_episode(1, [50]),
    "compact": compact,
    "merge": lambda store: es.merge(store.path, Path(store.path).with_name("merged.zarr")),
    "replay": replay,
}


@pytest.mark.parametrize("use", USES)
def test_nothing_reads_or_copies_a_flipped_bit(flat, use):
    damage(flat, "steps/obs")
    with refused("obs"):
        USES[use](es.open(flat))


def test_a_damaged_episode_is_not_published_until_it_is_deleted(flat, site):
    damage(flat, "steps/obs")
    with refused("obs"):
        site.publish(flat)
    es.Writer(flat).delete(VICTIM)
    site.publish(flat)
    assert content(site.open()) == content(es.open(flat))
    with refused("obs"):
        es.open(site.url, version=site.open().version - 1, storage_options=site.options)[1]["obs"]


@pytest.mark.parametrize("victim, step", [(1, 2), (9, LENGTH - 1)], ids=["a full block", "the newest bytes"])
def test_sound_episodes_read_beside_a_damaged_one(flat, reopen, victim, step):
    damage(flat, "steps/obs", victim, step)
    store = reopen()
    sound = store.filter(ids=[id_ for id_ in range(10) if id_ != victim])
    for episode in sound:
        assert np.array_equal(episode["obs"], steps(episode.id)["obs"])
    windows = everything(es.Windows(sound, {"obs": range(-4, 4)}))["obs"]  # Those at the ends are near the damage.
    assert (windows[..., 1:] == np.float32(0.51)).all()
    with refused("obs", victim):
        store.take("obs", victim, step)


def test_appending_to_a_damaged_block_does_not_hide_the_damage(flat):
    damage(flat, "steps/obs", 8)
    add(flat, range(10, 14))
    with refused("obs", 8):
        es.open(flat)[8]["obs"]


def test_an_undo_brings_back_no_damage_unchecked(flat):
    es.Writer(flat).delete(VICTIM)
    es.Writer(flat).undo()
    damage(flat, "steps/obs")
    es.Writer(flat).delete(VICTIM)
    store = es.open(flat)
    everything(es.Transitions(store))
    es.Writer(flat).undo()
    with refused("obs"):
        store.refresh()[1]["obs"]


def test_a_shard_of_a_copy_that_went_another_way_is_not_read(flat, tmp_path):
    twin = shutil.copytree(flat, tmp_path / "twin.zarr")
    add(flat, range(10, 16))
    add(twin, range(20, 26))
    shutil.copy(twin / "steps/obs/c.0.0", flat / "steps/obs/c.0.0")
    store = es.open(flat)
    assert np.array_equal(store[9]["obs"], steps(9)["obs"])
    with refused("obs", 12):
        store[12]["obs"]


@pytest.mark.parametrize("flat", ["without"], indirect=True)
def test_an_episode_whose_only_checksum_is_damaged_is_not_read(flat):
    add(flat, [10])
    ledger = Snapshot.latest(Folder(flat)).commit.arrays[LEDGER]
    flip(flat / ledger.shard_name(0), ledger.body + ledger.row_bytes + CHECK * 8)
    store = es.open(flat)
    assert np.array_equal(store[0]["obs"], steps(0)["obs"])
    with pytest.raises(es.CorruptStoreError, match="episode 1: 'obs' cannot be checked"):
        store[1]["obs"]


def test_bytes_that_are_damaged_on_their_way_from_a_bucket_are_not_read(flat, site, monkeypatch):
    monkeypatch.setenv("EPISODESTORE_CACHE_GB", "0")
    site.publish(flat)
    store = site.open()
    store[7]["obs"]
    faults = iter(["flip"])
    site.proxy.fault = lambda request: next(faults, None)
    with pytest.raises(es.EpisodeStoreError, match=r"row 767 of steps/obs/c\.0\.0 was damaged on its way"):
        store.take("obs", 7, 67)  # The last row of its block.
    assert np.array_equal(store[7]["obs"], steps(7)["obs"])


def test_threads_all_meet_the_damage(flat):
    damage(flat, "steps/obs")
    store = es.open(flat)

    def fails(id_):
        try:
            store.take("obs", id_, np.arange(LENGTH))
        except es.CorruptStoreError:
            return True
        return False

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fails, sorted([*range(10)] * 8))) == [at // 8 == VICTIM for at in range(80)]


@pytest.fixture
def checked(monkeypatch):
    """The sizes of all that readers have checked, by either kind of checksum."""
    sizes = []
    of_blocks = crcs.of_blocks
    checksum = witness.checksum

    def counting_blocks(blocks):
        if isinstance(blocks, list):
            sizes.extend(block.nbytes for block in blocks)
        return of_blocks(blocks)

    def counting_rows(rows, crc):
        sizes.append(rows.nbytes)
        return checksum(rows, crc)

    monkeypatch.setattr(crcs, "of_blocks", counting_blocks)
    monkeypatch.setattr(witness, "checksum", counting_rows)
    return sizes


def test_rows_are_checked_once_and_only_a_few_ahead(flat, checked):
    add(flat, range(10, 500))
    size = 500 * LENGTH * 64
    store = es.open(flat)
    store.take("obs", 250, 0)
    assert 0 < sum(checked) < size / 2
    for _ in range(200):
        store.take("obs", 250, 0)
    assert snapshot_of(store[0]).field("obs").passed.complete
    for episode in store:
        episode["obs"]
    assert sum(checked) == size


def test_a_refreshed_store_checks_only_what_is_new(flat, checked):
    add(flat, range(10, 100))
    store = es.open(flat)
    store.stats("obs")
    add(flat, [100])
    checked.clear()
    store.refresh().refresh().stats("obs")
    assert 0 < sum(checked) <= 4 * LENGTH * 64


def test_a_buffer_does_not_check_everything_again_after_each_commit(flat, checked):
    add(flat, range(10, 400))
    with es.ReplayBuffer(flat, adopt=True, capacity=1 << 20) as buffer:
        buffer.sample(20_000)
        first = sum(checked)
        for id_ in range(400, 403):
            add(flat, [id_])  # Another writer's commit makes the buffer take a new snapshot.
            for _ in range(2):
                buffer.add({name: values[0] for name, values in steps(id_).items()})
                buffer.end(terminated=True)
                buffer.flush()
            buffer.sample(20_000)
        assert first < sum(checked) < first * 1.2


def test_a_store_that_is_dropped_lets_go_of_its_files_at_once(flat):
    gc.disable()
    try:
        store = es.open(flat)
        store.take("obs", 1, 2)
        reader = weakref.ref(snapshot_of(store[0]).field("obs"))
        del store
        assert reader() is None
    finally:
        gc.enable()
