"""Taking edits back, and going back as a whole."""

import numpy as np
import pytest

import episodestore as es
from tests.durability.stores import SIGNATURE, build, commit_of, contents, episode, payload_files

BYTE = es.Field((), "int8")
GOAL = es.Field((), "int8", per_episode=True)


def doubled(found):
    return 2 * found.with_final("obs")


def zeros(found):
    return [0] * len(found)


@pytest.mark.parametrize("compacts", [False, True])
def test_deleting_everything_and_dropping_a_field_is_undone_in_an_old_store(path, set_day, compacts):
    set_day(-30)
    before = contents(build(path))
    set_day(0)
    writer = es.Writer(path)
    writer.delete([0, 1])
    writer.drop_field("note")
    if compacts:
        writer.compact()
    assert [writer.undo().summary for _ in range(2)] == ["drop the field 'note'", "delete episodes 0-1"]
    assert contents(path) == before and es.open(path).attrs == {"fps": 10} and es.verify(path) == []
    with pytest.raises(ValueError, match="no edit to take back; recording is none"):
        writer.undo()


def test_an_undo_keeps_the_episodes_that_were_recorded_since(path, writer):
    writer.delete(3)
    writer.extend([episode(4, 7), episode(5, 8)])
    writer.undo()
    assert contents(path) == contents(build(path.with_name("whole"), range(3, 9)))


def test_an_undo_is_a_version_that_can_be_undone_but_not_made_twice(path, writer):
    writer.delete(3)
    deleted = writer.undo().version
    with pytest.raises(ValueError, match="taken back already"):
        writer.undo(deleted)
    writer.undo(deleted + 1)
    assert [found.id for found in es.open(path)] == [0, 1, 2]


def test_a_merge_is_one_edit_whose_rate_stays_for_what_was_recorded_since(path):
    es.merge(build(path.with_name("source")), path)
    writer = es.Writer(path, attrs={"fps": 10})
    writer.add_episode(**episode(7))
    writer.undo()
    assert [found.key for found in es.open(path)] == ["key 7"] and es.open(path).attrs == {"fps": 10}


EDITS = {
    "delete": lambda writer, id_: writer.delete(id_),
    "trim": lambda writer, id_: writer.trim(id_, 1, -1),
    "relabel": lambda writer, id_: writer.relabel(id_, task=f"new {id_}"),
    "annotate": lambda writer, id_: writer.annotate(id_, "note", 0, 2, "x"),
    "split": lambda writer, id_: writer.split_episode(id_, 2),
    "update": lambda writer, id_: writer.update_field("obs", doubled, [id_]),
}


@pytest.mark.parametrize("second", EDITS)
@pytest.mark.parametrize("first", EDITS)
def test_an_edit_is_taken_back_from_under_an_edit_of_another_episode(path, writer, first, second):
    EDITS[first](writer, 1)
    version = es.open(path).version
    EDITS[second](writer, 2)
    writer.undo(version)
    EDITS[second](es.Writer(build(path.with_name("other"), (3, 4, 5, 6))), 2)
    found, expected = (
        [one | {"id": min(one["id"], 4)} for one in contents(at)] for at in (path, path.with_name("other"))
    )
    assert found == expected and es.verify(path) == []


DEPENDENT = {
    "the same steps": (lambda w: w.trim(3, 1), lambda w: w.trim(3, 1)),
    "the same values": (lambda w: w.update_field("obs", doubled, [1]), lambda w: w.update_field("obs", doubled, [1])),
    "other units": (lambda w: w.delete(1), lambda w: w.update_field("obs", doubled)),
    "a field that it lacks": (lambda w: w.delete(1), lambda w: w.add_field("new", BYTE, zeros)),
    "its key": (lambda w: w.delete(1), lambda w: w.add_episode(**episode(9, key="key 1"))),
    "a part's values": (lambda w: w.split_episode(1, 2), lambda w: w.update_field("obs", doubled, [4])),
    "values that were copied": (lambda w: w.update_field("obs", doubled, [1]), lambda w: w.split_episode(1, 2)),
    "a second name": (lambda w: w.rename_field("note", "b"), lambda w: w.rename_field("b", "c")),
    "a dropped name": (lambda w: w.rename_field("note", "b"), lambda w: w.drop_field("b")),
    "a new field's name": (lambda w: w.add_field("b", BYTE, zeros), lambda w: w.rename_field("b", "c")),
    "a group's name": (lambda w: w.drop_field("note"), lambda w: w.add_field("note/x", BYTE, zeros)),
    "the last field": (lambda w: w.add_field("b", BYTE, zeros), lambda w: [*map(w.drop_field, SIGNATURE)]),
}


