"""Damaged, forged and half-copied stores give the right data or one of our errors, and repair keeps what is whole."""

import contextlib
import copy
import os
import random
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.arrays.layout import SLOT, STAMP
from episodestore.storage import table
from episodestore.store.store import selection_of
from tests.durability import stores
from tests.durability.stores import WINDOWS, build, commit_of, contents, episode, flip, forge, tree
from tools.bench.harness import memory_mb


def faults(path):
    return {(found.episode, found.field) for found in es.verify(path) if found.episode is not None}


@pytest.mark.parametrize("field, shard", [("obs", "c.1.0"), ("note", "c.1")])
@pytest.mark.parametrize("harm", ["deleted", "cut short", "emptied"])
def test_a_lost_shard_is_an_error_that_verify_names_and_repair_outlives(path, field, shard, harm):
    before = contents(build(path, (7, 7, 7)))
    file = path / "steps" / field / shard
    file.unlink() if harm == "deleted" else os.truncate(file, (file.stat().st_size - 9) * (harm == "cut short"))
    with pytest.raises(es.CorruptStoreError, match=shard):
        es.open(path)[1][field]
    assert faults(path) == {(1, field)}
    damaged = tree(path)
    assert es.repair(path, dry_run=True).lost == [1] and tree(path) == damaged
    result = es.repair(path)
    assert (result.kept, result.lost, es.verify(path), contents(path)) == (2, [1], [], before[::2])
    assert es.Writer(path).add_episode(**episode(9)) == 3
    assert tree(result.saved).items() >= {item for item in damaged.items() if "/c" in item[0]}


@pytest.mark.parametrize("victim", range(3))
def test_a_flipped_byte_costs_only_its_episode(path, victim):
    before = contents(build(path, (3, 3, 3), shard_steps=64))
    stores.flip_value(path / "steps/obs/c.0.0", victim, 1)
    assert faults(path) == {(victim, "obs")}
    for edit in (es.Writer.compact, lambda writer: writer.trim(victim, 1)):  # New checksums would hide the damage.
        with pytest.raises(es.CorruptStoreError):
            edit(es.Writer(path))
    with pytest.raises(es.CorruptStoreError):
        es.merge(path, path.with_name("merged"))
    assert es.repair(path).lost == [victim]
    assert (es.verify(path), contents(path)) == ([], before[:victim] + before[victim + 1 :])


@pytest.mark.parametrize("codec", ["raw", "zstd"])
@pytest.mark.parametrize("shard_steps", [64, None])
def test_a_row_that_zarr_has_changed_costs_only_its_episode(path, codec, shard_steps):
    length = 37 if shard_steps or codec == "zstd" else 3001
    with es.Writer(path, {"obs": es.Field((2,), "int32", codec=codec)}, shard_steps=shard_steps) as writer:
        writer.extend({"steps": {"obs": np.arange(2 * length).reshape(-1, 2) * n}} for n in (1, 2, 0, 0, 3))
    before = contents(path)
    zarr.open_array(path / "steps/obs")[length + 5] = -1
    with pytest.raises(es.CorruptStoreError, match="such as zarr"):
        contents(path)
    assert es.repair(path).lost == [1]
    assert (es.verify(path), contents(path)) == ([], before[:1] + before[2:])


def test_an_episode_of_zeros_is_sound(path):
    es.Writer(path).add_episode({"obs": np.zeros((5, 3))})
    assert es.verify(path) == [] and not es.open(path)[0]["obs"].any()


@pytest.mark.parametrize(
    "name",
    ["_store/commit.json", "zarr.json", "steps/zarr.json", "steps/obs/zarr.json", "episodes/table", "episodes/ledger"],
)
def test_losing_one_part_of_the_bookkeeping_loses_no_episode(path, name):
    with es.Writer(build(path, (3, 4, 2))) as writer:
        writer.delete(0)
    before = contents(path)
    shutil.rmtree(path / name) if (path / name).is_dir() else (path / name).unlink()
    assert es.verify(path)
    assert es.repair(path).lost == []
    assert (es.verify(path), contents(path)) == ([], before)
    start = es.open(path).episodes["start"][0]
    assert zarr.open_group(path, mode="r")["steps/obs"][start : start + 4].tolist() == before[0]["fields"]["obs"]


