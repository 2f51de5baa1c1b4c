"""An import bends no rate, label or number, and a second run passes over nothing in silence."""

from unittest import mock

import h5py
import numpy as np
import pytest

import episodestore as es
from episodestore.formats.importing import destination, drafts
from tests.formats.array_sets import contents, imported, notes, robomimic, write_hdf5


def flat(path, columns=None, fps=None):
    """Write one episode of two steps, which differs with the file's name."""
    write_hdf5(path, {"observations": [0.0, sum(path.name.encode())], "actions": [0.0, 1.0]} | (columns or {}))
    if fps:
        with h5py.File(path, "r+") as file:
            file.attrs["fps"] = fps
    return path


def rates(store):
    return [episode.attrs.get("fps", store.attrs.get("fps")) for episode in store]


def test_another_rate_joins_a_store_only_when_asked(tmp_path, path):
    es.import_dataset([flat(tmp_path / "a.h5", fps=20), flat(tmp_path / "b.h5", fps=19.9)], path)
    slow = flat(tmp_path / "c.h5", fps="15 Hz")
    with pytest.raises(es.FormatError, match=r"20 fps.*15 fps.*--mix-fps"):
        es.import_dataset(slow, path)
    with pytest.raises(es.FormatError, match=r"20 fps.*15 fps.*--mix-fps"):
        es.import_dataset(flat(tmp_path / "d.h5"), path, fps=15)
    assert rates(imported(slow, path, mix_fps=True)[0]) == [20, 19.9, 15]


@pytest.mark.parametrize("workers", [1, 2])
def test_rates_are_kept_apart_where_the_first_source_has_none(tmp_path, path, workers):
    for name, fps in zip("abcde", [None, 20, 15, 20, 15]):
        flat(tmp_path / f"in/{name}.h5", fps=fps)
    report = es.import_dataset(tmp_path / "in", path, workers=workers, skip_bad=True)
    assert (rates(es.open(path)), len(report.failed)) == ([None, 20, 20], 2)
    assert rates(imported(tmp_path / "in", path, workers=workers, mix_fps=True)[0]) == [None, 20, 20, 15, 15]


def test_episodes_with_their_own_times_join_at_any_rate(tmp_path, path):
    sources = [flat(tmp_path / f"{fps}.h5", {"timestamp": [0, 1 / fps]}, fps) for fps in (20, 15)]
    assert rates(imported(sources, path)[0]) == [20, 15]


@pytest.mark.parametrize("stated_by", ["attr", "clock"])
def test_another_rate_is_never_only_a_new_label(tmp_path, path, stated_by):
    columns = {"observations": np.ones(5), "actions": np.ones(5)}
    if stated_by == "clock":
        columns["timestamp"] = np.arange(5) / 30
    source = flat(tmp_path / "a.h5", columns, fps=30 if stated_by == "attr" else None)
    with pytest.raises(ValueError, match=r"has 30 fps.*--relabel-fps"):
        es.import_dataset(source, path, fps=10, skip_bad=True)
    assert not path.exists()
    assert rates(imported(source, path, fps=10, relabel_fps=True)[0]) == [10]
    assert rates(imported(source, tmp_path / "same", fps=30)[0]) == [30]


def test_a_glob_makes_only_colour_cameras_lossy(tmp_path):
    shapes = {"top": (16, 16, 3), "ids": (16, 16, 1), "seg": (16, 16, 3), "first": (3, 16, 16), "rgba": (16, 16, 4)}
    columns = {f"observations/{name}": np.ones((2, *shape), "u1") for name, shape in shapes.items()}
    source = tmp_path / "a.h5"
    write_hdf5(source, columns | {"observations/depth": np.ones((2, 16, 16), "u2"), "actions": [0, 1]})

    def coded(name, codecs):
        store, said = imported(source, tmp_path / name, codecs=codecs)
        return {name[4:]: field.codec for name, field in store.signature.items() if field.codec != "raw"}, said

    found, said = coded("jpeg", {"*": "jpeg"})
    assert found == {"top": "jpeg"} and "'obs/first', whose channels come first" in said
    assert coded("named", {"obs/ids": "jpeg"})[0] == {"ids": "jpeg"}
    both = coded("both", {"*": "png", "obs": "jpeg:90"})[0]
    assert both == {"top": "jpeg"} | dict.fromkeys(["ids", "seg", "rgba", "depth"], "png")


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        (np.float32([0.5, 1]), np.int64([0, 1]), True),
        (np.float32([0.5, 1]), np.float64([0.25, np.nan]), True),
        (np.int32([0, 1]), np.float64([-2, -7]), True),
        (np.int32([0, 1]), np.float64([2, 0.5]), False),
        (np.uint8([0, 1]), np.int8([0, -1]), False),
        (np.float64([0, 1]), np.int64([0, 2**60 + 1]), False),
        (np.ones((2, 16, 16, 3), "f4"), np.ones((2, 16, 16, 3), "u1"), False),
    ],
)
def test_another_dtype_joins_only_with_the_same_values_and_unit(tmp_path, path, first, second, fits):
    sources = [flat(tmp_path / f"{i}.h5", {"extra": values}) for i, values in enumerate([first, second])]
    report = es.import_dataset(sources, path, skip_bad=True)
    assert len(report.failed) == (0 if fits else 1)
    assert np.array_equal(es.open(path)[-1]["extra"], second if fits else first, equal_nan=True)


