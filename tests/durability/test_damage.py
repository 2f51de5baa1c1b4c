"""Damaged, forged and half-copied stores give the right data or one of our errors, and repair keeps what is whole."""

import contextlib
import copy
import os
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.storage import table
from tests.durability import stores
from tests.durability.stores import build, commit_of, contents, episode, flip, forge, tree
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


def exercise(path, before, exact=True):
    """Open, read, verify, write and repair. Whatever does not raise one of our errors must be right."""

    def right(found):
        return found == before if exact else all(item in before for item in found)

    with little_memory():
        found = None
        with contextlib.suppress(es.EpisodeStoreError):
            assert right(found := contents(path))
        with contextlib.suppress(es.EpisodeStoreError):
            assert es.verify(path) or found is not None
        with contextlib.suppress(es.EpisodeStoreError):
            es.Writer(path).add_episode(**episode(9))
        try:
            es.repair(path)
        except es.EpisodeStoreError:
            return
    assert es.verify(path) == []
    known = [found["fields"] for found in before]
    assert all(found["fields"] in known for found in contents(path) if found["fields"]["obs"][0] != [901, 901])


def copies(path, mutations):
    original = shutil.move(path, path.with_name("original"))
    for mutation in mutations:
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path, copy_function=shutil.copyfile)
        print(mutation)  # Shown if the test fails.
        yield mutation


def test_a_changed_byte_of_the_commit_the_table_or_an_index_never_gives_other_data(path):
    before, luck, places = contents(build(path, (3, 4, 3))), random.Random(0), []
    for layout in es.open(path)._snapshot.commit.arrays.values():
        for name in map(layout.shard_name, layout.shards):
            places += [(name, at) for at in range(layout.index_bytes + 32)]
            if layout.path.startswith("episodes/"):
                places += [(name, at) for at in range(layout.body, (path / name).stat().st_size, 3)]
    places += [("_store/commit.json", at) for at in range((path / "_store/commit.json").stat().st_size)]
    for name, at in copies(path, luck.sample(places, 1000 if stores.THOROUGH else 40)):
        flip(path / name, at, 1 << luck.randrange(8))
        exercise(path, before)


def leaves(value, route=()):
    yield route
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from leaves(item, (*route, key))


def test_a_forged_commit_never_gives_other_rows_or_a_foreign_error(path):
    before, commit = contents(build(path, (3, 4, 3))), commit_of(path)
    values = [0, 1, 2, 16, -1, 10**4, 2**40, 2**70, 1.5, None, True, "", "float32", "f4,(", [], {}, [[]]]
    mutations = [(route, value) for route in leaves(commit) if route for value in values]
    for route, value in copies(path, random.Random(0).sample(mutations, 1000 if stores.THOROUGH else 50)):
        forged = place = copy.deepcopy(commit)
        for key in route[:-1]:
            place = place[key]
        place[route[-1]] = value
        forge(path, forged)
        if route == ("signature",):  # A store of no fields is a sound, empty one.
            continue
        exercise(path, before, exact=False)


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
    exercise(path, before)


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
        es.repair(path)
        assert contents(path) == before


@pytest.mark.parametrize("newer", [{"format": 2}, {"requires": ["holograms"]}])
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


@pytest.mark.parametrize("name", ["steps", "steps/obs", "_store"])
def test_a_writer_does_not_follow_a_linked_folder(path, name):
    outside = Path(shutil.move(build(path) / name, path.with_name("outside")))
    (path / name).symlink_to(outside)
    before = tree(outside)
    for use in (es.Writer, es.repair):
        with pytest.raises(es.FormatError, match="is a link"):
            use(path)
    assert len(contents(path)) == 2 and tree(outside) == before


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
    es.Writer(path).compact()
    assert os.listdir(path / "steps/obs") == ["notes.txt"] and not (path / "steps/note/.DS_Store").exists()
    assert zarr.open_array(path / "steps/theirs", mode="r")[:].tolist() == [0, 1, 2, 3]