def test_an_old_spare_is_said_to_be_old_and_no_id_is_given_twice(path):
    spare = (build(path) / "_store/commit.copy").read_bytes()
    es.Writer(path).add_episode(**episode(2))
    (path / "_store/commit.copy").write_bytes(spare)
    flip(path / "_store/commit.json", 100)
    assert "later change, to episodes 2" in str(es.repair(path).damage)
    assert es.Writer(path).add_episode(**episode(3)) == 3


@contextlib.contextmanager
def little_memory():
    """On Linux, make taking 300 MB more a MemoryError."""
    if sys.platform != "linux":
        yield
        return
    import resource

    old = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (int((memory_mb("VmData") + 300) * 1e6), old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, old)


def without_labels(episodes):
    return [found | {"task": None, "key": None, "attrs": None} for found in episodes]


def exercise(path, before, lost=(), labels_lost=False):
    """Read, verify, write and repair a damaged store, and return the damage that verify found.

    Reading gives the right data or one of our errors. Repair keeps all episodes but the `lost` ids, and names those.
    """
    with little_memory():
        damage = es.verify(path)
        try:
            assert contents(path) == before
        except es.EpisodeStoreError:
            assert damage
        added = []
        with contextlib.suppress(es.EpisodeStoreError):
            added.append(es.Writer(path).add_episode(**episode(9)))
        assert es.repair(path).lost == list(lost)
    assert es.verify(path) == []
    kept = [found for found in before if found["id"] not in lost]
    after = contents(path)
    assert [found["id"] for found in after] == [found["id"] for found in kept] + added
    assert without_labels(after[: len(kept)]) == without_labels(kept)
    assert labels_lost or after[: len(kept)] == kept
    return damage


def copies(path, mutations):
    original = shutil.move(path, path.with_name("original"))
    for mutation in mutations:
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path, copy_function=shutil.copyfile)
        print(mutation)  # Shown if the test fails.
        yield mutation


class Byte(NamedTuple):
    file: str
    offset: int
    #: Whether it says anything. An empty slot of an index, or padding, does not.
    checked: bool = True
    #: The episodes that cannot be read without it.
    needed_by: tuple[int, ...] = ()
    #: The bit to flip, if not a random one.
    bit: int | None = None


def bookkeeping_bytes(path):
    """Yield the bytes of the commit, of every index and stamp, and every third of the arrays under episodes/."""
    store = es.open(path)
    owner_of_row = {start + step: e.id for e, start in zip(store, store.episodes["start"]) for step in range(len(e))}
    for offset in range((path / "_store/commit.json").stat().st_size):
        yield Byte("_store/commit.json", offset)
    for layout in selection_of(store).snapshot.commit.arrays.values():
        for shard in layout.shards:
            file = layout.shard_name(shard)
            rows = layout.rows_in(shard)
            last_owned = max(row for row in range(rows) if shard * layout.shard_rows + row in owner_of_row)
            for offset in range(layout.index_bytes):
                row = offset // SLOT * layout.chunk_rows
                owner = owner_of_row.get(shard * layout.shard_rows + row)
                if layout.path != "steps/note" or owner is None:  # Only encoded rows are found through the index.
                    yield Byte(file, offset, checked=row < rows)
                elif row < last_owned or offset % SLOT < SLOT // 2:
                    yield Byte(file, offset, needed_by=(owner,))
                else:  # The size of the file's last chunk. Made larger, it still gives the same bytes.
                    yield Byte(file, offset, bit=6)
            for offset in range(layout.index_bytes, layout.index_bytes + STAMP.size):
                yield Byte(file, offset)
            if layout.path.startswith("episodes/"):
                end = layout.body + rows * layout.row_bytes if layout.raw else layout.end
                for offset in range(layout.body, (path / file).stat().st_size, 3):
                    yield Byte(file, offset, checked=offset < end)


def test_a_changed_byte_of_the_commit_the_table_or_an_index_is_found_and_costs_at_most_its_episode(path):
    before = contents(build(path, (3, 4, 3)))
    luck = random.Random(0)
    for byte in copies(path, stores.some(list(bookkeeping_bytes(path)), 40)):
        flip(path / byte.file, byte.offset, 1 << (byte.bit or luck.randrange(8)))
        holds_labels = byte.file.startswith(("episodes/tasks", "episodes/keys", "episodes/attrs"))
        damage = exercise(path, before, lost=byte.needed_by, labels_lost=holds_labels)
        assert damage or not byte.checked


