import zlib

import numpy as np
import pytest

from episodestore.errors import FormatError, UsageError
from episodestore.formats.importing.driver import import_dataset
from episodestore.formats.rlds.example import Example
from episodestore.formats.rlds.features import Feature
from episodestore.formats.rlds.reader import Rlds
from tests.formats.array_sets import imported
from tests.formats.reading import encoded, episodes, refusals
from tests.formats.rlds_builder import build, example, field, record, tensor, write

RNG = np.random.default_rng(0)
DEPTH = RNG.normal(size=(3, 4, 5, 1)).astype("float32")
CAMERA = RNG.integers(0, 256, (3, 4, 5, 3), "uint8")
WIDE = RNG.integers(0, 65536, (3, 4, 5), "uint16")
EXACT = RNG.normal(size=(3, 2))
STEPS = {
    "observation": {
        "camera": tensor("uint8", None, None, 3, kind="Image"),
        "depth": tensor("float32", 4, 5, 1, kind="Image"),
        "wide": tensor("uint16", 4, 5, 1, kind="Image"),
        "exact": tensor("float64", 2, encoding="zlib"),
        "grid": tensor("int16", None, None, encoding="bytes"),
        "natural_language_instruction": tensor("string"),
        "points": ("Sequence", (tensor("int64"), None)),
    },
    "action": tensor("int32", 2),
    "reward": tensor("float32"),
    "sound": ("Audio", {}),
    **{flag: tensor("bool") for flag in ("is_first", "is_last", "is_terminal")},
}
METADATA = {
    "seed": tensor("uint64"),
    "label": ("ClassLabel", {}),
    "goal": tensor("uint8", 4, 5, 3, kind="Image"),
}


def values(**steps):
    steps = {
        "is_first": [1, 0, 0],
        "is_last": [0, 0, 1],
        "is_terminal": [0, 0, 1],
        "reward": [1.0, 2, 0],
    } | steps
    return {
        "steps/observation/camera": [encoded(frame) for frame in CAMERA],
        "steps/observation/depth": [encoded(frame.view("uint8")) for frame in DEPTH],
        "steps/observation/wide": [encoded(frame) for frame in WIDE],
        "steps/observation/exact": [zlib.compress(row.tobytes()) for row in EXACT],
        "steps/observation/grid/value": [np.arange(6, dtype="int16").tobytes()] * 3,
        "steps/observation/grid/shape": np.array([[2, 3]] * 3),
        "steps/observation/natural_language_instruction": ["öffne".encode()] * 3,
        "steps/observation/points/ragged_flat_values": np.array([7, 8, 9]),
        "steps/observation/points/ragged_row_lengths_0": np.array([2, 0, 1]),
        "steps/action": np.array([[-1, 300], [2, 3], [0, 0]]),
        "episode_metadata/seed": np.array([-1]),
        "episode_metadata/label": np.array([4]),
        "episode_metadata/goal": [encoded(CAMERA[2])],
        **{f"steps/{name}": np.array(column) for name, column in steps.items()},
    }


@pytest.mark.parametrize("channels", [3, 4])
def test_a_png_of_16_bit_colours_keeps_every_bit(tmp_path, path, channels):
    pixels = RNG.integers(0, 65536, (3, 4, 5, channels), "uint16")
    files = [pytest.importorskip("imagecodecs").png_encode(frame) for frame in pixels]
    steps = {"observation": {"deep": tensor("uint16", 4, 5, channels, kind="Image")}, "action": tensor("int32")}
    episode = {"steps/observation/deep": files, "steps/action": np.arange(3)}
    source = write(tmp_path / "toy", steps, [[episode]])
    assert np.array_equal(imported(source, path)[0][0]["obs/deep"], pixels)


def test_the_bridge_sample_keeps_every_row_as_a_step(shared, path):
    store, _ = imported(shared / "data/rlds/octo_bridge", path)
    assert [len(episode) for episode in store] == [10] * 50  # No row is marked is_last.
    assert all(episode.truncated and episode.final is None for episode in store)
    assert len(store.tasks) == 4 and store[0].task == "put cup from counter or drying rack into sink"
    assert store.signature["obs/image_0"].codec == "jpeg"


