"""Versions, tags, and what a compaction keeps of them."""

import contextlib
import datetime
import pickle
import zlib

import numcodecs
import numpy as np
import pytest

import episodestore as es
from tests.durability.stores import build, commit_of, contents, episode, payload_files, tree

NAME = "Wilhelmina Oyelaran"


def numbers(path):
    return [version.version for version in es.history(path)]


def test_every_commit_is_a_version_and_the_history_lists_them_oldest_first(path, writer):
    start = es.open(path).version
    writer.add_episode(**episode(4))
    writer.tag("paper")
    writer.delete([1, 2])
    history = es.history(path)
    assert numbers(path) == list(range(1, start + 3)) and es.open(path).version == start + 2
    assert [(one.summary, one.tags) for one in history[-2:]] == [
        ("add episode 4", ["paper"]),
        ("delete episodes 1-2", []),
    ]
    assert history[0].time <= history[-1].time <= datetime.datetime.now(datetime.UTC)
    assert [len(es.open(path, version=at)) for at in (start, "paper", start + 2)] == [4, 5, 3]


def test_a_tag_is_no_number_and_is_never_moved_silently(path, writer):
    first = writer.tag("paper")
    assert writer.tag("paper") == first
    with pytest.raises(ValueError, match="other episodes"):
        writer.tag("paper", es.open(path).filter(ids=[1]))
    with pytest.raises(ValueError, match="read as a version's number"):
        writer.tag("41")
    with pytest.raises(ValueError, match="a view of that store"):
        writer.tag("theirs", es.open(build(path.with_name("other"))))
    writer.delete(0)
    with pytest.raises(ValueError, match=f"already names version {first}"):
        writer.tag("paper")
    assert writer.untag("paper") == first and writer.tag("paper") == first + 1


@pytest.mark.parametrize("at, problem", [(99, "has no version 99"), (1, "compacted away"), ("papre", "no tag 'papre'")])
def test_a_version_that_is_not_there_gets_a_list_of_those_that_are(path, writer, at, problem):
    tagged = writer.tag("paper")
    writer.delete(0)
    writer.delete(1)
    writer.compact(keep_days=0)
    writer.delete(2)
    message = f"{problem}.*versions are {tagged} and {tagged + 2} to {tagged + 3}, and its tags are 'paper'"
    for ask in (lambda at: es.open(path, version=at), writer.restore, writer.undo):
        with pytest.raises(KeyError, match=message):
            ask(at)


def test_a_tagged_view_gives_the_same_values_after_every_edit_and_a_compaction(path, writer):
    train = es.open(path).filter(ids=[1, 2, 3])
    before = contents(train)
    writer.tag("train", train)
    writer.delete([0, 1])
    writer.trim(2, 1, -1)
    writer.update_field("obs", lambda found: -found.with_final("obs"))
    writer.drop_field("note")
    writer.compact(keep_days=0)
    tagged = es.open(path, version="train")
    assert contents(tagged) == contents(pickle.loads(pickle.dumps(tagged))) == before
    assert numbers(path) == [train.version, es.open(path).version]


def test_a_compaction_keeps_each_version_that_was_current_in_the_last_week(path, set_day):
    set_day(-30)
    writer = es.Writer(build(path, (3, 4, 5)))
    for id_, day in enumerate([-8, -7.1, -6.9]):
        set_day(day)
        writer.delete(id_)
    set_day(0)
    last = es.open(path).version
    report = writer.compact()
    assert numbers(path) == [last - 1, last] and report.history_bytes > 0
    assert "for history; to free it for good, compact with keep_days=0" in str(report)
    assert writer.compact(keep_days=0).history_bytes == 0 and numbers(path) == [last]


def test_an_edit_made_while_the_clock_was_years_behind_can_be_undone_after_a_compaction(path, set_day):
    set_day(-30)
    writer = es.Writer(build(path))
    set_day(-5000)
    writer.delete(0)
    set_day(0)
    writer.compact()
    writer.undo()
    assert len(es.open(path)) == 2


def test_a_compaction_that_would_free_nothing_copies_nothing(path, writer):
    steps = payload_files(path)
    writer.relabel(0, task="new")
    writer.compact(keep_days=0)
    writer.tag("paper")
    writer.delete(0)
    before = tree(path)
    assert writer.compact().freed_bytes == 0 and "untag 'paper'" in str(writer.compact(keep_days=0))
    assert tree(path) == before and payload_files(path) == steps