def test_a_raw_source_joins_a_store_that_compresses_without_loss_only(tmp_path):
    first, second = (robomimic(tmp_path / f"{seed}.h5", seed=seed) for seed in (0, 1))
    for codec, added in (("png", 3), ("jpeg", 0)):
        es.import_dataset(first, tmp_path / codec, codecs={"obs/camera": codec})
        assert es.import_dataset([first, second], tmp_path / codec, skip_bad=True).episodes == added


def repaint(source):
    """Change a frame that the episode's key does not sample."""
    with h5py.File(source, "r+") as file:
        file["data/demo_0/obs/camera"][2, 0, 0, 0] ^= 1


def test_a_source_that_changed_under_the_same_key_is_not_passed_over(tmp_path, path):
    source = robomimic(tmp_path / "lift.hdf5", [5, 4], side=64)
    es.import_dataset(source, path, codecs={"*": "png"})
    with es.Writer(path) as writer:
        writer.trim(1, 1)
    source.touch()
    assert es.import_dataset(source, path).existing == 2
    repaint(source)
    with pytest.raises(es.FormatError, match=r"other values of 'obs/camera'.*delete \S+ --ids 0"):
        es.import_dataset(source, path)
    with es.Writer(path) as writer:
        writer.delete(0)
    assert es.import_dataset(source, path).episodes == 1


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("array, rows", [("actions", slice(None)), ("rewards", 0), ("obs/state", 0)])
def test_a_corrected_episode_does_not_join_its_earlier_copy(tmp_path, path, array, rows, workers):
    source = robomimic(tmp_path / "lift.hdf5", [5, 5, 5, 5])
    es.import_dataset(source, path)
    with h5py.File(source, "r+") as file:
        file[f"data/demo_2/{array}"][rows] *= 2
    with pytest.raises(es.FormatError, match=r"demo_2: it is stored as episode 2.*delete \S+ --ids 2"):
        es.import_dataset(source, path, workers=workers)
    es.Writer(path).delete(2)
    assert es.import_dataset(source, path).episodes == 1
    assert len(es.open(path)) == 4


def test_a_corrected_log_is_known_and_one_that_was_overwritten_is_new(tmp_path, path):
    log = tmp_path / "log.csv"
    log.write_text("obs,action\n0.5,1\n1.5,0\n2.5,1\n")
    es.import_dataset(log, path)
    log.write_text("obs,action\n0.5,1\n1.5,1\n2.5,1\n")
    with pytest.raises(es.FormatError, match="it is stored as episode 0"):
        es.import_dataset(log, path)
    log.write_text("obs,action\n0.5,1\n1.6,0\n2.7,1\n")
    assert es.import_dataset(log, path).episodes == 1


