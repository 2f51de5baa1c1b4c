"""Call number N fails, or is the last before a kill or a power cut, for every N of every operation."""

import contextlib
import dataclasses
import errno
import json
import os
import posixpath
import random
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

import episodestore as es
from episodestore.io.folder import Folder
from episodestore.storage.commit_file import read_commit
from tests.durability import release, stores
from tests.durability.disk import Disk, Fault, restore
from tests.durability.stores import SIGNATURE, THOROUGH, WINDOWS, build, contents, episode

pytestmark = pytest.mark.filterwarnings("ignore:Migrated")


def record(writer, number=7):
    given = episode(number)
    with writer.episode(task=given["task"], key=given["key"]) as recording:
        for step in range(3):
            recording.add({name: values[step] for name, values in given["steps"].items()})
        recording.end(final=given["final"], truncated=True)


def with_source(path):
    build(path)
    build(path.with_name("source"), (2, 3), first=5)


def with_gap(path):
    with es.Writer(build(path, (3, 2, 2))) as writer:
        writer.delete(1)


def with_history(path):
    """A tag holds an episode and a field that are gone, and a second field has an earlier array that nothing holds."""
    with es.Writer(build(path, (3, 2, 2))) as writer:
        writer.delete(0)
        writer.tag("paper", es.open(path).filter(ids=[1]))
        writer.delete(1)
        writer.drop_field("note")
        writer.update_field("obs", doubled)
        writer.update_field("obs", doubled)


def doubled(found):
    return 2 * found.with_final("obs")


def after(*edits):
    def prepare(path):
        with es.Writer(build(path)) as writer:
            for edit in edits:
                edit(writer)

    return prepare


def in_format_1(path):
    shutil.copytree(release.format_1_store(), path)


def with_spool(path):
    with contextlib.suppress(KeyboardInterrupt), es.Writer(build(path)) as writer, writer.episode() as recording:
        recording.add({"obs": [1, 2], "note": "left"})
        raise KeyboardInterrupt


def with_flipped_byte(path):
    stores.flip_value(build(path) / "steps/obs/c.0.0", 0)


def with_lost_shard(path):
    (build(path) / "steps/note/c.1").unlink()
    (path / "steps/obs/c.1.0").unlink()


def with_second_name(path):
    shutil.copytree(build(path), path.with_name("twin"), copy_function=os.link)


@dataclasses.dataclass
class Operation:
    """`act` takes an open writer, or else the path. An operation that `mends` is finished by running it again."""

    act: Callable
    prepare: Callable = build
    on_writer: bool = True
    mends: bool = False


def repairing(prepare):
    return Operation(es.repair, prepare, on_writer=False, mends=True)


SENSORS = {"force": es.Field((), "int32", stream=True), "touch": es.Field((), "int32", optional=True)}


def with_sensors(path):
    es.Writer(build(path), SIGNATURE | SENSORS).close()


def record_with_sensors(writer):
    with writer.episode() as recording:
        recording.push("force", 5, time=0)
        recording.add({"obs": [1, 2], "note": "felt", "touch": 3}, time=0)


