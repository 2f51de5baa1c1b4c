"""The example of actors in their own processes."""

import episodestore as es
from tests.test_examples import run


def test_a_learner_solves_the_maze_though_an_actor_is_killed(path):
    figures = run("actors.py", path)
    assert figures["steps"] == 8 and figures["episodes"] == len(es.open(path)) > 30
    assert es.verify(path) == []
