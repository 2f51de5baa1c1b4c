"""Damage to a store with history: every version gives the right values or an error, and repair keeps what is whole."""

import contextlib
import os
import shutil

import numpy as np
import pytest

import episodestore as es
from episodestore.edits.own_episodes import OwnEpisodes
from episodestore.io.folder import Folder
from episodestore.storage.commit_file import read_commit
from tests.durability import stores
from tests.durability.stores import build, contents, episode, flip, flip_value, tree


@pytest.fixture(autouse=True)
def quickly():
    with stores.no_syncs():
        yield


def read(path, at):
    store = es.open(path, version=at)
    return contents(store), store.attrs


def everything(path):
    """Return the content of each version and each tag."""
    return {at: read(path, at) for version in es.history(path) for at in (version.version, *version.tags)}


def flip_newest(path, array):
    layout = read_commit(Folder(path)).arrays[array]
    flip(path / layout.shard_name(layout.shards[-1]), layout.end - 1)


def repaired(path, before):
    """Repair, and require that just what it names is gone, that the rest is as it was, and that the store works."""
    damaged = tree(path)
    planned = es.repair(path, dry_run=True)
    assert tree(path) == damaged
    result = es.repair(path)
    assert vars(planned) | {"saved": result.saved} == vars(result)
    assert es.verify(path) == []
    if result.saved:
        assert tree(result.saved).items() >= {item for item in damaged.items() if "/c." in item[0]}
    after = everything(path)
    assert before.keys() - after.keys() == {*result.lost_versions, *result.lost_tags}
    assert all(after[at] == before[at] for at in before.keys() & after.keys())
    return result


def test_damage_to_a_deleted_episode_costs_only_the_versions_that_had_it(path):
    with es.Writer(build(path, (3, 3), shard_steps=64)) as writer:
        writer.tag("two")
        writer.add_episode(**episode(2))
        writer.tag("three")
        writer.add_episode(**episode(3))
        writer.delete(2)
        writer.trim(0, 1)
    before = everything(path)
    three = es.open(path, version="three").version
    flip_value(path / "steps/obs/c.0.0", 2)
    (damage,) = es.verify(path)
    assert (damage.episode, damage.field, damage.versions, damage.tags) == (2, "obs", ((three, three + 1),), ("three",))
    assert f"only in earlier versions: {three}-{three + 1}, tagged 'three'" in str(damage)
    notes = os.stat(path / "steps/note/c.0")
    result = repaired(path, before)
    assert (result.lost, result.lost_versions, result.lost_tags) == ([], [three, three + 1], ["three"])
    assert es.open(path).version == three + 3 and os.path.samestat(notes, os.stat(path / "steps/note/c.0"))
    with es.Writer(path) as writer:
        writer.undo()
        assert read(path, None) == before[three + 2]
        with pytest.raises(es.EpisodeStoreError, match="cannot be taken back"):
            writer.undo()
        writer.restore("two")
        assert read(path, None) == before["two"]
        assert result.saved.startswith(writer.compact(keep_days=0).saved)
        assert "may hold deleted data" in str(writer.compact())
        shutil.rmtree(result.saved)
        assert writer.compact().saved is None


@pytest.mark.parametrize("array", ["steps/obs", "history/kept"])
def test_rows_come_back_from_the_array_that_an_update_left(path, array):
    with es.Writer(build(path, (3, 3, 3), shard_steps=64)) as writer:
        writer.update_field("obs", lambda found: -found.with_final("obs"), ids=2)
        writer.trim(1, 1)
    before = everything(path)
    flip_value(
        next(file for file in (path / array).rglob("c.0.0") if np.int32(103).tobytes() * 2 in file.read_bytes()), 1, 2
    )
    result = repaired(path, before)
    assert (result.healed, result.lost, result.lost_versions) == ([1], [], [])
    assert everything(path) == before


def test_rows_come_back_from_where_a_tag_has_them(path):
    signature = stores.SIGNATURE | {"action": es.Field((), "int32"), "reward": es.Field((), "float32")}
    es.Writer(build(path, (3,), signature, shard_steps=16)).tag("demo")
    with es.ReplayBuffer(path, capacity=16) as buffer:
        while es.open(path).episodes["start"][0] < 16:  # The buffer moves the demo out of its way.
            for _ in range(4):
                buffer.add({"obs": [0, 0], "note": "", "action": 0, "reward": 0})
            buffer.end(terminated=True)
    before = everything(path)
    flip_value(path / f"steps/obs/c.{es.open(path).episodes['start'][0] // 16}.0", 0)
    assert repaired(path, before).healed == [0] and everything(path) == before


def test_lost_texts_go_back_to_earlier_ones_in_a_new_version_and_that_is_said(path):
    with es.Writer(build(path)) as writer:
        old = es.open(path).version
        writer.relabel(1, task="new task", attrs={"new": "attrs"})
        writer.set_attrs({"new": "about"})
    before = everything(path)
    for array in ("tasks", "attrs", "about"):
        flip_newest(path, f"episodes/{array}")
    result = repaired(path, before)
    assert sum(f"version {old}" in str(damage) or f"version {old + 1}" in str(damage) for damage in result.damage) == 3
    assert (result.lost, result.lost_versions) == ([], [old + 1, old + 2])
    assert read(path, old + 3) == before[old]


def test_a_tagged_view_outlives_damage_to_the_rest_of_its_version(path):
    with es.Writer(build(path, (3, 3, 3))) as writer:
        writer.tag("train", es.open(path)[:2])
        writer.tag("test", es.open(path)[2:])
        writer.drop_field("note")
    before = everything(path)
    flip_value(path / "steps/obs/c.1.0", 2)
    result = repaired(path, before)
    assert (result.lost, result.lost_tags) == ([2], ["test"])
    with es.Writer(path) as writer:
        writer.add_episode({"obs": [[1, 1]]})
        writer.trim(0, 1)
        writer.undo()
        writer.compact()
    assert read(path, "train") == before["train"] and es.verify(path) == []


