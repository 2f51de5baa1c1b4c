"""Random edits of stores with optional fields and streams. Each is checked against what was read before it."""

import dataclasses
import shutil

import numpy as np
import pytest
import zarr

import episodestore as es
from tests.durability.stores import THOROUGH, flip
from tests.rigs import rig
from tests.rigs.rig import read


def is_absent(found):
    return "mask" in found and not np.any(found["mask"]) and not found.get("readings")


class Lab:
    def __init__(self, path, seed):
        self.path = path
        self.luck = np.random.default_rng(seed)
        self.writer = es.Writer(path, rig.SIGNATURE, shard_steps=16)
        self.versions = {}
        self.names = (f"obs/extra{number}" for number in range(1000))
        self.now = {}

    def look(self):
        store = es.open(self.path)
        self.now = read(store)
        assert self.versions.setdefault(store.version, self.now) == self.now

    def pick(self, items):
        items = list(items)
        return items[self.luck.integers(len(items))]

    def some_field(self):
        return self.pick(name for name in self.writer.signature if name not in ("action", "obs/top"))

    def after(self):
        return read(es.open(self.path))

    def append(self):
        given = rig.take(self.writer.signature, self.luck)
        first = self.writer.add_episode(**given)
        second = rig.record(self.writer, given).id
        after = self.after()
        assert after.pop(first) == after.pop(second) and after == self.now

    def delete(self):
        if len(self.now) > 2:
            id_ = self.pick(self.now)
            self.writer.delete(id_)
            assert self.after() | {id_: self.now[id_]} == self.now

    def check_part(self, whole, part, start, stop):
        signature = self.writer.signature
        for name, found in part.items():
            if name in signature and signature[name].per_episode:
                assert found == whole[name]
                continue
            assert len(found["values"]) >= stop - start
            for aspect in found.keys() - {"readings"}:
                assert found[aspect] == whole[name][aspect][start : start + len(found[aspect])]

    def trim(self):
        id_ = self.pick(self.now)
        start, stop = np.sort(self.luck.choice(len(self.now[id_]["action"]["values"]) + 1, 2, replace=False))
        self.writer.trim(id_, start, stop)
        self.check_part(self.now[id_], self.after()[id_], start, stop)

    def split(self):
        id_ = self.pick(self.now)
        whole = self.now[id_]
        length = len(whole["action"]["values"])
        if length > 1:
            at = self.luck.integers(1, length)
            first, second = map(self.after_split(id_, at).get, self.parts)
            self.check_part(whole, first, 0, at)
            self.check_part(whole, second, at, length)
            for name in (name for name in whole if "readings" in whole[name]):
                before = first[name]["readings"]
                carried = 1 if before else 0
                assert before + second[name]["readings"][carried:] == whole[name]["readings"]

    def after_split(self, id_, at):
        self.parts = self.writer.split_episode(id_, at)
        return self.after()

    def new_rig(self):
        name = next(self.names)
        like = self.pick(field for field in rig.SIGNATURE.values() if field.optional or field.stream)
        es.Writer(self.path, self.writer.signature | {name: like}).close()
        after = self.after()
        assert all(is_absent(found.pop(name)) for found in after.values()) and after == self.now

    def drop(self):
        name = self.some_field()
        self.writer.drop_field(name)
        assert self.after() == {id_: {k: v for k, v in found.items() if k != name} for id_, found in self.now.items()}

    def rename(self):
        name = self.some_field()
        new_name = next(self.names)
        self.writer.rename_field(name, new_name)
        assert all(found[new_name] == self.now[id_][name] for id_, found in self.after().items())

    def update(self):
        name = self.some_field()
        field = self.writer.signature[name]
        if field.dtype.kind == "U" or field.codec == "video" or (field.stream and field.ragged):
            return
        id_ = self.pick(self.now)

        def doubled(episode):
            if not field.stream:
                return 2 * episode.with_final(name)
            times, values = episode.readings(name)
            return times, 2 * values

        self.writer.update_field(name, doubled, ids=[id_])
        after = self.after()
        changed = after[id_][name]
        was = self.now[id_][name]
        assert changed["values"] == (2 * np.array(was["values"], field.dtype)).tolist()
        assert field.stream or changed["mask"] == was["mask"]
        after[id_][name] = was
        assert after == self.now

    def loosen(self):
        name = self.pick(["action", "obs/top"])
        if not self.writer.signature[name].optional and name != "action":
            self.writer.make_optional(name)
            after = self.after()
            assert all(np.all(found[name].pop("mask")) for found in after.values()) and after == self.now

    def undo_at_once(self):
        version = es.open(self.path).version
        getattr(self, self.pick(["delete", "trim", "split", "drop", "rename", "update", "loosen"]))()
        if es.open(self.path).version > version:
            self.versions[version + 1] = self.after()
            self.writer.undo()
            assert self.after() == self.now

    def undo_later(self):
        """Whatever comes back, a field that has values must have ones that the episode had at some time."""
        try:
            self.writer.undo(self.pick(version.version for version in es.history(self.path)[-6:]))
        except (ValueError, KeyError) as error:
            assert isinstance(error, es.EpisodeStoreError)
            assert self.after() == self.now
            return
        for id_, fields in self.after().items():
            had = [found for version in self.versions.values() for found in version.get(id_, {}).values()]
            assert all(found in had or is_absent(found) or "obs/top" in name for name, found in fields.items())

    def restore(self):
        version = self.pick(v.version for v in es.history(self.path) if self.versions.get(v.version))
        self.writer.restore(version)
        assert self.after() == self.versions[version]

    def compact(self):
        self.writer.tag(next(self.names))
        self.writer.compact(keep_days=self.pick([0, 7]))
        assert self.after() == self.now

    def merge(self):
        copy = self.path.with_name("copy")
        shutil.rmtree(copy, ignore_errors=True)
        es.merge(self.path, copy)
        assert list(read(es.open(copy)).values()) == list(self.now.values())


