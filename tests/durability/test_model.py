"""Any sequence of appends, edits, undos, crashes and compactions gives what plain copies of every version give."""

import contextlib
import copy
import importlib.util
import itertools
import pickle
import random
import shutil
from typing import NamedTuple

import pytest

import episodestore as es
from tests.durability import model, stores
from tests.durability.disk import Crash, Disk, Fault, restore
from tests.durability.model import LABEL, given, read

FIELDS = {
    "obs": es.Field((2,), "int32", observation=True),
    "note": es.Field((), "str", observation=False),
    "plan": es.Field((3,), "int16", ragged=True, observation=True),
    "packed": es.Field((2,), "int64", codec="zstd", observation=False),
    "label": es.Field((), "int32", per_episode=True, observation=False),
    "goals": es.Field((3,), "int16", ragged=True, per_episode=True, observation=False),
    "nothing": es.Field((0,), "int8", observation=False),
}
if importlib.util.find_spec("av"):
    FIELDS["cam"] = es.Field((16, 16, 3), "uint8", codec="video", observation=True)
NAMES = ["a", "A", "b/c", "b/zarr.json", "obs"]
#: How often each action is drawn.
ACTIONS = {
    "append": 5,
    "undo": 7,
    "update_field": 3,
    "compact": 2,
    "delete": 2,
    "trim": 2,
    "split": 2,
    **dict.fromkeys(["relabel", "annotate", "set_attrs", "add_field", "drop_field", "rename_field"], 1),
    **dict.fromkeys(["restore", "tag", "discard", "reopen", "take_snapshot", "read_old_snapshots"], 1),
}


class Edit(NamedTuple):
    before: int
    after: int
    #: Whether it is about chosen episodes alone, and not about a whole field or the whole store.
    is_local: bool


