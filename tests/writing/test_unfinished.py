"""An exception in the middle of a take commits nothing, and loses nothing."""

import numpy as np
import pytest

import episodestore as es
from tests.cli.running import report


def failing_take(path, steps=500):
    with pytest.raises(OSError, match="camera") as caught, es.Writer(path) as writer, writer.episode() as episode:
        for step in range(steps):
            episode.add({"action": [step]})
        raise OSError("the camera is unplugged")
    return caught.value


def test_the_steps_wait_for_repair_and_the_exception_says_so(path):
    (note,) = failing_take(path).__notes__
    assert len(es.open(path)) == 0
    for part in ("500 steps", f"`episodestore repair {path}`", f"`episodestore repair {path} --discard`"):
        assert part in note
    (recovered,) = es.repair(path).recordings
    assert es.open(path).by_id(recovered.id)["action"][:, 0].tolist() == list(range(500))


def test_the_steps_can_be_dropped(path):
    failing_take(path, 3)
    assert report("repair", path, "--discard", "--dry-run")["discarded"] == 1
    assert report("repair", path, "--discard")["discarded"] == 1
    assert es.repair(path).recordings == []
    assert len(es.open(path)) == 0
    assert not list(path.glob("_store/spool/*.steps"))


def test_a_take_with_no_steps_leaves_no_note(path):
    assert not hasattr(failing_take(path, 0), "__notes__")


def test_an_exception_that_closes_the_writer_tells_of_its_open_episodes(path):
    with pytest.raises(ZeroDivisionError) as caught, es.Writer(path) as writer:
        for _ in range(2):
            writer.episode().add({"action": np.ones(2)})
        raise ZeroDivisionError
    assert "2 steps" in caught.value.__notes__[0]
    assert [found.steps for found in es.repair(path).recordings] == [1, 1]