ACTIONS = {
    "append": 3, "delete": 2, "trim": 3, "split": 2, "new_rig": 2, "drop": 1, "rename": 1, "update": 3, "loosen": 1,
    "undo_at_once": 3, "undo_later": 5, "restore": 1, "compact": 2, "merge": 1,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(150) if THOROUGH else [*range(2), 19])
def test_every_edit_and_every_kept_version_reads_as_it_should(path, seed):
    lab = Lab(path, seed)
    weights = np.array(list(ACTIONS.values())) / sum(ACTIONS.values())
    for action in ["append", *lab.luck.choice(list(ACTIONS), 20, p=weights)]:
        print(action)
        getattr(lab, action)()
        lab.look()
    assert es.verify(path) == []
    for version in es.history(path):
        if version.version in lab.versions:
            assert read(es.open(path, version=version.version)) == lab.versions[version.version]


@pytest.fixture
def recorded(path):
    luck = np.random.default_rng(1)
    with es.Writer(path, rig.SIGNATURE) as writer:
        writer.extend(rig.take(writer.signature, luck) for _ in range(8))
    return read(es.open(path))


@pytest.mark.parametrize("array", ["table", "ledger"])
def test_repair_finds_the_readings_with_either_of_the_table_and_the_ledger(path, recorded, array):
    (path / f"episodes/{array}/c.0.0").unlink()
    assert es.repair(path).lost == []
    assert read(es.open(path)) == recorded and es.verify(path) == []


@pytest.mark.parametrize("array", ["streams/obs/force/value", "streams/obs/force/time", "latest/obs/force"])
def test_a_damaged_reading_is_never_read_and_costs_only_its_episode(path, recorded, array):
    (shard,) = (path / array).glob("c.*")
    flip(shard, len(shard.read_bytes().rstrip(b"\0")) - 1)
    with pytest.raises(es.CorruptStoreError, match="obs/force"):
        read(es.open(path))
    (lost,) = es.repair(path).lost
    assert read(es.open(path)) | {lost: recorded[lost]} == recorded and es.verify(path) == []


def test_zarr_alone_finds_an_episodes_readings(path, recorded):
    group = zarr.open_group(path, mode="r")
    with_rows = [name for name, field in rig.SIGNATURE.items() if field.optional or field.stream]
    column = 13 + 5 * with_rows.index("obs/force")
    for record in group["episodes/table"][:]:
        start, count = record[column : column + 2]
        times, values = (group[f"streams/obs/force/{part}"][start : start + count] for part in ("time", "value"))
        assert list(zip(times.tolist(), values.tolist())) == recorded[record[0]]["obs/force"]["readings"]