SCORE = es.Field((), "int32", per_episode=True)
OPERATIONS = {
    "create": Operation(lambda path: es.Writer(path, SIGNATURE, shard_steps=8), lambda path: None, on_writer=False),
    "append": Operation(lambda writer: writer.add_episode(**episode(7, 8, task="new"))),
    "append to a linked copy": Operation(lambda writer: writer.add_episode(**episode(7, 1)), with_second_name),
    "record": Operation(record),
    "delete": Operation(lambda writer: writer.delete([0, 1])),
    "trim": Operation(lambda writer: writer.trim(1, 1, -1)),
    "relabel": Operation(lambda writer: writer.relabel([0, 1], task="new", attrs={"good": True})),
    "add a field": Operation(lambda writer: writer.add_field("score", SCORE, len)),
    "drop a field": Operation(lambda writer: writer.drop_field("note")),
    "rename a field": Operation(lambda writer: writer.rename_field("note", "text")),
    "merge": Operation(lambda path: es.merge(path.with_name("source"), path), with_source, on_writer=False),
    "compact": Operation(lambda writer: writer.compact(keep_days=0), with_gap),
    "recover a recording": repairing(with_spool),
    "repair a flipped byte": repairing(with_flipped_byte),
    "repair the commit": repairing(lambda path: stores.flip(build(path) / "_store/commit.json", 200)),
    "repair a lost shard": repairing(with_lost_shard),
}
#: An ordinary run takes a smaller sample of these, since it checks each more closely.
WITH_HISTORY = {
    "update a field": Operation(lambda writer: writer.update_field("obs", doubled, ids=[1])),
    "split": Operation(lambda writer: writer.split_episode(1, [1, 3])),
    "annotate": Operation(lambda writer: writer.annotate(1, "part", 1, 3, "grasp")),
    "set attrs": Operation(lambda writer: writer.set_attrs({"fps": None, "lab": "B"})),
    "tag": Operation(lambda writer: writer.tag("paper")),
    "untag": Operation(lambda writer: writer.untag("paper"), with_history),
    "undo a delete": Operation(es.Writer.undo, with_gap),
    "undo a drop": Operation(es.Writer.undo, after(lambda writer: writer.drop_field("note"))),
    "undo an update": Operation(es.Writer.undo, after(lambda writer: writer.update_field("obs", doubled), record)),
    "undo the first of two updates": Operation(
        lambda writer: writer.undo(es.open(writer.path).version - 1),
        after(*(lambda writer, id_=id_: writer.update_field("obs", doubled, [id_]) for id_ in (0, 1))),
    ),
    "add sensors": Operation(lambda path: es.Writer(path, SIGNATURE | SENSORS), on_writer=False),
    "record with sensors": Operation(record_with_sensors, with_sensors),
    "make a field optional": Operation(lambda writer: writer.make_optional("note")),
    "restore": Operation(lambda writer: writer.restore("paper"), with_history),
    "migrate": Operation(lambda writer: writer.update_field("obs", doubled), in_format_1),
    "compact with a tag": Operation(lambda writer: writer.compact(keep_days=0), with_history),
}
OPERATIONS |= WITH_HISTORY


def state(path):
    """Return the episodes. A store that is still being created has none."""
    try:
        return contents(path)
    except es.FormatError:
        return []


def version_names(path):
    return [name for version in es.history(path) for name in (version.version, *version.tags)]


def versions(path, names):
    """Return what each of these versions and tags holds."""
    opened = {name: es.open(path, version=name) for name in names}
    return {name: (store.signature, store.attrs, contents(store)) for name, store in opened.items()}


class Trial:
    """One operation: its folder beforehand, the states before and after, and what a crash at each call leaves."""

    def __init__(self, name, folder):
        self.operation, self.root = OPERATIONS[name], folder / "disk"
        self.name, self.folder = name, folder
        self.checks_history = name in WITH_HISTORY or (THOROUGH and name != "create" and not self.operation.mends)
        self.kept = {}
        self.path = self.root / "store"
        self.root.mkdir()
        self.operation.prepare(self.path)
        self.start, self.crashes, luck = Disk(self.root).image(), {}, random.Random(0)
        self.before = None if self.operation.mends else state(self.path)
        self.versions_before = versions(self.path, version_names(self.path)) if self.checks_history else {}

        def remember(_):
            cuts = [disk.image(True, luck) for _ in range(len(disk.calls) % 2)]
            for image in (disk.image(), disk.image(True), *cuts):
                # Nothing ever reads a draft, so states that differ only in one are the same.
                key = tuple(item for item in image.items() if not item[0].endswith(".next"))
                self.crashes[key] = image, f"before call {len(disk.calls)}"

        subject, disk = self.subject(), Disk(self.root, remember)
        with disk.mounted():
            self.operation.act(subject)
        assert disk.image() == Disk(self.root).image(), "a change to a file went past the model"
        self.calls, self.after = disk.calls, state(self.path)
        self.versions_after = versions(self.path, version_names(self.path)) if self.checks_history else {}
        self.finished = [disk.image(True), *(disk.image(True, luck) for _ in range(3))]

    def subject(self):
        return es.Writer(self.path) if self.operation.on_writer else self.path

    def reset(self, image):
        shutil.rmtree(self.root, ignore_errors=WINDOWS)
        if self.root.exists():  # Windows keeps what an earlier writer still has open.
            self.root = Path(tempfile.mkdtemp(dir=self.folder), "disk")
            self.path = self.root / "store"
        restore(image, self.root)

    def check_whole(self, must_be_done):
        """Assert that the store is in the old state or the new one, and return it."""
        if self.operation.mends and not must_be_done:
            es.repair(self.path)
        found = state(self.path)
        assert found == self.after or (found == self.before and not must_be_done)
        if self.checks_history:
            is_done = version_names(self.path) == list(self.versions_after)
            assert is_done or (version_names(self.path) == list(self.versions_before) and not must_be_done)
            self.kept = self.versions_after if is_done else self.versions_before  # `go_on` reads them.
        if (self.path / "_store/commit.json").exists():
            assert es.verify(self.path) == []
            for folder, _, _, _, _, stop, *_ in stores.commit_of(self.path)["arrays"].values():
                assert json.loads((self.path / folder / "zarr.json").read_bytes())["shape"][0] <= stop
        return found

    def go_on(self, writer, found):
        """Append an episode, and return the state that must follow."""
        given = episode(9, 2, writer.signature)
        id_ = writer.add_episode(**given)
        assert versions(self.path, self.kept) == self.kept
        assert id_ > max((old["id"] for old in found), default=-1)
        new = stores.plain(es.open(self.path)[-1])
        assert (new["id"], new["fields"]["obs"]) == (id_, [row.tolist() for row in given["steps"]["obs"]])
        return [*found, new]

    def open_writer(self):
        return es.Writer(self.path, SIGNATURE if self.before == [] else None, shard_steps=8)

    def check_no_litter(self):
        arrays = read_commit(Folder(self.path)).parts()
        needed = {layout.shard_name(shard) for layout in arrays for shard in layout.shards}
        found = {file.relative_to(self.path).as_posix() for file in self.path.glob("[!_]*/**/*") if file.is_file()}
        assert {name for name in found if not name.endswith("/zarr.json")} == needed
        folders = {posixpath.dirname(name) for name in found if name.count("/") > 1}
        paths = {layout.path for layout in arrays}
        assert folders - {"history/kept"} - {posixpath.dirname(path) for path in paths} == paths


