"""What is added to the arguments of LeRobot's trainer, and what is refused."""

import sys

import pytest

from episodestore.adapters.lerobot import train
from episodestore.adapters.lerobot.arguments import options_in, tracking_arguments
from episodestore.errors import UsageError

LOCAL = ["--trackio.push_to_hub=false"]


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL"):
        monkeypatch.delenv(name, raising=False)


def added(words):
    return tracking_arguments(options_in(words.split()))


def test_a_log_stays_local_and_a_run_needs_no_trackio(monkeypatch, tmp_path):
    (tmp_path / "trackio.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert added("--policy.type=act") == LOCAL
    monkeypatch.setitem(sys.modules, "trackio", None)
    assert added("--policy.type=act") == [*LOCAL, "--trackio.enable=false"]
    assert added("--trackio.project=mine") == LOCAL


def test_the_users_choice_of_a_place_holds(monkeypatch):
    for words in ("--trackio.push_to_hub=true", "--trackio.space_id lab/runs", "--resume true"):
        assert added(words) == []
    monkeypatch.setenv("TRACKIO_SPACE_ID", "lab/runs")
    assert added("") == []


@pytest.mark.parametrize("words", ["--job.target=a10g-small", "--job.target a10g-small", "--dataset.root=set"])
def test_another_place_for_the_data_is_refused(words):
    with pytest.raises(UsageError, match="leave out --"):
        train(None, words.split())