def test_a_merge_encodes_streams_and_optional_fields_anew(path, recorded):
    copy = path.with_name("copy")
    es.merge(path, copy, codecs={"obs/side": "png", "obs/wrist": "raw", "obs/force": "zstd", "obs/points": "raw"})
    assert read(es.open(copy)) == recorded


def test_segments_have_the_readings_that_their_copies_get(path, recorded):
    with es.Writer(path) as writer:
        for id_ in recorded:
            writer.annotate(id_, "part", 1, 2, "middle")
    segments = es.open(path).segments("part")
    es.merge(segments, path.with_name("copy"))
    copies = es.open(path.with_name("copy"))
    assert read(copies) == read(segments)
    assert segments.stats("obs/force").count == copies.stats("obs/force").count


def test_edits_that_came_before_a_new_sensor_can_still_be_undone(path):
    signature = {"action": es.Field((), "int32")}
    with es.Writer(path, signature) as writer:
        writer.extend({"steps": {"action": np.arange(5)}} for _ in range(2))
        writer.delete(0)
        writer.trim(1, 1, 3)
    later = signature | {name: rig.SIGNATURE[name] for name in ("obs/force", "obs/touch", "weight")}
    with es.Writer(path, later) as writer:
        writer.add_episode({"action": [7]}, times=[0], streams={"obs/force": ([0], [[1, 2]])}, values={"weight": 3})
        writer.undo()
        writer.undo()
    store = es.open(path)
    assert [len(episode) for episode in store] == [5, 5, 1] and es.verify(path) == []
    assert [episode["mask/weight"] for episode in store] == [False, False, True]
    assert ["obs/force" in episode for episode in store] == [False, False, True]


def stores_that_differ(path):
    action = es.Field((), "int32")
    camera = es.Field((8, 8, 3), "uint8", codec="png")
    frames = np.full((2, 8, 8, 3), 9, np.uint8)
    with es.Writer(
        path, {"action": action, "obs/a": camera, "score": dataclasses.replace(action, per_episode=True)}
    ) as writer:
        writer.add_episode({"action": [1, 2], "obs/a": frames}, values={"score": 5}, key="one")
    with es.Writer(path.with_name("other"), {"action": action, "obs/b": camera}) as writer:
        writer.add_episode({"action": [3, 4], "obs/b": frames}, times=[0, 1])
    return [path, path.with_name("other")]


@pytest.mark.parametrize("into_first", [False, True])
def test_a_merge_joins_different_fields_only_when_asked(path, into_first):
    sources = stores_that_differ(path)
    target = path if into_first else path.with_name("both")
    with pytest.raises(es.SignatureError, match=r"mix_fields=True \(--mix-fields\)"):
        es.merge(sources, target)
    es.merge(sources, target, mix_fields=True)
    first, second = store = es.open(target)
    assert {name for name, field in store.signature.items() if field.optional} == {"obs/a", "obs/b", "score"}
    assert (first["obs/a"] == 9).all() and first["score"] == 5 and "obs/b" not in first and first.times_ns is None
    assert (second["obs/b"] == 9).all() and "obs/a" not in second and second.times_ns.tolist() == [0, 10**9]
    assert es.verify(target) == []
    if into_first:
        es.Writer(path).undo()
        assert len(es.open(path)) == 1 and not es.open(path).signature["obs/a"].optional


def test_a_new_sensor_leaves_the_files_the_keys_and_a_saved_sampler_as_they_were(path):
    signature = {"action": es.Field((), "int32")}
    with es.Writer(path, signature) as old_writer:
        old_writer.add_episode({"action": [1, 2, 3]}, key="one")
        state = es.Sampler(es.Windows(es.open(path), {"action": 0}), 1).state_dict()
        before = (path / "steps/action/c.0").stat()
        es.Writer(path, signature | {"obs/wrist": es.Field((480, 640, 3), "uint8", optional=True)}).close()
        after = (path / "steps/action/c.0").stat()
        assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
        es.Sampler(es.Windows(es.open(path), {"action": 0}), 1).load_state_dict(state)
        assert old_writer.add_episode({"action": [1, 2, 3]}, key="one") is None
        assert old_writer.add_episode({"action": [4]}) == 1
    assert not list((path / "optional/obs/wrist").glob("c.*"))