def test_namesakes_are_both_kept_if_their_states_differ_or_both_sources_are_given(tmp_path, path):
    first, replayed = (robomimic(tmp_path / f"{name}/lift.hdf5", [5]) for name in "ab")
    with h5py.File(replayed, "r+") as file:
        file["data/demo_0/actions"][0] = 0
    es.import_dataset(first, path)
    assert es.import_dataset(robomimic(tmp_path / "c/lift.hdf5", [5], seed=1), path).episodes == 1
    assert es.import_dataset([first, replayed], path).episodes == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_namesake_with_other_steps_is_not_passed_over(tmp_path, path, workers):
    sources = [robomimic(tmp_path / f"{name}/lift.hdf5", [5, 4], side=64) for name in "ab"]
    with h5py.File(sources[1], "r+") as file:
        file["data/demo_1/obs/camera"][2, 0, 0, 0] ^= 1
    report = es.import_dataset(sources, path, skip_bad=True, workers=workers)
    assert (report.episodes, report.existing, [failure.episode for failure in report.failed]) == (2, 1, ["demo_1"])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"task": "mine"}, "--set-task mine"),
        ({"ending": "none"}, "--set-ending none"),
        ({"rename": {"obs": "eye"}}, "field rename"),
        ({"fields": ["obs/camera"]}, "the store lacks 'obs/camera'"),
        ({"codecs": {"action": "zstd"}}, "merge --codec"),
        ({"fps": 5, "relabel_fps": True}, "fps=5"),
    ],
)
def test_a_second_run_that_can_do_nothing_it_is_asked_says_so(tmp_path, path, options, remedy):
    source = robomimic(tmp_path / "lift.hdf5")
    es.import_dataset(source, path, exclude="obs/camera", ending="truncated")
    with pytest.raises(ValueError, match=f"stored already.*{remedy}"):
        es.import_dataset(source, path, **options)
    es.import_dataset(source, tmp_path / "asked", **options)
    assert es.import_dataset(source, tmp_path / "asked", **options).existing == 3


def test_a_second_run_names_the_fields_that_the_store_lacks(tmp_path, path):
    source = robomimic(tmp_path / "lift.hdf5")
    es.import_dataset(source, path, exclude="obs/camera")
    assert "'obs/camera', which the stored episodes lack" in notes(es.import_dataset(source, path))


def test_a_long_episode_is_checked_in_blocks_and_not_by_the_step(tmp_path, path):
    columns = {"observations": np.arange(400_000 * 12, dtype="f4").reshape(-1, 12), "actions": np.arange(400_000)}
    np.savez(tmp_path / "long.npz", **columns, terminals=np.arange(400_000) == 399_999)
    with mock.patch.object(drafts, "conform_steps", wraps=drafts.conform_steps) as conform:
        [episode] = imported(tmp_path / "long.npz", path)[0]
    assert np.array_equal(episode["obs"], columns["observations"])
    assert 2 < conform.call_count < 100


@pytest.mark.parametrize("codec", ["raw", "png", "video"])
def test_the_size_of_the_blocks_changes_nothing(tmp_path, monkeypatch, codec):
    source = robomimic(tmp_path / "lift.hdf5", [7], side=16)
    whole, _ = imported(source, tmp_path / "whole", codecs={"obs/camera": codec})
    monkeypatch.setattr(drafts, "_BLOCK_STEPS", 2)
    monkeypatch.setattr(destination, "_HELD_BYTES", 0)
    assert contents(imported(source, tmp_path / "cut", codecs={"obs/camera": codec})[0]) == contents(whole)


def test_paths_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    flat(tmp_path / "a.h5")
    es.import_dataset("~/a.h5", "~/store")
    es.export_dataset(es.open(tmp_path / "store"), "~/out.h5", format="d4rl")
    assert (tmp_path / "out.h5").is_file()


@pytest.mark.parametrize(
    ("other", "cause"), [({"joint_names": list("bac")}, "got the order 'b', 'a', 'c'"), ({"dt": 0.1}, "--mix-fps")]
)
def test_files_whose_attrs_give_another_order_or_time_step_are_not_joined(tmp_path, path, other, cause):
    rng = np.random.default_rng(0)
    usual = {"joint_names": list("abc"), "dt": 0.05}
    for name, attrs in {"a": usual, "b": usual, "c": usual | other}.items():
        np.savez(tmp_path / f"{name}.npz", obs=rng.random((9, 3)), actions=rng.random((9, 3)), **attrs)
    with pytest.raises(es.FormatError, match=cause):
        es.import_dataset([tmp_path / f"{name}.npz" for name in "abc"], path)
    assert len(es.open(path)) == 2


def test_skipping_is_not_offered_where_the_only_file_is_bad(tmp_path, path):
    (tmp_path / "cut.csv").write_text("obs,action\n" + "1.5,2.5\n" * 6 + "6.1")
    with pytest.raises(es.FormatError, match=r"remove the cut line$"):
        es.import_dataset(tmp_path / "cut.csv", path)