def leaves(value, route=()):
    yield route
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from leaves(item, (*route, key))


def forge_one(path, commit, route, value):
    forged = place = copy.deepcopy(commit)
    for key in route[:-1]:
        place = place[key]
    place[route[-1]] = value
    forge(path, forged)


VALUES = [0, 1, 2, 16, -1, 10**4, 2**40, 2**70, 1.5, None, True, "", "float32", "f4,(", [], {}, [[]]]
#: Places in an array's entry of the commit.
SHARD_ROWS, START, STOP, END = 2, 4, 5, 6
ALL = [0, 1, 2]
#: Most forgeries make no sense, so the spare commit is used and nothing is lost. These are believed, and contradict the
#: files: the place, the values, and the episodes that they cost.
COSTLY = [
    (("signature", "obs", "shape"), ["", [], {}], ALL),
    (("signature", "obs", "shape", 0), [1, 16, 10**4, True], ALL),
    (("signature", "obs", "observation"), [0, "", [], {}], ALL),
    (("signature", "note", "observation"), [value for value in VALUES if value], ALL),
    (("arrays", "steps/obs", SHARD_ROWS), [16], [1, 2]),
    (("arrays", "steps/note", SHARD_ROWS), [1, 2], ALL),
    (("arrays", "steps/note", SHARD_ROWS), [16], [2]),
    *((("arrays", f"steps/{field}", START), [1, 2], [0]) for field in ("obs", "note")),
    (("arrays", "episodes/tasks", START), [1], [0, 2]),
    (("arrays", "episodes/tasks", START), [2], ALL),
    (("arrays", "episodes/tasks", STOP), [0], ALL),
    (("arrays", "episodes/tasks", STOP), [1], [1]),
    *((("arrays", f"episodes/{texts}", START), [n], ALL[:n]) for texts in ("keys", "attrs") for n in (1, 2)),
    *((("arrays", f"episodes/{texts}", STOP), [n], ALL[n:]) for texts in ("keys", "attrs") for n in ALL),
    *((("next_id",), [n], ALL[n:]) for n in ALL),
]
COSTS = [(route, value, lost) for route, values, lost in COSTLY for value in values]
OTHER_DTYPES = [(("signature", field, "dtype"), "float32") for field in ("obs", "note")]
#: A newer format, another dtype than the history's, or more rows than it is worth searching the files of.
REFUSED = [
    *OTHER_DTYPES,
    *((("format",), value) for value in (16, 10**4, 2**40, 2**70)),
    *((("requires",), value) for value in ("float32", "f4,(")),
    *((("arrays", f"episodes/{texts}", STOP), 2**40) for texts in ("tasks", "keys", "attrs", "about")),
    *((("arrays", f"history/{texts}", STOP), 2**40) for texts in ("schemas", "tagged")),
]
#: Stores whose oldest episodes were evicted.
SOUND = [(("first_id",), 1), (("first_id",), 2)]
NO_FIELDS = (("signature",), {})


def test_most_forged_commits_cost_no_episode(path):
    before = contents(build(path, (3, 4, 3)))
    commit = commit_of(path)
    tested_below = {(route, repr(value)) for route, value, *_ in [*COSTS, *REFUSED, *SOUND, NO_FIELDS]}
    routes = [route for route in leaves(commit) if route]
    forgeries = [(route, value) for route in routes for value in VALUES if (route, repr(value)) not in tested_below]
    for route, value in copies(path, stores.some(forgeries, 40)):
        forge_one(path, commit, route, value)
        hides_labels = route[-1] == SHARD_ROWS and route[1].startswith("episodes/")
        exercise(path, before, labels_lost=hides_labels)


@pytest.mark.parametrize("array", ["steps/note", "episodes/keys"])
def test_a_forged_end_of_zero_makes_no_writer_overwrite_a_shard(path, array):
    before = contents(build(path, (3, 4, 3)))
    forge_one(path, commit_of(path), ("arrays", array, END), 0)
    assert exercise(path, before)


def test_repair_names_each_episode_that_a_forged_commit_costs(path):
    before = contents(build(path, (3, 4, 3)))
    commit = commit_of(path)
    for route, value, lost in copies(path, COSTS):
        forge_one(path, commit, route, value)
        with contextlib.suppress(es.CorruptStoreError):
            assert contents(path) == before
        assert es.repair(path).lost == lost
        assert (es.verify(path), contents(path)) == ([], [found for found in before if found["id"] not in lost])