def test_a_store_that_lost_its_history_can_be_written_and_compacted_again(path):
    before = everything(build(path))
    shutil.rmtree(path / "history")
    assert repaired(path, before).lost == []
    es.Writer(path).compact()
    assert es.Writer(path).add_episode(**episode(2)) == 2 and es.verify(path) == []


def test_a_damaged_crc_costs_nothing(path):
    before = everything(build(path, (7, 7)))
    layout = read_commit(Folder(path)).arrays["steps/obs"]
    flip(path / layout.shard_name(0), layout.crc_offset(0))
    assert "fail their CRC" in str(es.verify(path))
    repaired(path, before)
    assert everything(path) == before


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """A store with held shards, kept arrays and tags. Each episode fills one shard, whose number is its id.

    "first" has episodes 0 and 1, which were then evicted. Version 6 has 2 and 3, and is tagged "before". In 7 'obs' of
    episode 3 is updated, 8 adds episode 4, and 9 deletes episode 2.
    """
    path = tmp_path_factory.mktemp("rich") / "store.zarr"
    with stores.no_syncs(), es.Writer(path, stores.SIGNATURE, shard_steps=4, attrs={"fps": 10}) as writer:
        writer.extend(map(episode, (0, 1)))
        writer.tag("first")
        writer.add_episode(**episode(2))
        writer.add_episode(**episode(3))
        own = OwnEpisodes(str(path))
        own.ids.update((0, 1))
        own.delete([0, 1])
        writer.tag("before")
        writer.update_field("obs", lambda found: -found.with_final("obs"), ids=3)
        writer.add_episode(**episode(4))
        writer.delete(2)
    assert [version.version for version in es.history(path)] == [3, 6, 7, 8, 9]
    return path, everything(path)


ALL = [3, 6, 7, 8, 9]
#: The episodes and the versions that are lost with all of a shard's rows. Any other costs nothing.
COSTS = {
    "kept obs 0": ([], [3]),
    "kept obs 1": ([], [3]),
    "kept obs 3": ([], [6]),
    "steps/obs 3": ([3], [7, 8, 9]),
    "steps/obs 4": ([4], [8, 9]),
    "steps/note 0": ([], [3]),
    "steps/note 1": ([], [3]),
    "steps/note 2": ([], [6, 7, 8]),
    "steps/note 3": ([3], [6, 7, 8, 9]),
    "steps/note 4": ([4], [8, 9]),
    "episodes/tasks 0": ([], ALL),
    "episodes/about 0": ([], ALL),
    "episodes/keys 0": ([], ALL),
    "episodes/keys 1": ([], [8, 9]),
    "episodes/attrs 0": ([], ALL),
    "episodes/attrs 1": ([], [8, 9]),
    "history/versions 1": ([], [7, 8]),
    "history/schemas 0": ([], [3, 6]),
    "history/tagged 0": ([], [3]),
}
#: The same for the first byte of a shard's rows, where that differs.
COSTS_OF_A_BYTE = {
    "episodes/keys 0": ([], [3]),
    "episodes/attrs 0": ([], [3]),
    "history/versions 1": ([], []),
    "history/schemas 0": ([], []),
}


def harms(path):
    """Yield each file, what it is, how it is harmed, and where its rows begin."""
    yield from (("_store/commit.json", "commit", harm, 40) for harm in ("flip", "cut", "remove"))
    for name, layout in read_commit(Folder(path)).arrays.items():
        kind = name if "kept" not in name else "kept obs" if layout.field.observation else "kept ledger"
        for harm in ("flip", "cut", "remove"):
            yield f"{layout.path}/zarr.json", "metadata", harm, 0
            for shard in (shard for part in layout.parts() for shard in part.shards):
                yield layout.shard_name(shard), f"{kind} {shard}", harm, layout.body


def test_any_file_may_be_damaged_and_repair_keeps_exactly_what_is_whole(rich, path):
    original, before = rich
    cases = list(harms(original))
    assert {what for _, what, _, _ in cases} >= COSTS.keys()
    for file, what, harm, body in stores.some(cases, 20):
        print(file, what, harm)  # Shown if the test fails.
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path)
        if harm == "flip":
            flip(path / file, body)
        elif harm == "cut":
            os.truncate(path / file, body)
        else:
            os.remove(path / file)
        for at, expected in before.items():
            with contextlib.suppress(es.CorruptStoreError):
                assert read(path, at) == expected
        lost, versions = (COSTS | COSTS_OF_A_BYTE if harm == "flip" else COSTS).get(what, ([], []))
        tags = [name for name, version in [("first", 3), ("before", 6)] if version in versions]
        if what == "history/tagged 0" and harm != "flip":
            tags.append("before")
        result = repaired(path, before)
        assert result.damage
        assert (result.lost, result.lost_versions, result.lost_tags) == (lost, versions, tags)
        if versions and 9 not in versions:
            assert {3, 6, 7, 8} & {first for damage in result.damage for first, _ in damage.versions} >= {versions[0]}
        expected = [(found["id"], found["fields"]) for found in before[9][0] if found["id"] not in lost]
        assert [(found["id"], found["fields"]) for found in contents(path)] == expected
        with es.Writer(path) as writer:
            assert writer.add_episode(**episode(5)) == 5
            writer.compact(keep_days=0)
            for name in {"first", "before"}.difference(tags):
                writer.restore(name)
                assert read(path, None) == before[name]
