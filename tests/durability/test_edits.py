"""Edits of every kind of field, checked against the source and through zarr-python. And the limits."""

import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.io.folder import Folder
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import changing
from episodestore.storage.whole_episode import whole_episode
from tests.durability import stores
from tests.durability.stores import SIGNATURE, build, contents, episode, tree

RICH = SIGNATURE | {
    "plan": es.Field((3, 2), "float32", ragged=True),
    "label": es.Field((2,), "int16", per_episode=True),
    "depth": es.Field((4,), "uint16", codec="zstd"),
}
VIDEO = es.Field((16, 16, 3), "uint8", codec="video", observation=True)


def check_with_zarr(path):
    stores.check_with_zarr(path)
    assert es.verify(path) == []


def test_no_edit_but_compaction_moves_payload_and_zarr_reads_the_store_after_each(path):
    writer = es.Writer(build(path, (3, 5, 4), RICH, shard_steps=64))
    payload = stores.payload_files(path)
    for edit in (
        lambda: writer.delete(0),
        lambda: writer.trim(1, 1, -1),
        lambda: writer.relabel(2, task="new"),
        lambda: writer.add_field("twice", es.Field((2,), "int32"), lambda found: 2 * found["obs"]),
        lambda: writer.rename_field("note", "words/said"),
        lambda: writer.drop_field("twice"),
    ):
        edit()
        assert stores.payload_files(path) >= payload
        check_with_zarr(path)
    before = contents(path)
    writer.compact(keep_days=0)
    check_with_zarr(path)
    assert contents(path) == before and zarr.open_group(path, mode="r")["steps/words/said"].shape == (9,)


def test_deleting_keeps_the_others_ids_and_bytes_and_leaves_the_statistics(path):
    before = contents(build(path, (2, 2, 2)))
    es.Writer(path).delete(1)
    assert contents(path) == before[::2] and es.open(path).stats("obs").mean.tolist() == [101.5, 101.5]


def test_a_snapshot_keeps_its_rows_through_edits_and_is_stale_after_compaction(path):
    before, writer = contents(build(path)), es.Writer(path)
    unread, never_read = es.open(path), es.open(path)
    writer.add_episode(**episode(2))
    writer.delete(0)
    writer.trim(1, 2)
    writer.rename_field("note", "text")
    assert contents(unread) == before
    writer.compact(keep_days=0)
    assert contents(unread) == before
    with pytest.raises(es.StaleSnapshotError, match="refresh"):
        contents(never_read)


def test_merging_views_and_then_the_result_gives_exactly_their_episodes(path):
    first = es.open(build(path.with_name("a"), (3, 4, 5), RICH)).filter(task="task 0")
    second = es.open(build(path.with_name("b"), (2, 6), RICH, first=5)).filter(ids=[0])
    assert es.merge([first, second], path) == [0, 1, 2]
    assert es.merge([path, first], path.with_name("again")) == [0, 1, 2]
    expected = [found | {"id": id_} for id_, found in enumerate(contents(first) + contents(second))]
    assert contents(path) == contents(path.with_name("again")) == expected
    check_with_zarr(path)


def test_merging_knows_content_by_its_fields_as_they_are_now(path):
    sources = [build(path.with_name(name), (3,)) for name in "ab"]
    for value, source in enumerate(sources):
        es.Writer(source).add_field("n", es.Field((), "int8", per_episode=True), lambda _, value=value: value)
    assert es.merge(sources, path) == [0, 1] and [found["n"] for found in es.open(path)] == [0, 1]
    for source in sources:
        es.Writer(source).drop_field("n")
    assert es.merge(sources, path.with_name("same")) == [0]


def test_a_stored_key_is_skipped_before_its_steps_are_encoded(path):
    writer = es.Writer(build(path, (3,), RICH))
    assert writer.extend(
        [episode(1, 2, RICH), {"key": "key 0", "steps": None}, episode(2, 2, RICH)], if_stored="skip"
    ) == [1, None, 2]


def test_discarding_what_was_committed_says_how_to_remove_it(path):
    with es.Writer(path) as writer, writer.episode() as recording:
        recording.add({"obs": 1})
        recording.end()
        with pytest.raises(ValueError, match=r"writer.delete\(0\)"):
            recording.discard()


def test_merging_tells_swapped_fields_apart_and_follows_a_rename(tmp_path, path):
    for name, steps in {"a": {"x": [1], "y": [2]}, "b": {"x": [2], "y": [1]}, "c": {"y": [2], "old": [1]}}.items():
        es.Writer(tmp_path / name).add_episode(steps, key="take")
    es.Writer(tmp_path / "c").rename_field("old", "x")
    assert es.merge([tmp_path / name for name in "abc"], path) == [0, 1]
    assert es.merge([tmp_path / name for name in "cba"], path) == []
    assert [(one["x"][0], one["y"][0]) for one in es.open(path)] == [(1, 2), (2, 1)]


