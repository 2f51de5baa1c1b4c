"""`field update` and `split`."""

import shlex

import numpy as np
import pytest

import episodestore as es
from tests.cli import running
from tests.durability import stores

SIGNATURE = {
    "obs": es.Field((3,), "float32", names=("x", "y", "grip")),
    "clock": es.Field((2,), "int64"),
    "count": es.Field((), "uint8"),
    "points": es.Field((3, 2), "float32", ragged=True),
    "goal": es.Field((2,), "float64", per_episode=True),
    "note": es.Field((), "str"),
}
NOW = 1_700_000_000_000_000_001


def run(line, status=0):
    return running.run(*shlex.split(line), status=status)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = {"obs": [[90, 180, 1]] * 2, "clock": [[NOW, NOW]] * 2, "count": [1, 200], "note": ["a", "b"]}
    steps["points"] = [[[1, 2]], [[3, 4], [5, 6]]]
    with stores.no_syncs(), es.Writer("s", SIGNATURE) as writer:
        writer.add_episode(steps, values={"goal": [1, 2]})
        writer.add_episode(steps, values={"goal": [3, 4]}, final={"obs": [360, 45, 0]})
        yield


def test_units_are_converted_in_the_chosen_episodes_and_dimensions_with_the_final_observation():
    run("field update s obs --to-radians --dims x,1 --ids 1")
    first, second = es.open("s")
    assert first["obs"].tolist() == [[90, 180, 1]] * 2
    assert second.with_final("obs") == pytest.approx(
        np.array([[0.5, 1, 1], [0.5, 1, 1], [2, 0.25, 0]]) * [np.pi, np.pi, 1]
    )
    run("field update s obs --scale [2,-1] --offset .5 --dims grip,x --ids 0")
    assert es.open("s")[0]["obs"].tolist() == [[-89.5, 180, 2.5]] * 2


def test_whole_numbers_stay_exact_or_are_refused():
    run("field update s clock --offset -1700000000000000000 --dims 0")
    assert es.open("s")[1]["clock"].tolist() == [[1, NOW]] * 2
    for line, words in (
        ("count --scale 2", "cannot hold"),
        ("count --scale 0.5", "floats"),
        ("clock --scale 9", "range"),
    ):
        assert words in run(f"field update s {line}", 1).stderr
        assert words in run(f"field update s {line} --dry-run", 1).stderr
    assert es.open("s")[1]["count"].tolist() == [1, 200]


def test_ragged_text_and_per_episode_fields_are_updated_too():
    run("field update s points --offset 10")
    run("field update s goal --scale 2 --dims 1")
    run("field update s note --value 007 --ids 1")
    episode = es.open("s")[1]
    assert episode["points"].tolist() == [[[11, 12], [0, 0], [0, 0]], [[13, 14], [15, 16], [0, 0]]]
    assert episode["mask/points"].sum() == 3
    assert (episode["goal"].tolist(), episode["note"].tolist()) == ([3, 8], ["007", "007"])


def test_a_file_has_the_rows_of_the_chosen_episodes():
    np.save("grips", [[7], [8], [9]])
    assert "needs 5" in run("field update s obs --file grips.npy --dims grip", 1).stderr
    assert "must be float32[3]" in run("field update s obs --file grips.npy --ids 1", 1).stderr
    run("field update s obs --file grips.npy --dims grip --ids 1")
    assert es.open("s")[1].with_final("obs").tolist() == [[90, 180, 7], [90, 180, 8], [360, 45, 9]]


@pytest.mark.parametrize("steps", ["2,-1", "2 5", "5 --at-steps 2"])
def test_split_takes_its_steps_in_any_form(steps):
    stores.build("long", (6,))
    run(f"split long 0 --at-steps {steps}")
    assert [episode["obs"][:, 0].tolist() for episode in es.open("long")] == [[1, 2], [3, 4, 5], [6]]
