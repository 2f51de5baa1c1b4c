import numpy as np
import pytest

from episodestore.adapters.mlagents import BufferException, demo_to_buffer
from episodestore.formats.mlagents import records, sensors
from tests.adapters.reference import load

EXAMPLES = "data/mlagents/unity_examples"


def unitys_experiences(file):
    """Pair all records as Unity's loader does, across the ends of episodes too."""
    offsets = [offset for episode in records.contents(file).episodes for offset in episode]
    found = list(records.records_at(file, offsets))
    actions = np.float32([record.action.old_values for record in found[:-1]])  # The last may have none.
    columns = {
        "done": [record.info.done for record in found[1:]],
        "environment_rewards": np.float32([record.info.reward for record in found[1:]]),
        "continuous_action": actions,
        "discrete_action": actions,
        "prev_action": np.concatenate([np.zeros_like(actions[:1]), actions[:-1]]),
    }
    for index in range(len(found[0].info.observations)):
        columns[f"obs:{index}"] = [observation(record, index) for record in found[:-1]]
    return {key: np.array(column) for key, column in columns.items()}


def observation(record, index):
    value = sensors.observation(record.info, index)[1]
    if isinstance(value, bytes):
        value = pytest.importorskip("imagecodecs").png_decode(value)
    return value / np.float32(255) if value.dtype == np.uint8 else value


@pytest.mark.parametrize("name", ["3DBall", "3DBallHard", "Basic", "GridWorld", "Pyramid"])
def test_a_demo_has_unitys_experiences_but_none_that_spans_two_episodes(shared, name):
    file = shared / EXAMPLES / f"Expert{name}.demo"
    peer = load(shared, "mlagents")["demos"]["files"][file.name]
    spec, buffer = demo_to_buffer(file, 1)
    spanning = peer["experiences_that_start_at_a_done_record"]
    kept = [i for i in range(peer["num_experiences"]) if i not in spanning]
    assert buffer.num_experiences == len(kept) and set(buffer) == {*peer["fields"], "masks"}
    assert [kept[i] for i in np.flatnonzero(buffer["done"])] == peer["done_experiences"]
    assert [list(sensor.shape) for sensor in spec.observation_specs] == peer["observation_shapes_in_file"]
    assert list(spec.action_spec.discrete_branches) == peer["discrete_branches"]
    unitys = unitys_experiences(file)
    for key, field in peer["fields"].items():
        # The recorded sums are of all rows, so they vouch for the pairing above, and that for the rows that are kept.
        assert list(unitys[key].shape) == field["shape"]
        assert unitys[key].sum(dtype=float) == pytest.approx(field["float64_sum"], rel=1e-9)
        expected = unitys[key][kept]
        if key == "prev_action":
            expected[[i - 1 in spanning for i in kept]] = 0
        np.testing.assert_array_equal(buffer[key], expected, key)
    excerpt = [seen for seen in peer["excerpt"]["experiences"] if seen["i"] in kept]
    assert excerpt
    for seen in excerpt:
        at = kept.index(seen["i"])
        assert buffer["environment_rewards"][at] == seen["reward"]
        assert buffer["obs:0"][at].sum(dtype=float) == pytest.approx(seen["obs_sums"][0], rel=1e-9)
        assert buffer["prev_action"][at].tolist() == ([0] if seen["i"] - 1 in spanning else seen["prev_action"])


def test_pictures_have_their_channels_first_for_a_policy_that_takes_them_so(shared):
    file = shared / EXAMPLES / "ExpertGridWorld.demo"
    spec, buffer = demo_to_buffer(file, 1)
    spec.observation_specs[0].shape = (3, 64, 84)
    given, turned = demo_to_buffer(file, 1, spec)
    assert given.observation_specs[0].shape == (3, 64, 84)
    np.testing.assert_array_equal(turned["obs:0"], np.transpose(buffer["obs:0"], (0, 3, 1, 2)))


def test_a_demo_of_other_actions_than_the_policys_is_refused(shared):
    file = shared / EXAMPLES / "ExpertBasic.demo"
    spec, _ = demo_to_buffer(file, 1)
    spec.action_spec.discrete_branches = (4,)
    with pytest.raises(BufferException, match=r"\[3\].*\[4\]"):
        demo_to_buffer(file, 1, spec)