@pytest.mark.parametrize("case", DEPENDENT)
def test_an_undo_refuses_and_names_restore_where_a_later_commit_depends_on(path, writer, case):
    first, second = DEPENDENT[case]
    original = contents(path)
    first(writer)
    version = es.open(path).version
    second(writer)
    before = contents(path)
    with pytest.raises(ValueError, match=rf"cannot be taken back alone.*writer.restore\({version - 1}\)"):
        writer.undo(version)
    assert contents(path) == before
    writer.restore(version - 1)
    assert contents(path) == original and contents(es.open(path, version=es.open(path).version - 1)) == before


def test_an_undo_never_reads_newer_rows_as_those_of_another_dtype(path, writer):
    writer.add_field("x", es.Field((), "int32"), zeros)
    as_integers = es.open(path).version
    writer.drop_field("x")
    writer.add_field("x", es.Field((), "float32"), zeros)
    writer.restore(as_integers)
    writer.add_episode(**episode(7, 3, writer.signature))
    with pytest.raises(ValueError, match="episode 4 would lack 'x'"):
        writer.undo()


def test_an_update_can_go_back_and_forth_while_episodes_are_recorded(path, writer):
    writer.update_field("obs", doubled)
    update = es.open(path).version
    writer.add_episode(**episode(4, 7))
    writer.undo()
    writer.undo(es.open(path).version)
    writer.add_episode(**episode(5, 8))
    writer.undo(update)
    assert contents(path) == contents(build(path.with_name("whole"), range(3, 9)))


def test_a_per_episode_field_comes_back_beside_one_that_numbered_the_episodes_anew(path, writer):
    writer.add_field("old", GOAL, lambda found: found.id + 1)
    writer.delete(0)
    writer.drop_field("old")
    dropped = es.open(path).version
    writer.add_field("new", GOAL, lambda found: -found.id)
    writer.undo(dropped)
    assert [(found["old"], found["new"]) for found in es.open(path)] == [(2, -1), (3, -2), (4, -3)]


def test_a_field_whose_usual_folder_is_taken_still_comes_back_among_the_steps(path, writer):
    writer.drop_field("note")
    dropped = es.open(path).version
    writer.add_field("NOTE", BYTE, zeros)
    writer.undo(dropped)
    assert commit_of(path)["arrays"]["steps/note"][0] == "steps/note~1" and es.open(path)[0]["note"][0] == "é1"


def test_tag_undo_and_restore_copy_no_steps(path, writer):
    start = es.open(path).version
    writer.delete(0)
    writer.trim(1, 1)
    writer.split_episode(3, 2)
    writer.update_field("obs", doubled)
    writer.drop_field("note")
    before = payload_files(path)
    writer.tag("paper")
    for _ in range(3):
        writer.undo()
    assert payload_files(path) == before
    writer.restore("paper")
    writer.restore(start)
    assert payload_files(path) == before


@pytest.mark.parametrize("edit", ["trim", "split", "update"])
def test_a_key_is_known_by_the_steps_that_it_came_with_to_old_and_new_writers(path, writer, edit):
    other = es.Writer(path)
    start = es.open(path).version
    for step in (
        lambda: EDITS[edit](other, 1),
        lambda: other.rename_field("note", "text"),
        other.undo,
        lambda: other.delete(1),
        other.undo,
        lambda: other.tag("edited"),
        lambda: other.restore(start),
        lambda: other.restore("edited"),
        lambda: other.compact(keep_days=0),
    ):
        step()
        is_stored = 1 in es.open(path).episodes["id"]
        for one in (writer, es.Writer(path)):
            assert ("key 1" in one) == is_stored
            if is_stored and "note" in one.signature:
                assert one.add_episode(**episode(1, 4)) is None
                with pytest.raises(ValueError, match="with other steps"):
                    one.add_episode(**episode(9, 4, key="key 1"))