def test_a_writer_that_believes_a_forged_commit_mixes_no_rows(path):
    known = [found["fields"] for found in contents(build(path, (3, 4, 3)))] + [episode(9)["steps"]]
    known[-1]["obs"] = np.array(known[-1]["obs"]).tolist()
    commit = commit_of(path)
    for route, value, lost in copies(path, stores.some(COSTS, 15)):
        forge_one(path, commit, route, value)
        with contextlib.suppress(es.CorruptStoreError):
            es.Writer(path).add_episode(**episode(9))
        es.repair(path)
        after = [found["fields"] for found in contents(path)]
        assert all(fields in known for fields in after)
        assert all(known[id_] in after for id_ in ALL if id_ not in lost)


def test_a_forged_commit_that_cannot_be_mended_is_refused_and_left_alone(path):
    commit = commit_of(build(path, (3, 4, 3)))
    for route, value in copies(path, stores.some(REFUSED, 4)):
        forge_one(path, commit, route, value)
        forged = tree(path)
        for use in (es.verify, es.repair):
            with little_memory(), pytest.raises(es.EpisodeStoreError, match=r"newer than|most files|and the history"):
                use(path)
        assert tree(path) == forged


def test_a_forged_commit_that_only_leaves_episodes_out_is_sound(path):
    before = contents(build(path, (3, 4, 3)))
    commit = commit_of(path)
    for (route, value), left in copies(path, zip(SOUND, (before[1:], before[2:]))):
        forge_one(path, commit, route, value)
        assert (es.verify(path), contents(path)) == ([], left)


def test_a_forged_commit_without_fields_is_contradicted_by_the_history(path):
    forge_one(path, commit_of(build(path)), *NO_FIELDS)
    assert "arrays that the commit lacks" in str(es.verify(path))


@pytest.mark.parametrize("route, value", OTHER_DTYPES)
def test_repair_does_not_believe_a_forged_dtype(path, route, value):
    forge_one(path, commit_of(build(path)), route, value)
    forged = tree(path)
    with pytest.raises(es.CorruptStoreError, match=f"the commit calls steps/{route[1]} float32, and the history"):
        es.repair(path)
    assert tree(path) == forged


@pytest.mark.parametrize("change", [{"dtype": "float32"}, {"shape": [1]}, {"shape": [0]}, {"observation": False}])
def test_a_forged_field_cannot_give_the_bytes_another_meaning(path, change):
    commit = commit_of(build(path))
    commit["signature"]["obs"] |= change
    forge(path, commit)
    with pytest.raises(es.CorruptStoreError):
        es.open(path)[0]["obs"]


@pytest.mark.parametrize("arrays, stop", [(("table", "ledger"), 2**24), (("tasks",), 2**20), (("tasks",), 2**50)])
def test_a_huge_count_costs_no_huge_memory(path, arrays, stop):
    before, commit = contents(build(path, shard_steps=None)), commit_of(path)
    for array in arrays:
        commit["arrays"][f"episodes/{array}"][5] = stop
    forge(path, commit)
    if stop < 2**50:
        exercise(path, before)
        return
    with little_memory():
        with contextlib.suppress(es.CorruptStoreError):
            assert contents(path) == before
        with contextlib.suppress(es.CorruptStoreError):
            es.Writer(path).add_episode(**episode(9))
        for use in (es.verify, es.repair):
            with pytest.raises(es.CorruptStoreError, match="most files"):
                use(path)


def test_a_forged_record_is_refused_or_found_by_verify(path):
    before = contents(build(path))
    body = es.open(path)._snapshot.commit.arrays["episodes/table"].body
    mutations = [(column, value) for column in range(table.CHECK) for value in (-2, 3, 2**62)]
    for column, value in copies(path, stores.some(mutations, 15)):
        rows = np.memmap(path / "episodes/table/c.0.0", np.int64, "r+", body, (2, len(table.COLUMNS)))
        old, rows[0, column] = rows[0, column], value
        table.seal(rows, 0).flush()
        commit = commit_of(path)
        commit["arrays"]["episodes/table"][7] = []
        forge(path, commit)
        with contextlib.suppress(es.CorruptStoreError):
            repr(list(es.open(path)))
            contents(path)
        assert bool(es.verify(path)) == (old != value)
        del rows  # Windows keeps a file that is mapped.
        es.repair(path)
        assert contents(path) == before