@pytest.mark.parametrize("form", ["proto", "wrapped", "old"])
def test_every_encoding_comes_back_exactly(tmp_path, path, form):
    source = write(tmp_path / "toy", STEPS, [[values()]], METADATA, form)
    store, notes = imported(source, path)
    episode = store[0]
    for name, rows in {"camera": CAMERA, "depth": DEPTH, "wide": WIDE[..., None], "exact": EXACT}.items():
        np.testing.assert_array_equal(episode[f"obs/{name}"], rows[:2], strict=True)
        np.testing.assert_array_equal(episode.final[f"obs/{name}"], rows[2])
    assert episode["obs/grid"].tolist() == [[[0, 1, 2], [3, 4, 5]]] * 2
    assert episode["obs/points"][0].tolist() == [7, 8] and episode.final["obs/points"][0] == 9
    assert episode["action"].tolist() == [[-1, 300], [2, 3]] and episode["reward"].tolist() == [1, 2]
    np.testing.assert_array_equal(episode["goal"], CAMERA[2])
    assert episode.attrs == {"seed": 2**64 - 1, "label": 4, "split": "train"}
    assert episode.task == "öffne" and episode.terminated and "sound" in notes


@pytest.mark.parametrize(
    ("last", "terminal", "length", "ending"),
    [(1, 1, 2, "terminated"), (1, 0, 2, "truncated"), (0, 1, 2, "terminated"), (0, 0, 3, "truncated")],
)
def test_the_last_row_follows_its_flags(tmp_path, last, terminal, length, ending):
    write(tmp_path, STEPS, [[values(is_last=[0, 0, last], is_terminal=[0, 0, terminal])]])
    (episode,) = episodes(Rlds, tmp_path)
    assert {len(column) for column in episode.steps.values()} == {length}
    assert (episode.ending, episode.final is None) == (ending, length == 3)


@pytest.mark.parametrize(
    "real",
    [
        {"reward": [0.0, 0, 1]},
        {"action": [[1, 2], [3, 4], [5, 6]]},
        {"action": [[1, 2], [3, 4], [3, 4]], "reward": [0.0, 0, 1]},
    ],
)
def test_a_last_row_with_an_action_or_a_reward_is_a_step(tmp_path, path, real):
    records = [values(), values(**real), values()]  # In such a dataset, the others' zeros are real too.
    store, _ = imported(write(tmp_path / "toy", STEPS, [records]), path)
    for episode, sent in zip(store, records, strict=True):
        assert episode["action"].tolist() == sent["steps/action"].tolist()
        assert episode["reward"].tolist() == sent["steps/reward"].tolist()
        np.testing.assert_array_equal(episode["obs/camera"], CAMERA)
        assert episode.terminated and episode.final is None


def test_a_real_last_row_far_into_a_dataset_is_a_step(tmp_path):
    steps = {"observation": tensor("float32"), "reward": tensor("float32"), "is_last": tensor("bool")}
    rows = {"steps/observation": np.ones(2), "steps/is_last": np.array([0, 1])}
    write(tmp_path, steps, [[rows | {"steps/reward": np.array([0.0, last])} for last in [np.nan] + [0] * 30 + [5]]])
    assert [episode.steps["reward"] for episode in episodes(Rlds, tmp_path)] == [[0]] * 31 + [[0, 5]]


def test_a_last_row_can_be_made_the_final_observation_or_a_step(tmp_path, path):
    source = write(tmp_path / "real", STEPS, [[values(reward=[0.0, 0, 1], is_terminal=[0, 1, 1])]])
    store, _ = imported(source, path, settings={"last": "final"})
    assert store[0].attrs["last_row"] == {"reward": 1} and store[0].attrs["is_terminal_steps"] == [1, 2]
    (episode,) = episodes(Rlds, write(tmp_path / "padded", STEPS, [[values()]]), settings={"last": "step"})
    assert (episode.steps["reward"], episode.final, episode.ending) == ([1, 2, 0], None, "terminated")


def test_a_picture_in_the_last_row_outside_its_observation_is_kept(tmp_path):
    steps = {"observation": tensor("float32"), "render": STEPS["observation"]["camera"], "is_last": tensor("bool")}
    files = [encoded(frame) for frame in CAMERA]
    rows = {"steps/observation": np.ones(3), "steps/is_last": np.array([0, 0, 1]), "steps/render": files}
    (episode,) = episodes(Rlds, write(tmp_path, steps, [[rows]]))
    assert episode.steps["render"] == files


