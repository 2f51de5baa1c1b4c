"""Where two sources meet, their rates, names, kinds and attrs count."""

import numpy as np
import pytest

import episodestore as es
from tests.cli.running import report

STEPS = {"action": np.ones((2, 3), "float32")}


def recorded(path, steps=STEPS, **attrs):
    es.Writer(path, attrs=attrs).add_episode(steps)
    return path


def rates(path):
    store = es.open(path)
    return store.attrs["fps"], [episode.attrs.get("fps") for episode in store]


@pytest.mark.parametrize("fps", [15, "15 Hz"])
def test_a_writer_at_another_rate_is_refused_with_both_rates(path, fps):
    recorded(path, fps=20)
    with pytest.raises(es.SignatureError, match=r"20 fps.*15 fps.*mix_fps=True"):
        es.Writer(path, attrs={"fps": fps})
    with pytest.raises(es.SignatureError, match=r"20 fps.*15 fps"):
        es.Writer(path).add_episode(STEPS, attrs={"fps": fps})
    with pytest.raises(es.SignatureError, match=r"20 fps.*15 fps"):
        es.Writer(path).episode(attrs={"fps": fps})
    assert rates(path) == (20, [None])


def test_with_mix_fps_each_episode_keeps_its_own_rate(path, tmp_path):
    writer = es.Writer(recorded(path, fps=20), attrs={"fps": 15}, mix_fps=True)
    writer.add_episode(STEPS)
    with writer.episode() as episode:
        episode.add({"action": np.ones(3)})
    es.merge(recorded(tmp_path / "slow", fps=5), path, mix_fps=True)
    assert rates(path) == (20, [None, 15, 15, 5])
    with pytest.raises(es.SignatureError, match="mix_fps"):
        es.merge(es.open(path).filter(ids=[1]), recorded(tmp_path / "pure", fps=20))


def test_rates_within_two_percent_are_one_rate(path, tmp_path):
    recorded(path, fps=30)
    recorded(path, fps=29.97)
    es.merge(recorded(tmp_path / "other", fps=30.4), path)
    assert rates(path) == (30, [None] * 3)


def test_episodes_with_their_own_times_are_never_refused(path, tmp_path):
    timed = STEPS | {"timestamp": [0, 10**8]}
    recorded(path, timed, fps=10)
    recorded(path, timed, fps=12)
    es.merge(recorded(tmp_path / "bag", timed, fps=7), path)
    assert rates(path) == (10, [None, 12, 7])


def test_a_wrong_rate_can_be_mended(path):
    es.Writer(path, attrs={"fps": 1})
    recorded(path, fps=20, robot="arm")  # No episode had the first rate.
    writer = es.Writer(path)
    writer.set_attrs({"fps": 15, "robot": None})
    writer.add_episode(STEPS, attrs={"fps": 15})
    assert es.open(path).attrs == {"fps": 15}
    assert report("set-attrs", path, "fps=null")["attrs"] == es.open(path).attrs == {}


def test_a_merge_keeps_each_sources_attrs(path, tmp_path):
    sources = [recorded(tmp_path / unit, units=unit, robot="arm") for unit in ("rad", "deg")]
    es.merge(sources, path)
    assert es.open(path).attrs == {"units": "rad", "robot": "arm"}
    assert [episode.attrs for episode in es.open(path)] == [{}, {"units": "deg"}]


def named(names):
    return {"action": es.Field((3,), "float32", names=names)}


@pytest.mark.parametrize("names", ["bac", "abd", "BAC"])
def test_a_writer_with_the_names_in_another_order_is_refused_with_both_orders(path, names):
    es.Writer(path, named("abc"))
    with pytest.raises(es.SignatureError, match=f"'a', 'b', 'c'.*{', '.join(map(repr, names))}"):
        es.Writer(path, named(names))


@pytest.mark.parametrize("names", [None, "ABC", "xyz"])
def test_names_that_do_not_contradict_the_stores_line_up_by_position(path, names):
    es.Writer(path, named("abc"))
    es.Writer(path, named(names)).add_episode(STEPS)
    assert es.open(path).signature["action"].names == ("a", "b", "c")


@pytest.mark.parametrize("by", [None, "task"])
def test_a_merged_store_splits_as_its_source_does(path, tmp_path, by):
    writer = es.Writer(path)
    writer.extend({"steps": {"x": [number]}, "task": f"task {number % 2}"} for number in range(60))
    writer.delete(range(0, 60, 7))
    es.merge(path, tmp_path / "once")
    es.Writer(tmp_path / "once").compact()
    es.merge(tmp_path / "once", tmp_path / "twice")

    def sides(store):
        return [[int(episode["x"][0]) for episode in side] for side in es.open(store).split(0.8, seed=3, by=by)]

    assert sides(path) == sides(tmp_path / "once") == sides(tmp_path / "twice")


def test_the_seed_still_decides_the_split_of_many_merged_single_episodes(path, tmp_path):
    one = recorded(tmp_path / "one")
    es.merge([one] * 20, path)
    assert len({tuple(es.open(path).split(0.8, seed=seed)[1].episodes["id"]) for seed in range(5)}) == 5


def test_sources_must_agree_in_their_names_even_if_the_target_has_none(tmp_path, path):
    for folder, names in {"plain": None, "abc": list("abc"), "bac": list("bac")}.items():
        es.Writer(tmp_path / folder, {"action": es.Field((3,), "float32", names=names)}).add_episode(STEPS)
    with pytest.raises(es.SignatureError, match="order 'a', 'b', 'c', got the order 'b', 'a', 'c'"):
        es.merge([tmp_path / folder for folder in ("plain", "abc", "bac")], path)
    assert not path.exists()


def test_a_merge_minds_attrs_that_give_the_joints_order_or_the_time_step(tmp_path, path):
    first = recorded(tmp_path / "first", joint_names=list("abc"), dt=0.05)
    with pytest.raises(es.SignatureError, match="got the order 'b', 'a', 'c'"):
        es.merge([first, recorded(tmp_path / "reordered", joint_names=list("bac"))], path)
    slower = recorded(tmp_path / "slower", dt=0.1)
    with pytest.raises(es.SignatureError, match=r"'dt' is 0.05, got 0.1"):
        es.merge([first, slower], path)
    assert es.merge([first, slower], path, mix_fps=True) == [0, 1]
