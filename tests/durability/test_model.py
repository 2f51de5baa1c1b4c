"""Any sequence of appends, edits, crashes and reopenings gives what a plain list of episodes gives."""

import contextlib
import copy
import pickle
import random
import shutil

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import episodestore as es
from tests.durability import stores
from tests.durability.disk import Crash, Disk, Fault, restore

FIELDS = {
    "obs": es.Field((2,), "int32", observation=True),
    "note": es.Field((), "str", observation=False),
    "plan": es.Field((3,), "int16", ragged=True, observation=True),
    "packed": es.Field((2,), "int64", codec="zstd", observation=False),
    "label": es.Field((), "int32", per_episode=True, observation=False),
    "nothing": es.Field((0,), "int8", observation=False),
}
NAMES = ["a", "A", "b/c", "b/zarr.json", "obs"]
numbers = st.integers(0, 1000)
#: How the next change fails, at which call, and for a crash what the disk keeps.
faults = st.none() | st.tuples(
    st.sampled_from([*Fault.KINDS, "crash", "crash", "crash"]),
    st.integers(0, 30) | st.integers(0, 300),
    st.sampled_from(["all", "synced", "some"]),
)


def value(field, mark):
    if field.dtype.kind == "U":
        return "ß" * (mark % 3) + str(mark)
    return np.full((mark % 4,) if field.ragged else field.shape, mark).tolist()


def read(store):
    """Return the episodes as the model holds them: lists, with no padding."""
    episodes = stores.contents(store)
    for found in episodes:
        fields = found["fields"]
        for name in [name[5:] for name in fields if name.startswith("mask/")]:
            fields[name] = [row[: sum(mask)] for row, mask in zip(fields[name], fields.pop(f"mask/{name}"))]
    assert store.episodes["has_final"].tolist() == [bool(found["final"]) for found in episodes]
    return episodes


