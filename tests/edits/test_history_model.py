"""Random edits, undos, restores, tags and compactions, against copies of every version held in memory."""

import copy
import os
import random

import numpy as np
import pytest

import episodestore as es

SIGNATURE = {
    "obs/x": es.Field((2,), "float32"),
    "action": es.Field((), "int64"),
    "say": es.Field((), "str"),
    "plan": es.Field((3,), "int16", ragged=True, codec="zstd"),
}
EXTRA = {"extra": es.Field((), "int32"), "goal": es.Field((), "int64", per_episode=True)}
SEEDS = range(200 if os.environ.get("EPISODESTORE_THOROUGH") else 8)


def content(store):
    """All that a reader can see, as plain values."""
    episodes = {}
    for episode in store:
        fields = {name: episode.with_final(name).tolist() for name in store.signature}
        masks = {name: episode[f"mask/{name}"].tolist() for name, field in store.signature.items() if field.ragged}
        labels = (episode.task, episode.key, episode.attrs, episode.terminated, episode.truncated)
        episodes[episode.id] = (len(episode), fields, masks, labels, episode.segments("part"))
    return {"signature": store.signature, "attrs": store.attrs, "episodes": episodes}


class Lab:
    def __init__(self, path, seed):
        self.path = path
        self.random = random.Random(seed)
        self.writer = es.Writer(path, SIGNATURE, shard_steps=8)
        self.versions = {}
        self.tags = {}
        #: The versions around each edit that stands.
        self.edits = []
        self.count = 0
        self.forgotten = 1
        self.note()

    def note(self):
        self.store = es.open(self.path)
        now = content(self.store)
        assert self.versions.setdefault(self.store.version, now) == now
        return now

    def number(self):
        self.count += 1
        return self.count

    def values(self, field, count):
        if field.dtype.kind in "OUT":
            return [f"text {self.number()}" for _ in range(count)]
        if field.ragged:
            return [np.full(self.random.randrange(4), self.number() % 999, field.dtype) for _ in range(count)]
        return np.array([np.full(field.shape, self.number(), field.dtype) for _ in range(count)])

    def filler(self, field):
        def fn(episode):
            if field.per_episode:
                return self.values(field, 1)[0]
            return self.values(field, len(episode) + bool(field.observation and episode.final))

        return fn

    def some_episode(self):
        return self.store[self.random.randrange(len(self.store))]

    def record(self):
        fields = self.store.signature
        length = self.random.randint(1, 9)
        before = self.note()
        final = {name: self.values(field, 1)[0] for name, field in fields.items() if field.observation}
        id_ = self.writer.add_episode(
            {name: self.values(field, length) for name, field in fields.items() if not field.per_episode},
            values={name: self.values(field, 1)[0] for name, field in fields.items() if field.per_episode},
            final=final if final and self.random.random() < 0.5 else None,
            task=f"task {self.random.randrange(4)}",
            key=f"key {self.number()}",
            terminated=self.random.random() < 0.5,
        )
        now = copy.deepcopy(self.note())
        del now["episodes"][id_]
        assert now == before

    def edit(self):
        if not len(self.store):
            return
        episode = self.some_episode()
        start = self.random.randrange(len(episode))
        stop = self.random.randint(start + 1, len(episode))
        fields = self.store.signature
        name = self.random.choice(list(fields))
        writer = self.writer
        edits = [
            lambda: writer.delete(episode.id),
            lambda: writer.trim(episode.id, start, stop),
            lambda: writer.relabel(episode.id, task=f"task {self.number()}"),
            lambda: writer.relabel(episode.id, attrs={self.random.choice("ab"): self.number()}),
            lambda: writer.annotate(episode.id, "part", start, stop, self.random.choice(["x", "y", None])),
            lambda: writer.set_attrs({self.random.choice("ab"): self.number()}),
            lambda: writer.update_field(name, self.filler(fields[name]), self.random.choice([None, [episode.id]])),
        ]
        if start:
            edits.append(lambda: writer.split_episode(episode.id, [start]))
        if name != "action":
            edits.append(lambda: writer.drop_field(name))
            edits.append(lambda: writer.rename_field(name, f"field{self.number()}"))
        for new in EXTRA.keys() - fields.keys():
            edits.append(lambda new=new: writer.add_field(new, EXTRA[new], self.filler(EXTRA[new])))
        self.as_edit(self.random.choice(edits))

    def as_edit(self, action):
        before = self.store.version
        action()
        self.note()
        if self.store.version != before:
            self.edits.append((before, self.store.version))

    def undo(self):
        """Take back the newest edit, or any. It may refuse only if something else has happened since."""
        kept = {version.version for version in es.history(self.path)}
        if not self.edits or not set(self.edits[-1]) <= kept:
            return
        before, after = self.random.choice([self.edits[-1], self.random.choice(self.edits)])
        now = self.note()
        try:
            self.writer.undo(None if (before, after) == self.edits[-1] else after)
        except (ValueError, KeyError) as error:
            assert "restore" in str(error) or "compacted away" in str(error)
            assert now != self.versions[after] or (before, after) != self.edits[-1] or "compacted" in str(error)
            assert self.note() == now
            return
        self.edits.remove((before, after))
        check_undone(self.versions[before], self.versions[after], now, self.note())

    def restore(self):
        versions = [version.version for version in es.history(self.path) if version.version in self.versions]
        version = self.random.choice(versions)
        self.as_edit(lambda: self.writer.restore(version))
        assert self.note() == self.versions[version]

    def tag(self):
        if self.tags and self.random.random() < 0.3:
            self.writer.untag(self.tags.popitem()[0])
            return
        view = self.store.filter([self.random.random() < 0.7 for _ in self.store] or None)
        name = f"tag{self.number()}"
        self.writer.tag(name, view)
        self.tags[name] = content(view)

    def compact(self):
        keep_days = self.random.choice([0, 7, 7])
        before = [version.version for version in es.history(self.path)]
        report = self.writer.compact(keep_days=keep_days)
        after = es.history(self.path)
        if keep_days:
            assert {version.version for version in after} >= set(range(self.forgotten, before[-1] + 1))
        else:
            assert all(version.tags for version in after[:-1])
            assert len(after) > 1 or report.history_bytes == 0
            self.forgotten = before[-1]
        self.check()

    def check(self):
        self.note()
        assert es.verify(self.path) == []
        for version in es.history(self.path):
            if version.version in self.versions:
                assert content(es.open(self.path, version=version.version)) == self.versions[version.version]
        for name, expected in self.tags.items():
            assert content(es.open(self.path, version=name)) == expected


def check_undone(before, after, then, now):
    """What the edit changed is back where nothing else touched it, and what it left alone is as it was."""
    if then == after:
        assert now == before
    same_fields = before["signature"] == after["signature"]
    for id_ in before["episodes"].keys() | after["episodes"].keys() | then["episodes"].keys():
        was, became, stood, stands = (state["episodes"].get(id_) for state in (before, after, then, now))
        if same_fields and was == became and (was is None or stood == was):
            assert stands == stood
        elif stood == became and then["signature"] == after["signature"]:
            assert stands == was


@pytest.mark.parametrize("seed", SEEDS)
def test_every_kept_version_reads_as_it_did(path, seed):
    lab = Lab(path, seed)
    actions = [lab.record] * 3 + [lab.edit] * 6 + [lab.undo] * 3 + [lab.restore, lab.tag, lab.compact]
    for _ in range(40):
        lab.random.choice(actions)()
    lab.check()