def test_a_recording_goes_on_through_an_undo_and_a_restore_that_keep_the_fields(path, writer):
    start = es.open(path).version
    writer.drop_field("note")
    without_note = es.open(path).version
    writer.undo()
    writer.update_field("obs", doubled)
    with writer.episode() as recording:
        recording.add({"obs": [1, 2], "note": "a"})
        writer.undo()
        es.Writer(path).restore(start)
        with pytest.raises(ValueError, match="while an episode is open"):
            writer.restore(without_note)
        recording.add({"obs": [3, 4], "note": "b"})
    assert es.open(path)[-1]["obs"].tolist() == [[1, 2], [3, 4]] and es.verify(path) == []


def test_a_recording_whose_fields_another_writer_takes_back_can_end_once_they_return(path, writer):
    other = es.Writer(path)
    other.rename_field("note", "text")
    with writer.episode() as recording:
        recording.add({"obs": [1, 2], "text": "a"})
        undone = other.undo()
        with pytest.raises(es.SignatureError, match="steps are kept"):
            recording.end()
        other.undo(undone.version + 1)
    assert es.open(path)[-1]["text"].tolist() == ["a"]


def test_a_recording_whose_key_an_undo_brings_back_is_kept_under_another(path, writer):
    writer.delete(1)
    with writer.episode(key="key 1") as recording:
        recording.add({"obs": [1, 2], "note": "a"})
        writer.undo()
    assert [found.key[:6] for found in es.open(path)] == ["key 0", "key 1", "key 2", "key 3", "key 1~"]


def test_a_store_has_a_history_before_it_has_fields(path):
    writer = es.Writer(path)
    writer.set_attrs({"a": 1})
    writer.tag("empty")
    writer.set_attrs({"a": 2})
    writer.undo()
    writer.compact(keep_days=0)
    writer.add_episode({"x": np.arange(3)})
    writer.restore("empty")
    assert (len(es.open(path)), es.open(path).attrs) == (0, {"a": 1})
    writer.undo()
    writer.compact(keep_days=0)
    assert es.open(path)[0]["x"].tolist() == [0, 1, 2] and es.open(path, version="empty").signature == {}


def test_a_deleted_episode_does_not_come_back_with_values_that_were_taken_back(path, writer):
    before = contents(path)
    writer.update_field("obs", doubled, ids=3)
    updated = es.open(path).version
    writer.delete(3)
    writer.undo(updated)
    with pytest.raises(ValueError, match="the field 'obs' changed since"):
        writer.undo(updated + 1)
    writer.restore(updated - 1)
    assert contents(path) == before


def test_an_undo_puts_no_other_rate_on_episodes_that_were_recorded_since(path, writer):
    writer.set_attrs({"fps": 30})
    assert writer.undo() and es.open(path).attrs == {"fps": 10}
    writer.set_attrs({"fps": 30})
    writer.add_episode(**episode(4))
    with pytest.raises(ValueError, match=r"episode 4 was recorded since, at 30 fps.*fps=10"):
        writer.undo()
    assert es.open(path).attrs == {"fps": 30}


def test_an_edit_stands_only_while_no_restore_has_gone_back_before_it(path, writer):
    before = contents(path)
    writer.delete(2)
    deleted = es.open(path).version
    writer.restore(deleted - 1)
    with pytest.raises(ValueError, match="taken back already"):
        writer.undo(deleted)
    writer.undo(deleted + 1)
    writer.undo(deleted)
    assert contents(path) == before
    writer.restore(deleted)
    writer.undo(deleted)
    assert contents(path) == before


@pytest.mark.parametrize("fps", ["29,97", 0, -1, True])
def test_an_edit_refuses_a_rate_that_is_none(path, writer, fps):
    with pytest.raises(ValueError, match="fps must be a positive number"):
        writer.set_attrs({"fps": fps})
    with pytest.raises(ValueError, match="fps must be a positive number"):
        writer.relabel(0, attrs={"fps": fps})