class Machine(RuleBasedStateMachine):
    @initialize(kinds=st.sets(st.sampled_from(list(FIELDS)), max_size=3), shard_steps=st.sampled_from([2, 8, 64]))
    def create(self, kinds, shard_steps):
        self.stack = contextlib.ExitStack()
        self.root = self.stack.enter_context(stores.quick_folder()) / "disk"
        self.root.mkdir()
        self.path, self.snapshots, self.marks = self.root / "store", [], iter(range(1, 30_000))
        self.model = {"fields": {name: FIELDS[name] for name in sorted({"obs", *kinds})}, "episodes": [], "next": 0}
        self.mount()
        self.writer = es.Writer(self.path, self.model["fields"], shard_steps=shard_steps)
        for length in (3, 5):
            self.append(length, True, "terminated", None, False, None)

    def mount(self):
        self.disk = Disk(self.root)
        self.stack.enter_context(self.disk.mounted())

    def teardown(self):
        if hasattr(self, "stack"):
            with self.stack:
                assert es.verify(self.path) == []
                self.writer.close()

    def change(self, act, fault):
        """Run `act`, which takes the store from the model's old state to `self.new`, or fails between them."""
        if fault:
            self.disk.before = Fault(*fault[:2])
        failed = True
        with contextlib.suppress(*((Crash, KeyboardInterrupt, OSError) if fault else ())):
            act()
            failed = False
        self.disk.before = lambda call: None
        if failed and fault[0] == "crash":
            self.restart(fault[2], fault[1])
        store = es.open(self.path)
        if not failed or (read(store), store.signature) == (self.new["episodes"], self.new["fields"]):
            self.model = self.new

    def restart(self, kept, seed):
        self.writer.close()
        if kept != "all":
            image = self.disk.image(True, random.Random(seed) if kept == "some" else None)
            shutil.rmtree(self.root)
            restore(image, self.root)
            self.mount()
        self.writer = es.Writer(self.path)

    def planned(self, number=None):
        self.new = copy.deepcopy(self.model)
        return self.new if number is None else self.new["episodes"][number % len(self.new["episodes"])]

    def draw(self, field, length):
        return (
            value(field, next(self.marks))
            if field.per_episode
            else [value(field, next(self.marks)) for _ in range(length)]
        )

    @rule(
        length=st.integers(1, 9),
        final=st.booleans(),
        ending=st.sampled_from(["none", "terminated", "truncated"]),
        key=st.sampled_from([None, "k1", "k2"]),
        stepwise=st.booleans(),
        fault=faults,
    )
    def append(self, length, final, ending, key, stepwise, fault):
        new = self.planned()
        fields = {name: self.draw(field, length) for name, field in new["fields"].items()}
        last = {name: self.draw(field, 1)[0] for name, field in new["fields"].items() if field.observation and final}
        values = {name: fields[name] for name, field in new["fields"].items() if field.per_episode}
        steps = {name: column for name, column in fields.items() if name not in values}
        labels = {"task": f"task {length % 3}", "key": key, "attrs": {"length": length}}
        end = {
            "final": last,
            "values": values,
            "terminated": ending == "terminated",
            "truncated": ending == "truncated",
        }
        stored = key is not None and key in [old["key"] for old in new["episodes"]]
        assert key is None or (key in self.writer) == stored
        if not stored:
            new["episodes"].append({"id": new["next"], "fields": fields, "final": last, "ending": ending, **labels})
            new["next"] += 1

        def record():
            with self.writer.episode(**labels) as recording:
                for step in range(length):
                    recording.add({name: column[step] for name, column in steps.items()})
                recording.end(**end)

        def add(if_stored="compare"):
            self.writer.add_episode(steps, **labels, **end, if_stored=if_stored)

        if stored:
            with pytest.raises(es.EpisodeStoreError, match="already, with other steps"):
                add()
            self.change(lambda: add("skip"), fault)
        else:
            self.change(record if stepwise else add, fault)

    @rule()
    def discard(self):
        with self.writer.episode() as recording:
            recording.add(
                {name: value(field, 9) for name, field in self.model["fields"].items() if not field.per_episode}
            )
            recording.discard()

    @precondition(lambda self: self.model["episodes"])
    @rule(number=numbers, fault=faults)
    def delete(self, number, fault):
        gone = self.planned(number)
        self.new["episodes"].remove(gone)
        self.change(lambda: self.writer.delete(gone["id"]), fault)

    @precondition(lambda self: self.model["episodes"])
    @rule(number=numbers, head=st.integers(0, 2), tail=st.integers(0, 2), fault=faults)
    def trim(self, number, head, tail, fault):
        found = self.planned(number)
        steps = {name: field for name, field in self.new["fields"].items() if not field.per_episode}
        stop = len(found["fields"][next(iter(steps))]) - tail
        if head >= stop:
            with pytest.raises(ValueError, match="cannot be trimmed"):
                self.writer.trim(found["id"], head, -tail or None)
            return
        if tail:
            found["final"] = {name: found["fields"][name][stop] for name, field in steps.items() if field.observation}
            found["ending"] = found["ending"].replace("terminated", "none")
        found["fields"] |= {name: found["fields"][name][head:stop] for name in steps}
        self.change(lambda: self.writer.trim(found["id"], head, -tail or None), fault)

    @precondition(lambda self: self.model["episodes"])
    @rule(number=numbers, fault=faults)
    def relabel(self, number, fault):
        found = self.planned(number)
        found.update(task=f"task {number % 5}", attrs={"seen": number}, ending="truncated")
        labels = {"task": found["task"], "attrs": {"seen": number, "length": None}, "ending": "truncated"}
        self.change(lambda: self.writer.relabel([found["id"]], **labels), fault)

    @rule(name=st.sampled_from(NAMES), kind=st.sampled_from(list(FIELDS)), fault=faults)
    def add_field(self, name, kind, fault):
        new, field, given = self.planned(), FIELDS[kind], {}
        if name in new["fields"]:
            return
        step_field = next(other for other, spec in new["fields"].items() if not spec.per_episode)
        new["fields"][name] = field
        for found in new["episodes"]:
            given[found["id"]] = found["fields"][name] = self.draw(field, len(found["fields"][step_field]))
            if field.observation and found["final"]:
                found["final"][name] = self.draw(field, 1)[0]
                given[found["id"]] = [*found["fields"][name], found["final"][name]]
        self.change(lambda: self.writer.add_field(name, field, lambda found: given[found.id]), fault)

    @rule(number=numbers, new_name=st.none() | st.sampled_from(NAMES), fault=faults)
    def drop_or_rename_field(self, number, new_name, fault):
        new = self.planned()
        name = list(new["fields"])[number % len(new["fields"])]
        if new_name in new["fields"]:
            return
        for names in (new["fields"], *(found[part] for found in new["episodes"] for part in ("fields", "final"))):
            if name in names:
                moved = names.pop(name)
                names.update({new_name: moved} if new_name else {})
        if not all(field.per_episode for field in new["fields"].values()):
            writer = self.writer
            self.change(lambda: writer.rename_field(name, new_name) if new_name else writer.drop_field(name), fault)

    @rule(fault=faults)
    def compact(self, fault):
        self.planned()
        self.change(self.writer.compact, fault)

    @rule(kept=st.sampled_from(["all", "synced", "some"]), seed=numbers)
    def reopen(self, kept, seed):
        self.writer.close()
        self.writer = es.Writer(self.path)  # This makes durable a change that failed too late to be absent.
        self.restart(kept, seed)

    @rule(pickled=st.booleans())
    def take_snapshot(self, pickled):
        store = es.open(self.path)
        self.snapshots = [*self.snapshots[-1:], (pickle.dumps(store) if pickled else store, self.model["episodes"])]

    @rule()
    def read_old_snapshots(self):
        for store, episodes in self.snapshots:
            with contextlib.suppress(es.StaleSnapshotError):
                assert read(pickle.loads(store) if isinstance(store, bytes) else store) == episodes

    @invariant()
    def agrees(self):
        store = es.open(self.path)
        assert (read(store), store.signature) == (self.model["episodes"], self.model["fields"])


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=200 if stores.THOROUGH else 10, stateful_step_count=25)