def test_merging_does_not_mix_up_joints_or_rates_in_silence(path):
    for name, order, fps in (("a", "xy", 10), ("b", "yx", 10), ("c", "xy", 30)):
        writer = es.Writer(path.with_name(name), {"q": es.Field((2,), "int8", names=order)}, attrs={"fps": fps})
        writer.add_episode({"q": [[1, 2]]})
    with pytest.raises(es.SignatureError, match="order"):
        es.merge([path.with_name("a"), path.with_name("b")], path)
    assert not path.exists()
    with pytest.raises(es.SignatureError, match=r"10 fps.*30 fps"):
        es.merge([path.with_name("a"), path.with_name("c")], path)
    assert not path.exists()


@pytest.mark.parametrize("start, stop", [(1, 6), (2, 5), (3, 7)])
def test_a_video_trimmed_between_keyframes_keeps_its_pixels_through_every_edit(path, start, stop):
    pytest.importorskip("av")
    frames = np.random.default_rng(0).integers(0, 255, (8, *VIDEO.shape), np.uint8)
    writer = es.Writer(path, {"cam": VIDEO}, shard_steps=4)
    writer.extend([{"steps": {"cam": frames[:7]}, "final": frames[7]}] * 2)
    shown = es.open(path).take("cam", 1, range(8))[start : stop + 1]

    def check(store, name="cam"):
        assert np.array_equal(es.open(store).take(name, es.open(store)[-1].id, range(len(shown))), shown)
        assert es.verify(store) == []

    writer.trim(1, start, stop)
    check(path)
    writer.add_field("other", VIDEO, lambda found: frames[: len(found) + 1])
    writer.delete(0)
    writer.compact(keep_days=0)
    check(path)
    for codecs in ({}, {"cam": "png"}, {"other": "raw"}):
        es.merge(path, merged := path.with_name(f"merged{list(codecs)}"), codecs=codecs)
        check(merged)
    writer.trim(1, 1)
    shown = shown[1:]
    writer.drop_field("other")
    writer.rename_field("cam", "eye")
    writer.compact(keep_days=0)
    check(path, "eye")


def test_a_field_is_added_to_episodes_whose_ids_are_not_in_the_order_of_their_rows(path):
    writer = es.Writer(path, RICH)
    with changing(Folder(path), Catalog()) as change:
        change.arrays.next_id = 3
        for id_ in (2, 0, 1):
            change.add(whole_episode(writer.signature, "", **episode(id_, 2 + id_, RICH)), id_)
    writer.add_field("step", es.Field((), "int8"), lambda found: [found.id] * len(found))
    writer.add_field("whole", es.Field((), "int8", per_episode=True), lambda found: found.id)
    assert [(found["step"].tolist(), found["whole"]) for found in es.open(path)] == [
        ([n] * (2 + n), n) for n in range(3)
    ]
    assert es.verify(path) == []


def test_a_writer_follows_the_fields_that_another_has_changed(path):
    early = es.Writer(build(path))
    es.Writer(path).rename_field("note", "text")
    assert early.add_episode({"obs": [[1, 2]], "text": ["new"]}) == 2
    with pytest.raises(es.SignatureError, match="'text'"):
        early.add_episode({"obs": [[1, 2]], "note": ["old"]})