@pytest.fixture(scope="module", params=OPERATIONS)
def trial(request):
    if WINDOWS and request.param == "append to a linked copy":
        pytest.skip("Windows refuses it")
    with stores.no_syncs(), stores.quick_folder() as folder:
        yield Trial(request.param, folder)


@contextlib.contextmanager
def noting(where):
    try:
        yield
    except BaseException as error:
        error.add_note(where)
        raise


def test_what_has_returned_survives_a_power_cut(trial):
    for image in trial.finished:
        trial.reset(image)
        trial.check_whole(must_be_done=True)
        assert versions(trial.path, trial.kept) == trial.kept


def test_a_kill_or_a_power_cut_at_any_call_leaves_the_old_state_or_the_new(trial):
    most = 6 if trial.operation.mends else 16
    for image, when in stores.some(list(trial.crashes.values()), 4 if trial.name in WITH_HISTORY else most):
        with noting(when):
            trial.reset(image)
            found = trial.check_whole(must_be_done=False)
            expected = trial.go_on(trial.open_writer(), found)
            assert contents(trial.path) == expected
            trial.check_no_litter()
            if trial.checks_history:
                stores.check_with_zarr(trial.path)


def test_a_failure_of_any_call_is_a_clear_error_and_the_writer_goes_on(trial):
    most = 12 if trial.operation.mends else 50 if len(trial.calls) <= 50 else 20
    for number, call in stores.some(list(enumerate(trial.calls)), 4 if trial.name in WITH_HISTORY else most):
        for kind in Fault.KINDS if THOROUGH else [random.Random(number).choice(Fault.KINDS)]:
            trial.reset(trial.start)
            subject, disk, done = trial.subject(), Disk(trial.root, Fault(kind, number)), False
            with noting(f"{kind} at call {number}, a {call}"), disk.mounted():
                try:
                    trial.operation.act(subject)
                    done = True  # The call was part of tidying up.
                except (es.EpisodeStoreError, KeyboardInterrupt) as error:
                    assert isinstance(error, KeyboardInterrupt) or error.errno == getattr(errno, kind)
                assert len(disk.calls) > number and not (done and kind == "Ctrl-C")
                disk.before = lambda call: None
                found = trial.check_whole(must_be_done=done)
                expected = trial.go_on(subject if trial.operation.on_writer else trial.open_writer(), found)
            with noting(f"{kind} at call {number}, a {call}, then an append and a power cut"):
                trial.reset(disk.image(True))
                assert contents(trial.path) == expected


@pytest.mark.skipif(WINDOWS, reason="the manual counts the calls on Linux")
def test_the_manual_states_no_more_fault_points_than_are_tried(trial):
    page = (Path(__file__).parents[2] / "docs/reference/durability.md").read_text("utf-8")
    calls, crashes = map(int, re.search(rf"\| {trial.name} \| (\d+) \| (\d+) \|", page, re.IGNORECASE).groups())
    assert calls <= len(trial.calls) and crashes <= len(trial.crashes), (len(trial.calls), len(trial.crashes))