@pytest.mark.parametrize("newer", [{"format": 3}, {"requires": ["holograms"]}])
def test_a_newer_format_is_one_clear_error_and_is_left_alone(path, newer):
    forge(build(path), commit_of(path) | newer)
    before = tree(path)
    for use in (es.open, es.verify, es.repair, es.Writer, lambda path: es.merge(path, path)):
        with pytest.raises(es.FormatError, match=r"newer.*upgrade"):
            use(path)
    assert tree(path) == before


@pytest.mark.parametrize(
    "outside", ["../other/steps/obs", "steps/../../other/steps/obs", "steps\\..\\x", "_store/spool", "C:/x", "{}"]
)
def test_a_path_in_the_commit_cannot_lead_outside(path, outside):
    other = shutil.copytree(build(path), path.with_name("other"))
    commit, before = commit_of(path), tree(other)
    commit["arrays"]["steps/obs"][0] = outside.format(other / "steps/obs")
    forge(path, commit)
    for use in (es.open, es.Writer):
        with pytest.raises(es.CorruptStoreError, match="not allowed"):
            use(path)
    es.repair(path)
    assert contents(path) == contents(other) and tree(other) == before


@pytest.mark.skipif(WINDOWS, reason="making a symbolic link needs a privilege")
@pytest.mark.parametrize("name", ["steps", "steps/obs", "_store"])
def test_a_writer_does_not_follow_a_linked_folder(path, name):
    outside = Path(shutil.move(build(path) / name, path.with_name("outside")))
    (path / name).symlink_to(outside)
    before = tree(outside)
    for use in (es.Writer, es.repair):
        with pytest.raises(es.FormatError, match="is a link"):
            use(path)
    assert len(contents(path)) == 2 and tree(outside) == before


@pytest.mark.skipif(WINDOWS, reason="hard links are refused, and symbolic ones need a privilege")
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_copy_made_of_links_is_a_store_of_its_own(path, link):
    twin, before = shutil.copytree(build(path), path.with_name("twin"), copy_function=link), tree(path)
    es.Writer(twin).add_episode(**episode(5))
    assert tree(path) == before
    es.Writer(path).add_episode(**episode(6))
    assert [es.open(store)[2]["obs"][0, 0] for store in (twin, path)] == [501, 601]
    assert es.verify(twin) == es.verify(path) == []


@pytest.mark.parametrize("late", ["steps/obs", "steps/note", "episodes/table", "episodes/keys"])
def test_a_copy_whose_commit_is_ahead_of_its_data_is_found_out(path, late):
    early = shutil.copytree(build(path, shard_steps=4096), path.with_name("early"))
    before = contents(path)
    es.Writer(path).add_episode(**episode(2))
    shutil.copytree(early / late, path / late, dirs_exist_ok=True)
    for use in (contents, es.Writer):
        with pytest.raises(es.CorruptStoreError):
            use(path)
    assert es.repair(path).lost == ([2] if late.startswith("steps") else [])
    assert contents(path)[:2] == before


def test_a_copy_whose_data_is_ahead_of_its_commit_is_the_older_store(path):
    early = shutil.copytree(build(path), path.with_name("early"))
    es.Writer(path).add_episode(**episode(2))
    shutil.copytree(early / "_store", path / "_store", dirs_exist_ok=True)
    assert contents(path) == contents(early) and es.verify(path) == []


def test_files_of_other_programs_stay_and_do_not_keep_space_from_being_freed(path):
    (build(path) / "steps/note/.DS_Store").write_text("finder")
    (path / "steps/obs/notes.txt").write_text("mine")
    zarr.create_array(
        path / "steps/theirs", data=np.arange(4), chunk_key_encoding={"name": "default", "separator": "."}
    )
    with es.Writer(path) as writer:
        writer.delete(0)
        writer.compact(keep_days=0)
    assert os.listdir(path / "steps/obs") == ["notes.txt"] and not (path / "steps/note/.DS_Store").exists()
    assert zarr.open_array(path / "steps/theirs", mode="r")[:].tolist() == [0, 1, 2, 3]