@pytest.mark.parametrize(
    "edit",
    [
        lambda writer: writer.delete([0, 7]),
        lambda writer: writer.delete([True]),
        lambda writer: writer.trim(0, 2, 2),
        lambda writer: writer.trim(0, 0, 9),
        lambda writer: writer.relabel(0),
        lambda writer: writer.relabel([], task=3),
        lambda writer: writer.relabel(0, ending="done"),
        lambda writer: writer.add_field("note", es.Field((), "int8"), len),
        lambda writer: writer.add_field("obs/x", es.Field((), "int8"), len),
        lambda writer: writer.add_field("x", {"y": es.Field((), "int8")}, len),
        lambda writer: writer.add_field("x", es.Field((), "int8"), lambda found: [0, 0, 0]),
        lambda writer: writer.add_field("x", es.Field((), "int8"), lambda found: writer.delete(0)),
        lambda writer: writer.rename_field("note", ["x"]),
        lambda writer: writer.drop_field("absent"),
        lambda writer: writer.add_field("x", es.Field((), "int8"), np.zeros(7)),
        lambda writer: writer.update_field("absent", len),
        lambda writer: writer.update_field("note", None),
        lambda writer: writer.update_field("note", lambda found: found["note"], ids=[7]),
        lambda writer: writer.update_field("note", lambda found: found["note"][:3]),
        lambda writer: writer.update_field("obs", lambda found: found["obs"]),
        lambda writer: writer.update_field("obs", lambda found: found.with_final("obs") + 0.5),
        lambda writer: writer.split_episode(0, []),
        lambda writer: writer.split_episode(0, [0]),
        lambda writer: writer.split_episode(0, [1, 1]),
        lambda writer: writer.split_episode(0, [3]),
        lambda writer: writer.split_episode(0, 1.5),
        lambda writer: writer.split_episode([0, 1], 1),
        lambda writer: writer.annotate(0, "obs", 0, 1, "x"),
        lambda writer: writer.annotate(0, "part", 2, 2, "x"),
        lambda writer: writer.annotate(0, "part", 0, 4, "x"),
        lambda writer: writer.annotate(0, "part", [0], [1], "x"),
        lambda writer: writer.annotate(0, "part", 0, 1, 5),
        lambda writer: writer.annotate(0, ["part"], 0, 1, "x"),
        lambda writer: writer.trim(0, [0], [1]),
        lambda writer: writer.set_attrs(["fps"]),
        lambda writer: writer.set_attrs(None),
        lambda writer: writer.tag("12"),
        lambda writer: writer.tag(""),
        lambda writer: writer.tag("paper", 2),
        lambda writer: writer.untag("absent"),
        lambda writer: writer.undo(),
        lambda writer: writer.undo(1),
        lambda writer: writer.undo(True),
        lambda writer: writer.restore(0),
        lambda writer: writer.restore(-1),
        lambda writer: writer.restore(None),
        lambda writer: writer.restore(2.0),
        lambda writer: writer.compact(-1),
        lambda writer: writer.compact(float("nan")),
        lambda writer: writer.compact("7"),
        lambda writer: writer.episode(values={"x": (n for n in range(3))}),
        lambda writer: es.Writer(writer.path, shard_steps=True),
    ],
)
def test_a_refused_edit_changes_no_file(path, edit):
    before = tree(build(path))
    with pytest.raises(es.EpisodeStoreError):
        edit(es.Writer(path))
    assert tree(path) == before


def nested(depth, leaf):
    return {"a": nested(depth - 1, leaf)} if depth else leaf


def test_values_at_the_limits_come_back_and_those_past_them_are_refused_at_once(path):
    byte, text = es.Field((), "int8"), "x" * (16 << 20)
    for past in (
        lambda: {f"f{n}": byte for n in range(2049)},
        lambda: nested(17, byte),
        lambda: {"x" * 513: byte},
        lambda: {"x": es.Field((2**30 + 1,), "int8")},
        lambda: {"x": es.Field((1,) * 17, "int8")},
    ):
        with pytest.raises(es.SignatureError):
            es.Writer(path, past())
        assert not path.exists()
    signature = {"/".join("a" * 16): byte, "é" * 512: es.Field((1,) * 16, "int8"), "é" * 511: byte}
    steps = {name: np.ones((1, *field.shape)) for name, field in signature.items()}
    writer = es.Writer(path, signature)
    for past in ({"task": text + "x"}, {"attrs": {"a": text}}, {"attrs": nested(33, 0)}):
        with pytest.raises(es.SignatureError):
            writer.episode(**past)
    writer.add_episode(steps, task=text, attrs=nested(32, 0))
    found = es.open(path)[0]
    assert (found.task, found.attrs) == (text, nested(32, 0)) and all(found[name].all() for name in signature)


@pytest.mark.thorough
def test_the_most_fields_fit_in_one_store(path):
    es.Writer(path, shard_steps=16).add_episode({f"f{n}": [n] for n in range(2048)})
    assert [es.open(path)[0][f"f{n}"][0] for n in (0, 2047)] == [0, 2047]


def test_awkward_values_come_back_exactly_after_recording_compaction_and_merging(path):
    step = {"depth": np.array([0, 1, 256, 65535], np.uint16), "force": np.nan, "time": 2**63 - 1, "text": "größer 抓"}
    with es.Writer(path) as writer:
        with writer.episode() as recording:
            recording.add(step)
        writer.delete(writer.add_episode({name: [value] for name, value in step.items()}))
        writer.compact(keep_days=0)
    es.merge(path, path.with_name("merged"))
    np.testing.assert_equal({name: es.open(path.with_name("merged"))[0][name][0] for name in step}, step)
