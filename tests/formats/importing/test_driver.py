"""What an import promises for every format: resume, bad episodes, workers, options and memory."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import tracemalloc
from unittest import mock

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from episodestore.formats import SOURCES, TARGETS
from episodestore.formats import source as source_module
from episodestore.formats.exporting import target as target_module
from episodestore.formats.importing import destination, drafts
from episodestore.formats.importing.driver import import_dataset
from episodestore.formats.robomimic import Robomimic
from episodestore.io import locks
from episodestore.storage.names import CONTROL, LOCK
from tests.formats.array_sets import (
    contents,
    encoded,
    endings,
    imported,
    lengths,
    notes,
    robomimic,
    write_hdf5,
)


@pytest.fixture
def source(tmp_path):
    return robomimic(tmp_path / "in/lift.hdf5", compression="gzip")


def damage(source, name):
    with h5py.File(source) as file:
        start = file[name].id.get_chunk_info(0).byte_offset
    with source.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 8)


def test_a_second_run_from_another_folder_reads_only_the_first_episode(source, tmp_path, path, monkeypatch):
    import_dataset(source, path)
    shutil.move(source.parent, tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    os.utime(path / CONTROL / "zarr.json", (time.time() + 1,) * 2)  # The file system's clock is coarse.
    with mock.patch.object(Robomimic, "read", autospec=True, side_effect=Robomimic.read) as read:
        report = import_dataset(".", path)
    assert (report.episodes, report.existing, len(es.open(path)), read.call_count) == (0, 3, 3, 1)


def test_another_dataset_of_the_same_name_is_not_taken_for_the_first(source, tmp_path, path):
    other = robomimic(tmp_path / "other/lift.hdf5", seed=1)
    report = import_dataset([source, other, source], path)
    assert (report.episodes, report.existing, len(es.open(path))) == (6, 3, 6)


def test_an_interrupted_import_goes_on(source, tmp_path, path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_dataset(source, path, progress=interrupt)
    assert import_dataset(source, path).existing == 2
    assert contents(es.open(path)) == contents(imported(source, tmp_path / "whole")[0])


@pytest.mark.parametrize("name", ["actions", "obs/camera"])
def test_a_damaged_episode_is_named_skipped_and_added_once_mended(source, path, name):
    whole = source.read_bytes()
    damage(source, f"data/demo_1/{name}")
    with pytest.raises(es.FormatError, match=r"lift\.hdf5, demo_1: .*--skip-bad"):
        import_dataset(source, path)
    assert lengths(es.open(path)) == [3]
    assert [failure.episode for failure in import_dataset(source, path, skip_bad=True).failed] == ["demo_1"]
    source.write_bytes(whole)
    assert lengths(imported(source, path)[0]) == [3, 2, 4]


@pytest.mark.parametrize("size", [0, 3000])
def test_a_file_cut_short_in_a_folder_is_named(source, path, size):
    source.with_name("cut.hdf5").write_bytes(source.read_bytes()[:size])
    source.with_name("notes.csv").write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(es.FormatError, match=r"cut\.hdf5"):
        import_dataset(source.parent, path)
    report = import_dataset(source.parent, path, skip_bad=True)
    assert (report.episodes, len(report.failed)) == (3, 1)
    assert "notes.csv" in notes(report)


def test_a_bad_value_among_good_episodes_fails_only_its_own(tmp_path, path):
    for i, side in enumerate([8, 16, 8]):
        frames = np.array([encoded(np.zeros((edge, 8, 3), np.uint8)) for edge in (8, side)])
        write_hdf5(tmp_path / f"in/{i}.hdf5", {"action": [i, i], "observations/top": frames})
    report = import_dataset(tmp_path / "in", path, skip_bad=True)
    assert [episode["action"][0] for episode in es.open(path)] == [0, 2]
    assert (report.episodes, [failure.episode for failure in report.failed]) == (2, ["1.hdf5"])


def test_workers_give_the_same_store_and_report(tmp_path):
    source = robomimic(tmp_path / "lift.hdf5", range(1, 8), compression="gzip")
    damage(source, "data/demo_4/actions")
    options = {"skip_bad": True, "codecs": {"obs/camera": "jpeg"}}
    alone, shared = (import_dataset(source, tmp_path / str(n), workers=n, **options) for n in (1, 2))
    assert (alone, alone.episodes) == (shared, 6)
    assert contents(es.open(tmp_path / "1")) == contents(es.open(tmp_path / "2"))
    assert import_dataset(source, tmp_path / "2", **options).existing == 6
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["1", "2", "lift.hdf5"]


def test_a_killed_import_leaves_no_worker_and_is_finished_by_the_next(tmp_path, path):
    source = robomimic(tmp_path / "lift.hdf5", [2] * 12)
    script = (
        "import os, sys; from episodestore import import_dataset; "
        "import_dataset(*sys.argv[1:], workers=2, progress=lambda done, _: done > 3 and os.kill(os.getpid(), 9))"
    )
    # The workers share the pipes, so this returns only once they are gone too.
    killed = subprocess.run([sys.executable, "-c", script, source, path], capture_output=True, timeout=120)
    assert len(list(tmp_path.glob(".import-*"))) == 1
    report = import_dataset(source, path)
    assert not list(tmp_path.glob(".import-*"))
    assert (killed.returncode, report.existing, report.episodes) == (-9, 4, 8)
    assert contents(es.open(path)) == contents(imported(source, tmp_path / "whole")[0])


def test_only_the_hidden_folders_of_dead_runs_on_this_host_are_cleared(source, tmp_path, path, monkeypatch):
    import_dataset(source, path)
    script = (
        "import os, sys, episodestore as es; "
        "es.export_dataset(es.open(sys.argv[1]), sys.argv[2], format='d4rl', progress=lambda *_: os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, path, tmp_path / "out.h5"]).returncode == 9
    [dead] = tmp_path.glob(".export-*")
    (mine := tmp_path / ".import-notes/work").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-host")
        import_dataset(source, path)
    assert dead.exists()
    # An import that starts in the middle of this export must leave its folder alone.
    es.export_dataset(
        es.open(path), tmp_path / "out.h5", format="d4rl", progress=lambda *_: import_dataset(source, path)
    )
    assert (list(tmp_path.glob(".*")), (tmp_path / "out.h5").exists()) == ([mine.parent], True)


@pytest.mark.parametrize(
    ("count", "bad", "change"),
    [
        (4, [0], "lacks"),
        (2, [0], "lacks"),
        (4, [1], "lacks"),
        (6, [0, 2], "lacks"),
        (3, [0], "has more"),
        (3, [0], "wider"),
    ],
)
def test_a_damaged_first_episode_does_not_shape_the_store(tmp_path, path, count, bad, change):
    source = robomimic(tmp_path / "lift.hdf5", range(1, count + 1))
    with h5py.File(source, "r+") as file:
        for i in bad:
            if change != "has more":
                del file[f"data/demo_{i}/rewards"]
            if change != "lacks":
                file[f"data/demo_{i}/{'rewards' if change == 'wider' else 'extra'}"] = np.zeros((i + 1, 2))
    with pytest.raises(es.FormatError, match="odd one, use it with a new store"):
        import_dataset(source, tmp_path / "strict")
    report = import_dataset(source, path, skip_bad=True, rename={"reward": "r"})
    assert [failure.episode for failure in report.failed] == [f"demo_{i}" for i in bad]
    assert lengths(es.open(path)) == [i + 1 for i in range(count) if i not in bad]


def test_memory_does_not_follow_the_length_of_an_episode(tmp_path, path):
    source = robomimic(tmp_path / "long.hdf5", [500], side=200)
    tracemalloc.start()
    try:
        import_dataset(source, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 500 * 200 * 200 * 3 / 2
    with h5py.File(source) as file:
        assert np.array_equal(es.open(path)[0]["obs/camera"][::7], file["data/demo_0/obs/camera"][::7])
        assert np.array_equal(es.open(path)[0].final["obs/camera"], file["data/demo_0/next_obs/camera"][-1])


def test_fields_are_chosen_renamed_and_coded(source, path):
    options = {"fields": ["obs", "act*"], "exclude": ["*/state"], "rename": {"obs": "eye"}, "task": "mine"}
    store, said = imported(source, path, **options, codecs={"*": "png"}, ending="truncated", fps=5, relabel_fps=True)
    assert {name: (f.codec, f.observation) for name, f in store.signature.items()} == {
        "action": ("raw", False),
        "eye/camera": ("png", True),
    }
    assert (list(store.tasks), store.attrs["fps"], endings(store)) == (["mine"], 5, ["truncated"] * 3)
    assert said == "skipped: 'dones', 'obs/state', 'reward', as asked"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["acton"]}, "'acton' matches no field; the fields are 'action'"),
        ({"exclude": ["obs/cam"]}, "matches no field"),
        ({"rename": {"obs/*": "x"}}, "matches no field"),
        ({"rename": {"dones": "reward"}}, "two fields would be named 'reward'"),
        ({"codecs": {"action": "jpeg"}}, "jpeg holds uint8"),
        ({"codecs": {"*": "gzip"}}, "a codec is one of"),
        ({"exclude": ["*"]}, "leave no field"),
        ({"split_on": ["dones"]}, "already cut into episodes"),
        ({"settings": {"clock": "x"}}, "robomimic has no setting 'clock'"),
        ({"workers": 0}, "1 or more"),
        ({"format": "tar"}, "must be one of"),
    ],
)
def test_a_slip_in_the_options_makes_no_store(source, path, options, message):
    with pytest.raises(es.EpisodeStoreError, match=message):
        import_dataset(source, path, skip_bad=True, **options)
    assert not path.exists()


def test_dimensions_in_another_order_are_not_mixed(tmp_path, path):
    for name in ("xy", "yx", "ab"):
        (tmp_path / f"{name}.csv").write_text(f"obs,action_{name[0]},action_{name[1]}\n1,2,3\n4,5,{ord(name[0])}\n")
    report = import_dataset([tmp_path / f"{name}.csv" for name in ("xy", "yx", "ab")], path, skip_bad=True)
    assert (report.episodes, "order 'x', 'y', got the order 'y', 'x'" in report.failed[0].error) == (2, True)
    assert "warning: the entries of 'action' are" in notes(report)


def test_values_are_never_narrowed_to_fit_the_store(tmp_path):
    for dtype in ("float32", "float64"):
        write_hdf5(tmp_path / f"{dtype}.h5", {"observations": np.full(2, 0.1, dtype), "actions": [0, 1]})
    narrow, wide = tmp_path / "float32.h5", tmp_path / "float64.h5"
    assert import_dataset([wide, narrow], tmp_path / "a").episodes == 2
    with pytest.raises(es.FormatError, match=r"cannot hold the float64 value 0\.1"):
        import_dataset([narrow, wide], tmp_path / "b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\x1f\x8b\x08\0", "unpack it first"),
        (bytes(range(256)), "no dataset in a known format"),
    ],
)
def test_what_is_no_dataset_is_refused_with_the_reason(tmp_path, path, content, message):
    if content is not None:
        (tmp_path / "data.hdf5").write_bytes(content)
    with pytest.raises(es.FormatError, match=message):
        import_dataset(tmp_path / "data.hdf5", path)
    assert not path.exists()


def test_a_folder_of_other_things_is_not_made_a_store(source, path):
    with pytest.raises(es.EpisodeStoreError):
        import_dataset(robomimic(path.with_name("more.hdf5")), source.parent)
    assert list(source.parent.iterdir()) == [source]


def test_the_commands_report_in_text_and_json(source, tmp_path, path):
    def run(*arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)

    flags = ["--codec", "zstd", "--codec", "jpeg:80", "--exclude", "dones", "--rename", "obs/state=obs/arm"]
    said = run("import", source, path, *flags).stdout
    assert "Imported 3 episodes (9 steps) from robomimic" in said and "which is lossy" in said
    signature = es.open(path).signature
    assert (signature["obs/arm"].codec, signature["obs/camera"].quality) == ("zstd", 80)
    assert json.loads(run("import", source, path, "--json").stdout)["existing"] == 3
    result = run("export", path, tmp_path / "out.hdf5", "--format", "d4rl", "--task", "Lift", "--json")
    assert json.loads(result.stdout)["steps"] == 9
    failed = run("import", tmp_path / "absent", path)
    assert (failed.exit_code != 0, failed.stdout, failed.stderr.count("\n")) == (True, "", 1)


def test_a_field_that_only_a_later_dataset_has_can_be_named(tmp_path, path):
    for i, extra in enumerate([{"reward": [0.0], "a": [1]}, {"reward": [1.0], "b": [1]}, {"r": [2.0]}]):
        write_hdf5(tmp_path / f"in/{i}.h5", {"obs": [i], "action": [i]} | extra)
    store, _ = imported(tmp_path / "in", path, exclude=["a", "b"], rename={"r": "reward"})
    assert [episode["reward"][0] for episode in store] == [0, 1, 2]


def test_repair_brings_back_no_part_of_an_episode_whose_import_was_killed(tmp_path, path):
    source = robomimic(tmp_path / "lift.hdf5", [2, 5])
    script = (
        "import os, sys; from episodestore.formats.importing import destination, drafts, driver; "
        "real = drafts.blocks; destination._HELD_BYTES = 0; "
        "drafts.blocks = lambda steps, _: (os._exit(9) if pair[0] == 4 else pair for pair in real(steps, 1)); "
        "driver.import_dataset(*sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", script, source, path]).returncode == 9
    assert CliRunner().invoke(cli, ["repair", str(path)]).exit_code == 0
    assert lengths(es.open(path)) == [2]
    assert contents(imported(source, path)[0]) == contents(imported(source, tmp_path / "whole")[0])


def test_a_refusal_prints_commands_that_can_be_pasted(tmp_path, path):
    np.savez(tmp_path / "a b.npz", observations=np.ones((20, 3)), actions=np.ones(20), run=np.repeat([0, 1], 10))
    refusal = CliRunner().invoke(cli, ["import", str(tmp_path / "a b.npz"), str(path)]).stderr
    commands = [shlex.split(line) for line in refusal.splitlines() if line.startswith("    episodestore")]
    assert CliRunner().invoke(cli, commands[0][1:]).exit_code == 0
    assert lengths(es.open(path)) == [10, 10]


@pytest.mark.parametrize("codec", ["raw", "png"])
@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
def test_other_writers_are_not_locked_out_while_the_source_is_read(source, path, monkeypatch, codec, held_bytes):
    was_free = []
    real_blocks = drafts.blocks

    def blocks(steps, size):
        for block in real_blocks(steps, size):
            with locks.locked(str(path / LOCK), wait=False) as taken:
                was_free.append(taken)
            yield block

    monkeypatch.setattr(drafts, "blocks", blocks)
    monkeypatch.setattr(destination, "_HELD_BYTES", held_bytes)
    assert import_dataset(source, path, codecs={"obs/camera": codec}).episodes == 3
    assert set(was_free) == {True}


def test_the_reader_and_the_exporter_in_the_docstrings_work(tmp_path, path, monkeypatch):
    examples = {"json": json, "np": np} | vars(source_module)
    for module in (source_module, target_module):
        exec(module.__doc__.split("```")[1].removeprefix("python"), examples)
    monkeypatch.setattr(source_module, "Toy", examples["Toy"], raising=False)
    monkeypatch.setattr(target_module, "export", examples["export"], raising=False)
    monkeypatch.setitem(SOURCES, "toy", "source.Toy")
    monkeypatch.setitem(TARGETS, "toy", "exporting.target.export")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/walk.toy").write_text(json.dumps({"states": [[0.5], [1.5]], "moves": [1, 0]}))
    assert import_dataset(tmp_path / "in", path).formats == ["toy"]
    assert import_dataset(tmp_path / "in", path).existing == 1
    es.export_dataset(es.open(path), tmp_path / "out.toy", format="toy")
    assert json.loads((tmp_path / "out.toy").read_text()) == {"moves": [1, 0]}