def test_an_observation_that_cannot_be_read_is_not_dropped_unasked(tmp_path, path):
    source = write(tmp_path / "toy", STEPS | {"observation": {"mic": ("Audio", {})}}, [[values()]])
    with pytest.raises(FormatError, match=r"Audio.*--exclude obs/mic"):
        imported(source, path)
    assert imported(source, path, exclude=["obs/mic"])[0][0]["reward"].tolist() == [1, 2]


def test_a_partial_download_is_imported_and_later_completed(tmp_path, path):
    source = build(tmp_path / "toy", 12, rows=3, size=8)
    shard = source / "toy-train.tfrecord-00000-of-00002"
    away = shard.rename(tmp_path / "away")
    store, notes = imported(source, path)
    assert len(store) == 2 and "1 of its 2 shards" in notes
    away.rename(shard)
    assert len(imported(source, path)[0]) == 12


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),  # Between two records.
    ],
)
def test_a_damaged_record_is_named_and_can_be_passed_over(tmp_path, path, spoil, cause):
    source = build(tmp_path / "toy", 2, rows=3, size=8)
    (shard,) = source.glob("*.tfrecord-*")
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(FormatError, match=f"00001/1.*{cause}"):
        imported(source, path)
    assert len(imported(source, path, skip_bad=True)[0]) == 1


def test_integers_of_every_width_are_read_packed_or_not():
    numbers = [0, -1, -(2**63), 2**63 - 1, *(2**bits + d for bits in range(63) for d in (-1, 0))]
    for sent in numbers, numbers * 400:  # The second takes several blocks.
        for data in field(1, np.array(sent)), b"".join(field(1, number) for number in sent):
            parsed = Example(field(1, field(1, field(1, b"n") + field(2, field(3, data)))))
            assert parsed.items(Feature("n", "tensor", (-1,), dtype="int64")).tolist() == sent


def test_floats_are_read_packed_or_not():
    for data in field(1, np.array([1.5, -2])), field(1, 1.5) + field(1, -2.0):
        parsed = Example(field(1, field(1, field(1, b"x") + field(2, field(2, data)))))
        assert parsed.items(Feature("x", "tensor", (-1,), dtype="float32")).tolist() == [1.5, -2]


def test_damage_behind_a_valid_checksum_raises_only_format_errors(tmp_path):
    write(tmp_path, STEPS, [[values()]], METADATA)
    (shard,) = tmp_path.glob("*.tfrecord-*")
    assert refusals(Rlds, tmp_path, shard, 250, record, example(values())) > 100
    shard.write_bytes(record(example(values())))
    assert refusals(Rlds, tmp_path, tmp_path / "features.json", 150) > 75


def test_envloggers_shards_have_no_count_in_their_names(tmp_path, path):
    source = build(tmp_path / "toy", 12, rows=3, size=8)
    first, second = (shard.rename(str(shard)[: -len("-of-00002")]) for shard in sorted(source.glob("*-of-*")))
    assert len(imported(source, path)[0]) == 12
    first.unlink()
    second.write_bytes(second.read_bytes()[:-9])
    report = import_dataset(source, path, skip_bad=True)
    assert "cut short" in report.failed[0].error and "1 of its 2 shards" in str(report.notes)


def test_language_tables_instruction_is_the_task(tmp_path):
    codes = np.array([[*"push the blé".encode().ljust(512, b"\0")]] * 2)
    steps = {"observation": {"instruction": tensor("int32", 512)}}
    write(tmp_path, steps, [[{"steps/observation/instruction": rows} for rows in (codes, codes * 9)]])
    assert [episode.task for episode in episodes(Rlds, tmp_path)] == ["push the blé", None]


def test_values_of_varying_length_have_room_for_the_datasets_longest(tmp_path, path):
    steps = {"observation": {"points": tensor("float64", None, 2, encoding="bytes")}, "reward": tensor("float32")}
    points = [[EXACT[:n].tobytes() for n in lengths] for lengths in ((1, 1), (1, 3))]
    shards = [[{"steps/observation/points": rows, "steps/reward": np.ones(2)}] for rows in points]
    source = write(tmp_path / "toy", steps, shards)
    store, _ = imported(source, path)
    assert store.signature["obs/points"].ragged
    assert np.array_equal(store[1]["obs/points"], [EXACT * [[1], [0], [0]], EXACT])
    assert imported(source, tmp_path / "roomy", settings={"rows": "5"})[0].signature["obs/points"].shape == (5, 2)
    with pytest.raises(UsageError, match="up to 1,000,000"):
        episodes(Rlds, source, settings={"rows": str(10**9)})