class Lab:
    """A store on a disk that can fail, beside the `state` that it must have."""

    def __init__(self, root, seed, stack):
        self.root = root
        self.path = root / "store"
        self.stack = stack
        self.luck = random.Random(seed)
        self.marks = itertools.count(1)
        self.fault_rate = self.luck.choice([0, 0.5])
        names = sorted({"obs", *self.luck.sample(list(FIELDS), 3)})
        self.state = {"fields": {name: FIELDS[name] for name in names}, "attrs": {}, "episodes": {}}
        self.next_id = 0
        self.tags = {}
        self.snapshots = []
        #: Every edit, those that were not taken back, and the first version that no compaction may have forgotten.
        self.edits = []
        self.standing = []
        self.oldest = 1
        root.mkdir()
        self.mount()
        es.Writer(self.path, self.state["fields"], shard_steps=self.luck.choice([2, 8, 64]))
        self.writers = [es.Writer(self.path), es.Writer(self.path)]
        self.version = es.open(self.path).version
        self.versions = {self.version: self.state}

    @property
    def writer(self):
        """One of two that live long, and so have missed what the other did."""
        return self.luck.choice(self.writers)

    def mount(self):
        self.disk = Disk(self.root)
        self.stack.enter_context(self.disk.mounted())

    def restart(self, kept):
        for writer in self.writers:
            writer.close()
        if kept != "all":
            image = self.disk.image(True, self.luck if kept == "some" else None)
            shutil.rmtree(self.root)
            restore(image, self.root)
            self.mount()
        self.writers = [es.Writer(self.path), es.Writer(self.path)]

    def attempt(self, act):
        """Run `act`, perhaps with a fault, and say whether it returned."""
        kind = self.luck.choice([*Fault.KINDS, "crash", "crash", "crash"])
        if self.luck.random() >= self.fault_rate:
            act()
            return True
        self.disk.before = Fault(kind, self.luck.randint(0, self.luck.choice([30, 300])))
        returned = False
        with contextlib.suppress(Crash, KeyboardInterrupt, OSError):
            act()
            returned = True
        self.disk.before = lambda call: None
        if not returned and kind == "crash":
            self.restart(self.luck.choice(["all", "synced", "some"]))
        return returned

    def change(self, act, new):
        """Take the store to the state `new`, or fail and leave the old. Say whether that made a version."""
        returned = self.attempt(act)
        store = es.open(self.path)
        assert store.version in (self.version, self.version + 1)
        is_made = store.version > self.version
        if returned or is_made:
            self.state = new
        assert read(store) == self.state == self.versions.setdefault(store.version, self.state)
        self.version = store.version
        self.next_id = max([self.next_id, *(id_ + 1 for id_ in self.state["episodes"])])
        return is_made

    def edit(self, act, new, is_local=True):
        if self.change(act, new):
            self.edits.append(Edit(self.version - 1, self.version, is_local))
            self.standing.append(self.edits[-1])

    def planned(self):
        """Return a copy of the state, and the id of one of its episodes with that episode."""
        new = copy.deepcopy(self.state)
        id_ = self.luck.choice(list(new["episodes"]) or [None])
        return new, id_, new["episodes"].get(id_)

    def draw(self, field, length):
        values = [model.value(field, next(self.marks)) for _ in range(length)]
        return values[0] if field.per_episode else values

    def append(self):
        new, _, _ = self.planned()
        signature = new["fields"]
        length = self.luck.randint(1, 9)
        fields = {name: self.draw(field, length) for name, field in signature.items()}
        has_final = self.luck.random() < 0.5
        last = {name: self.draw(field, 1)[0] for name, field in signature.items() if field.observation and has_final}
        values = {name: fields[name] for name, field in signature.items() if field.per_episode}
        steps = {name: given(signature[name], column) for name, column in fields.items() if name not in values}
        key = self.luck.choice([None, "k1", "k2", f"key {next(self.marks)}"])
        labels = {"task": f"task {length % 3}", "key": key, "attrs": {"length": length}}
        ending = self.luck.choice(["none", "terminated", "truncated"])
        end = {"final": {name: given(signature[name], one) for name, one in last.items()}, "values": values}
        end |= {"terminated": ending == "terminated", "truncated": ending == "truncated"}
        writer = self.writer
        is_stored = key is not None and key in [old["key"] for old in new["episodes"].values()]
        assert key is None or (key in writer) == is_stored

        def record():
            with writer.episode(**labels) as recording:
                for step in range(length):
                    recording.add({name: column[step] for name, column in steps.items()})
                recording.end(**end)

        def add(if_stored="compare"):
            writer.add_episode(steps, **labels, **end, if_stored=if_stored)

        if is_stored:
            if signature.keys() - {"nothing"} and FIELDS["obs"] in signature.values():
                with pytest.raises(es.EpisodeStoreError, match="already, with other steps"):
                    add()
            assert not self.change(lambda: add("skip"), new)
            return
        new["episodes"][self.next_id] = {"fields": fields, "final": last, "ending": ending, **labels}
        new["episodes"][self.next_id]["labels"] = [""] * length
        self.change(self.luck.choice([record, add]), new)

    def discard(self):
        fields = self.state["fields"].items()
        with self.writer.episode() as recording:
            recording.add({name: given(one, model.value(one, 9)) for name, one in fields if not one.per_episode})
            recording.discard()

    def delete(self):
        new, id_, _ = self.planned()
        if new["episodes"].pop(id_, None):
            self.edit(lambda: self.writer.delete(id_), new)

    def some_steps(self, found):
        start = self.luck.randrange(len(found["labels"]))
        return start, self.luck.randint(start + 1, len(found["labels"]))

    def cut(self, found, start, stop):
        found = copy.deepcopy(found)
        steps = {name: field for name, field in self.state["fields"].items() if not field.per_episode}
        if stop < len(found["labels"]):
            found["final"] = {name: found["fields"][name][stop] for name, field in steps.items() if field.observation}
            found["ending"] = found["ending"].replace("terminated", "none")
        found["fields"] |= {name: found["fields"][name][start:stop] for name in steps}
        return found | {"labels": found["labels"][start:stop]}

    def trim(self):
        new, id_, found = self.planned()
        if found:
            start, stop = self.some_steps(found)
            with pytest.raises(ValueError, match="cannot be trimmed"):
                self.writer.trim(id_, stop, start)
            new["episodes"][id_] = self.cut(found, start, stop)
            self.edit(lambda: self.writer.trim(id_, start, stop - len(found["labels"]) or None), new)

    def split(self):
        new, id_, found = self.planned()
        at = self.some_steps(found)[0] if found else 0
        if at:
            keys = [old["key"] for old in new["episodes"].values()]
            key = found["key"] and f"{found['key']}@{at}"
            while key and key in keys:
                key += "+"
            new["episodes"][id_] = self.cut(found, 0, at) | {"ending": "none"}
            new["episodes"][self.next_id] = self.cut(found, at, len(found["labels"])) | {"key": key}
            self.edit(lambda: self.writer.split_episode(id_, at), new)

    def relabel(self):
        new, id_, found = self.planned()
        if found:
            task = f"task {next(self.marks)}"
            attrs = {self.luck.choice("ab"): next(self.marks)}
            found["attrs"].pop("length", None)
            found.update(task=task, attrs=found["attrs"] | attrs, ending="truncated")
            labels = {"task": task, "attrs": attrs | {"length": None}, "ending": "truncated"}
            self.edit(lambda: self.writer.relabel([id_], **labels), new)

    def annotate(self):
        new, id_, found = self.planned()
        if found:
            start, stop = self.some_steps(found)
            label = self.luck.choice(["x", "y", None])
            found["labels"][start:stop] = [label or ""] * (stop - start)
            self.edit(lambda: self.writer.annotate(id_, LABEL, start, stop, label), new)

    def set_attrs(self):
        new, _, _ = self.planned()
        attrs = {self.luck.choice("ab"): next(self.marks)}
        new["attrs"] |= attrs
        self.edit(lambda: self.writer.set_attrs(attrs), new)

    def fill(self, new, name, ids):
        """Give these episodes new values of a field, and return the function that tells a writer of them."""
        field = new["fields"][name]
        values = {}
        for id_ in ids:
            found = new["episodes"][id_]
            values[id_] = found["fields"][name] = self.draw(field, len(found["labels"]))
            if field.observation and found["final"]:
                found["final"][name] = self.draw(field, 1)[0]
                values[id_] = [*values[id_], found["final"][name]]
        return lambda found: given(field, values[found.id])

    def add_field(self):
        new, _, _ = self.planned()
        name = self.luck.choice(NAMES)
        if name not in new["fields"]:
            field = new["fields"][name] = self.luck.choice(list(FIELDS.values()))
            fn = self.fill(new, name, new["episodes"])
            self.edit(lambda: self.writer.add_field(name, field, fn), new, is_local=False)

    def update_field(self):
        new, id_, found = self.planned()
        if found:
            name = self.luck.choice(list(new["fields"]))
            ids = self.luck.choice([None, [id_], [id_]])
            fn = self.fill(new, name, ids or new["episodes"])
            self.edit(lambda: self.writer.update_field(name, fn, ids), new, is_local=bool(ids))

    def drop_field(self, new_name=None):
        new, _, _ = self.planned()
        name = self.luck.choice(list(new["fields"]))
        parts = [found[part] for found in new["episodes"].values() for part in ("fields", "final")]
        for names in (new["fields"], *parts):
            if name in names:
                moved = names.pop(name)
                names.update({new_name: moved} if new_name else {})
        if new_name:
            self.edit(lambda: self.writer.rename_field(name, new_name), new, is_local=False)
        elif not all(field.per_episode for field in new["fields"].values()):
            self.edit(lambda: self.writer.drop_field(name), new, is_local=False)

    def rename_field(self):
        new_name = self.luck.choice(NAMES)
        if new_name not in self.state["fields"]:
            self.drop_field(new_name)

    def undo(self):
        """Take back the newest edit, or any. A copy of the store shows the result, which the model then judges."""
        if not self.standing or self.standing[-1].before < self.oldest:
            return
        edit = self.luck.choice([self.standing[-1], self.luck.choice(self.standing)])
        if edit.before < self.oldest:
            return
        version = None if edit == self.standing[-1] else edit.after
        before = self.versions[edit.before]
        after = self.versions[edit.after]
        with stores.quick_folder() as folder, self.disk.unmounted():
            shutil.copytree(self.path, folder / "copy")
            try:
                es.Writer(folder / "copy").undo(version)
            except ValueError as error:
                assert "restore" in str(error) and self.may_depend_on(edit), str(error)
                assert read(es.open(folder / "copy")) == self.state
                return
            new = read(es.open(folder / "copy"))
        model.check_undone(before, after, self.state, new)
        assert new == before or self.state != after
        if self.change(lambda: self.writer.undo(version), new):
            self.standing.remove(edit)
            self.edits.append(Edit(self.version - 1, self.version, edit.is_local))

    def may_depend_on(self, edit):
        """Say whether something since has touched what the edit did, or the same episodes."""
        before = self.versions[edit.before]
        after = self.versions[edit.after]
        if self.state == after and all(later.is_local for later in self.edits if later.after > edit.after):
            return False
        if not all(other.is_local for other in self.edits if other.after >= edit.after):
            return self.version != edit.after
        touched = model.changed_ids(before, after)
        keys = {before["episodes"][id_]["key"] for id_ in touched - after["episodes"].keys()} - {None}
        is_key_taken = any(found["key"] in keys for found in self.state["episodes"].values())
        same_attrs = before["attrs"] == after["attrs"] or after["attrs"] == self.state["attrs"]
        return bool(touched & model.changed_ids(after, self.state)) or is_key_taken or not same_attrs

    def restore(self):
        version = self.luck.choice([old.version for old in es.history(self.path) if old.version in self.versions])
        self.edit(lambda: self.writer.restore(version), self.versions[version], is_local=False)

    def tag(self):
        if self.tags and self.luck.random() < 0.3:
            name, content = self.tags.popitem()
            returned = self.attempt(lambda: self.writer.untag(name))
            expected = False
        else:
            store = es.open(self.path)
            view = store.filter([self.luck.random() < 0.7 for _ in store] or None)
            name, content = f"tag {next(self.marks)}", read(view)
            returned = self.attempt(lambda: self.writer.tag(name, view))
            expected = True
        is_tagged = any(name in version.tags for version in es.history(self.path))
        assert is_tagged == expected or not returned
        self.tags |= {name: content} if is_tagged else {}

    def compact(self):
        keep_days = self.luck.choice([0, 7, 7])
        reports = []
        assert not self.change(lambda: reports.append(self.writer.compact(keep_days)), self.state)
        if not keep_days:
            self.oldest = self.version
        if reports and not keep_days:
            history = es.history(self.path)
            assert all(version.tags for version in history[:-1])
            assert len(history) > 1 or reports[0].history_bytes == 0
        self.check_history()

    def reopen(self):
        es.Writer(self.path)  # This makes durable a change that failed too late to be absent.
        self.restart(self.luck.choice(["all", "synced", "some"]))
        assert read(es.open(self.path)) == self.state

    def take_snapshot(self):
        version = self.luck.choice([self.version, self.luck.randint(max(self.oldest, 2), self.version)])
        store = es.open(self.path, version=version)
        kept = self.luck.choice([store, pickle.dumps(store)])
        self.snapshots = [*self.snapshots[-1:], (kept, version, self.table_uid())]

    def table_uid(self):
        return stores.commit_of(self.path)["arrays"]["episodes/table"][1]

    def read_old_snapshots(self):
        for kept, version, table_uid in self.snapshots:
            try:
                assert read(pickle.loads(kept) if isinstance(kept, bytes) else kept) == self.versions[version]
            except es.StaleSnapshotError:
                assert table_uid != self.table_uid(), "only a compaction makes a snapshot stale"

    def check_history(self):
        assert es.verify(self.path) == []
        kept = {version.version for version in es.history(self.path)}
        assert kept >= set(range(self.oldest, self.version + 1))
        for version in kept & self.versions.keys():
            assert read(es.open(self.path, version=version)) == self.versions[version]
        for name, content in self.tags.items():
            assert read(es.open(self.path, version=name)) == content


@pytest.mark.parametrize("seed", range(200 if stores.THOROUGH else 6))
def test_the_store_and_every_kept_version_agree_with_the_model(path, seed):
    with contextlib.ExitStack() as stack:
        lab = Lab(path, seed, stack)
        for action in ["append", "append", *lab.luck.choices(list(ACTIONS), list(ACTIONS.values()), k=40)]:
            print(action, "at version", lab.version)
            getattr(lab, action)()
        lab.read_old_snapshots()
        lab.reopen()
        lab.check_history()
        stores.check_with_zarr(lab.path)