def test_a_compaction_leaves_per_episode_fields_of_one_length_where_a_tag_has_more_values(path, writer):
    goal = es.Field((), "int8", per_episode=True)
    writer.add_field("old", goal, len)
    writer.tag("paper")
    writer.delete(0)
    writer.drop_field("old")
    writer.add_field("zero", goal, lambda found: 0)
    writer.add_field("length", goal, len)
    writer.delete(1)
    writer.compact(keep_days=0)
    assert [(found["zero"], found["length"]) for found in es.open(path)] == [(0, 5), (0, 6)]
    assert [found["old"] for found in es.open(path, version="paper")] == [3, 4, 5, 6]


def test_a_version_of_fifteen_fields_takes_under_a_kilobyte(path):
    writer = es.Writer(path)
    for _ in range(30):
        writer.add_episode({f"obs/sensor_{number}": np.zeros(4000, "int8") for number in range(15)})
    assert commit_of(path)["arrays"]["history/versions"][5] == 31
    index = 2048 * 16  # The room for 2,048 versions' places, made at once.
    assert (path / "history/versions/c.0").stat().st_size - index < 31 * (1000 - 16)


def files_with(path, text):
    """Return the files that hold this text: as it is, or in a compressed chunk that starts anywhere."""
    magics = {b"\x28\xb5\x2f\xfd": _from_zstd, b"\x1f\x8b\x08": lambda data: zlib.decompressobj(31).decompress(data)}
    found = []
    for name, data in tree(path).items():
        contents_ = [data]
        for magic, decompress in magics.items():
            with contextlib.suppress(zlib.error):
                contents_ += [decompress(magic + rest) for rest in data.split(magic)[1:]]
        if any(text.encode(coding) in one for one in contents_ for coding in ("utf-8", "utf-32-le")):
            found.append(name)
    return found


def _from_zstd(data):
    """A frame may be followed by a checksum or the like."""
    for stop in range(len(data), max(0, len(data) - 64), -1):
        with contextlib.suppress(RuntimeError):
            return bytes(numcodecs.Zstd().decode(data[:stop]))
    return b""


def add(writer, **more):
    return writer.add_episode(**episode(7, **more))


def with_note(step):
    given = episode(7)["steps"]
    given["note"][step] = NAME * 20
    return given


def record(writer):
    with writer.episode(task=NAME, key=NAME, attrs={"by": NAME}) as recording:
        recording.add({"obs": [1, 2], "note": NAME})


PLACES = {
    "a task": (lambda w: add(w, task=NAME), lambda w: w.delete(4)),
    "a key": (lambda w: add(w, key=NAME), lambda w: w.delete(4)),
    "an attr": (lambda w: add(w, attrs={NAME: NAME}), lambda w: w.delete(4)),
    "a label": (lambda w: w.annotate(1, "part", 0, 2, NAME), lambda w: w.delete(1)),
    "a text field": (lambda w: add(w, steps=with_note(1)), lambda w: w.delete(4)),
    "a recording": (record, lambda w: w.delete(4)),
    "a split key": (lambda w: w.split_episode(add(w, key=NAME), 1), lambda w: w.delete([4, 5])),
    "the store's attrs": (lambda w: w.set_attrs({"by": NAME}), lambda w: w.set_attrs({"by": None})),
    "a relabelled task": (lambda w: add(w, task=NAME), lambda w: w.relabel(4, task="new")),
    "a relabelled attr": (lambda w: add(w, attrs={"by": NAME}), lambda w: w.relabel(4, attrs={"by": None})),
    "a removed label": (lambda w: w.annotate(1, "part", 0, 2, NAME), lambda w: w.annotate(1, "part", 0, 2, None)),
    "a trimmed label": (lambda w: w.annotate(1, "part", 0, 2, NAME), lambda w: w.trim(1, 2)),
    "a trimmed start": (lambda w: add(w, steps=with_note(0)), lambda w: w.trim(4, 1)),
    "a trimmed end": (lambda w: add(w, steps=with_note(2)), lambda w: w.trim(4, 0, 2)),
    "an updated field": (
        lambda w: add(w, steps=with_note(1)),
        lambda w: w.update_field("note", lambda e: [""] * len(e)),
    ),
    "a dropped field": (lambda w: add(w, steps=with_note(1)), lambda w: w.drop_field("note")),
    "an undone edit": (lambda w: w.relabel(1, task=NAME, attrs={"by": NAME}), lambda w: w.undo()),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_name_that_was_removed_is_in_no_file_after_a_compaction(path, writer, place):
    put, remove = PLACES[place]
    put(writer)
    remove(writer)
    writer.compact()
    assert files_with(path, NAME)
    writer.compact(keep_days=0)
    assert files_with(path, NAME) == [] and es.verify(path) == []
