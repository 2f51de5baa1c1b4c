"""What a notebook shows for a store and an episode."""

from html.parser import HTMLParser

import numpy as np
import pytest

import episodestore as es
from tests.viewer import stores
from tests.viewer.stores import LENGTHS, MARKUP, pixels


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return stores.make(tmp_path_factory.mktemp("notebook") / "sample.zarr")


class Parsed(HTMLParser):
    def __init__(self, thing):
        super().__init__()
        self.text = ""
        self.tags = []
        self.feed(thing._repr_html_())

    def handle_data(self, data):
        self.text += f"{data}|"

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def values(self, tag, name):
        return [attrs[name] for found, attrs in self.tags if found == tag]


def test_store_shows_its_size_fields_and_tasks_as_text(sample):
    page = Parsed(sample)
    for part in (
        f"6 episodes · {sum(LENGTHS)} steps",
        "obs/depth|uint16[16, 16]|zstd",
        "dx, <i>dy</i>",
        f"{MARKUP}|2|",
    ):
        assert part in page.text
    assert not {"img", "i"} & {tag for tag, _ in page.tags}
    assert "2 episodes" in Parsed(sample.filter(task="open jar")).text


def test_episode_shows_frames_from_first_to_last_and_text_as_text(sample):
    page = Parsed(sample[2])
    corners = [pixels(url)[-1, -1].tolist() for url in page.values("img", "src")]
    assert corners[:5] == [[2, step, 200] for step in range(5)]
    # All five depth frames share one scale, whose colours run from the nearest hundredth to the farthest.
    depths = np.outer(range(1, 6), range(1, 256))
    scale = np.linspace(*np.quantile(depths, [0.01, 0.99]), 5)
    colours = np.array([[252, 231, 60], [245, 130, 50], [200, 55, 105], [115, 40, 150], [30, 40, 130]])
    np.testing.assert_allclose(
        corners[5:], np.transpose([np.interp(depths[:, -1], scale, c) for c in colours.T]), atol=1
    )
    for part in (f"Episode 2: {MARKUP}", "5 steps · terminated", "<b>by</b>='<u>me</u>'", "0.5 to 4.5", "2, 7"):
        assert part in page.text


def test_channels_first_and_float_cameras_are_pictures(path):
    frames = {"first": np.full((1, 3, 32, 40), 9, np.uint8), "depth": np.ones((1, 32, 32, 1), np.float32)}
    es.Writer(path).add_episode(frames)
    page = Parsed(es.open(path)[0])
    assert [pixels(url).shape for url in page.values("img", "src")] == [(32, 40, 3), (32, 32, 3)]
    assert "1 step ·" in page.text


@pytest.mark.parametrize(
    "values", [[np.nan, np.inf], [1.0, np.nan, -1.7e308, 1.7e308], [3], [True], [1j], np.zeros(10**6)]
)
def test_odd_and_long_episodes_give_a_small_finite_drawing(path, values):
    with es.Writer(path) as writer:
        assert "0 episodes" in Parsed(es.open(path)).text
        writer.add_episode({"x": values})
    episode = es.open(path)[0]
    assert len(episode._repr_html_()) < 10_000
    assert not any("n" in line for line in Parsed(episode).values("path", "d"))
