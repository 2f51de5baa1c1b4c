"""A stored key passes over the same steps, and never swallows others."""

import numpy as np
import pytest

import episodestore as es


def frames(first):
    values = np.arange(first, first + 12, dtype="uint8")
    return {"obs": np.broadcast_to(9 * values[:, None, None, None], (12, 32, 32, 3))}


@pytest.fixture(params=["raw", "zstd", "jpeg", "video"])
def writer(request, path):
    writer = es.Writer(path, {"obs": es.Field((32, 32, 3), "uint8", codec=request.param)})
    writer.add_episode(frames(0), key="x")
    return writer


def test_other_steps_under_a_stored_key_are_refused_unless_skipping_is_asked_for(writer):
    with pytest.raises(es.EpisodeStoreError, match=r"""key 'x'.*if_stored="skip\""""):
        writer.add_episode(frames(1), key="x")
    assert writer.add_episode(frames(1), key="x", if_stored="skip") is None
    assert writer.extend([{"steps": frames(1), "key": "x"}], if_stored="skip") == [None]
    assert writer.extend([{"steps": frames(1), "key": "x", "if_stored": "skip"}]) == [None]
    assert len(es.open(writer.path)) == 1


def test_the_same_steps_are_passed_over_after_trims_compactions_and_a_merge(writer, tmp_path):
    def check(path):
        again = es.Writer(path)
        assert again.add_episode(frames(0), key="x") is None
        with pytest.raises(es.EpisodeStoreError, match="other steps"):
            again.add_episode(frames(1), key="x")
        assert es.verify(path) == []

    check(writer.path)
    for _ in range(2):
        writer.trim(0, 1, -1)
        check(writer.path)
        writer.compact()
        check(writer.path)
    es.merge(writer.path, tmp_path / "merged")
    check(tmp_path / "merged")
    assert [len(episode) for episode in es.open(tmp_path / "merged")] == [8]


def test_the_episodes_before_a_refused_key_are_stored(path):
    episodes = [{"steps": {"x": [number]}, "key": key} for number, key in enumerate("abac")]
    with pytest.raises(es.EpisodeStoreError, match="key 'a'"):
        es.Writer(path).extend(episodes)
    assert [episode.key for episode in es.open(path)] == ["a", "b"]


@pytest.mark.parametrize(("theirs", "stored"), [(7, [[7], [1]]), (1, [[1]])])
def test_a_recording_whose_key_was_taken_meanwhile_is_not_lost(path, theirs, stored):
    with es.Writer(path) as writer, writer.episode(key="take") as episode:
        episode.add({"x": 1})
        es.Writer(path).add_episode({"x": [theirs]}, key="take")
    assert [found["x"].tolist() for found in es.open(path)] == stored
    assert all(found.key.startswith("take") for found in es.open(path))


def test_merging_a_source_again_does_not_bring_back_what_was_trimmed(path, tmp_path):
    es.Writer(tmp_path / "raw").add_episode({"x": range(9)}, key="take")
    es.merge(tmp_path / "raw", path)
    es.Writer(path).trim(0, 3)
    assert es.merge(tmp_path / "raw", path) == []


def test_an_unknown_rule_is_refused(path):
    with pytest.raises(ValueError, match="'compare' or 'skip'"):
        es.Writer(path).add_episode({"x": [1]}, if_stored="replace")
