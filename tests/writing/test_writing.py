import numpy as np
import pytest

import episodestore as es

SIGNATURE = {
    "obs/image": es.Field((4, 5, 3), "uint8"),
    "action": es.Field((8,), "float32"),
    "plan": es.Field((20, 8), "float32", ragged=True),
    "note": es.Field((), "str"),
    "goal": es.Field((2,), "int32", per_episode=True),
}
GOAL = {"goal": [1, 2]}


def step(value=1):
    image, action = np.full((4, 5, 3), value, "uint8"), np.full(8, value, "float32")
    return {"obs/image": image, "action": action, "plan": np.full((value, 8), value), "note": str(value)}


def steps(length=3):
    return {name: [value] * length for name, value in step().items()}


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_a_chunk_given_for_a_step_names_both_remedies_and_the_episode_goes_on(path):
    with es.Writer(path, SIGNATURE) as writer, writer.episode(values=GOAL) as episode:
        for _ in range(4):
            episode.add(step())
        with pytest.raises(es.SignatureError) as caught:
            episode.add(step() | {"action": np.zeros((20, 8), "float32")})
        episode.add(step(2))
    for part in ("step 4", "'action'", "(8,)", "(20, 8)", "store single steps and sample chunks", "ragged=True"):
        assert part in str(caught.value)
    assert es.open(path)[0]["action"][:, 0].tolist() == [1, 1, 1, 1, 2]


#: An episode is named by its key if it has one, so a key that is no text cannot name it.
PLACES = {"key must be text": "a key"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": steps() | {"plan": [np.zeros(8)] * 3}}, r"step 0: 'plan'.*\(1, 8\)"),
        ({"steps": steps() | {"plan": [np.zeros((n, 8)) for n in (1, 21, 1)]}}, "step 1: 'plan'.*more than 20 rows"),
        ({"steps": steps() | {"obs/image": np.zeros((3, 3, 4, 5), "uint8")}}, "move the channels last"),
        ({"steps": steps() | {"obs/image": np.full((3, 4, 5, 3), 2.5)}}, "2.5, which uint8 cannot hold"),
        ({"steps": steps() | {"obs/image": np.full((3, 4, 5, 3), 300)}}, "300, which uint8 cannot hold"),
        ({"steps": steps() | {"obs/image": np.full((3, 4, 5, 3), -1, "int8")}}, "-1, which uint8 cannot hold"),
        ({"steps": steps() | {"obs/image": np.full((3, 4, 5, 3), np.nan)}}, "nan, which uint8 cannot hold"),
        ({"steps": steps() | {"action": np.full((3, 8), 1e300)}}, "float32 cannot hold"),
        ({"steps": steps() | {"action": np.full((3, 8), 2**40 + 1)}}, "float32 cannot hold"),
        ({"steps": steps() | {"action": np.full((3, 8), "1")}}, "plain numbers"),
        ({"steps": steps() | {"action": [[0] * 8, [0] * 8, None]}}, "step 2: 'action'"),
        ({"steps": steps() | {"action": np.ma.masked_equal(np.eye(3, 8), 1)}}, "masked array"),
        ({"steps": steps() | {"action": np.zeros((4, 8))}}, "same length.*'action' has 4.*final="),
        ({"steps": steps() | {"note": ["a", 5, "c"]}}, r"step 1: 'note'.*str\(\)"),
        ({"steps": steps() | {"note": [b"a"] * 3}}, "decode"),
        ({"steps": steps() | {"note": ["\ud800"] * 3}}, "not valid Unicode"),
        ({"steps": steps() | {"note": "abc"}}, "one value for each step"),
        ({"steps": steps() | {"extra": [0] * 3}}, "unknown field 'extra'"),
        ({"steps": steps() | {"goal": [[1, 2]] * 3}}, "give it in values="),
        ({"steps": {"action": np.zeros((3, 8))}}, "lacks 'obs/image', 'plan', 'note'"),
        ({"steps": steps(0)}, "at least one step"),
        ({"steps": [step()]}, "expected a dict"),
        ({"values": None}, "values lacks 'goal'"),
        ({"final": {"action": np.zeros(8)}}, "final lacks 'obs/image'"),
        ({"final": step()}, "'action', which is not an observation"),
        ({"task": 3}, "task must be text"),
        ({"key": 3}, "key must be text"),
        ({"attrs": {"when": object()}}, "attrs must be"),
        ({"attrs": {1: 2}}, "not a string"),
        ({"terminated": [False, False, True]}, "each one bool"),
    ],
)
def test_a_refused_episode_names_its_place_and_leaves_the_store_as_it_was(path, arguments, message):
    with es.Writer(path, SIGNATURE) as writer:
        writer.add_episode(steps(), values=GOAL)
        before = contents(path)
        with pytest.raises(es.SignatureError, match=message) as caught:
            writer.add_episode(**{"steps": steps(), "values": GOAL} | arguments)
        assert str(caught.value).startswith(PLACES.get(message, "episode 1"))
        assert contents(path) == before
        assert writer.add_episode(steps(), values=GOAL) == 1


def test_a_discarded_take_leaves_nothing_behind(path):
    with es.Writer(path, SIGNATURE) as writer:
        with writer.episode(values=GOAL) as episode:
            for _ in range(5):
                episode.add(step(9))
            episode.discard()
        with writer.episode(values=GOAL):
            pass
        with writer.episode(values=GOAL) as episode:
            for _ in range(3):
                episode.add(step(1))
    (stored,) = es.open(path)
    assert [len(stored[name]) for name in step()] == [3] * 4
    assert (stored["obs/image"].max(), stored["plan"].max(), stored["note"].tolist()) == (1, 1, ["1"] * 3)
    assert es.repair(path).recordings == []


@pytest.mark.parametrize("codec", ["raw", "zstd"])
def test_the_store_keeps_what_was_added_when_the_caller_reuses_its_array(path, codec):
    frame, goal = np.zeros((300, 300), "uint8"), np.zeros(1)
    signature = {"x": es.Field(frame.shape, "uint8", codec=codec), "goal": es.Field((1,), "float64", per_episode=True)}

    def episodes():
        for value in range(3):
            frame[:], goal[:] = value, value
            yield {"steps": {"x": frame[None]}, "values": {"goal": goal}}

    with es.Writer(path, signature) as writer:
        writer.extend(episodes())
        with writer.episode(values={"goal": goal}) as episode:
            for value in range(3, 20):
                frame[:], goal[:] = value, value
                episode.add({"x": frame})
    store = es.open(path)
    assert np.concatenate([episode["x"].mean(axis=(1, 2)) for episode in store]).tolist() == list(range(20))
    assert [episode["goal"][0] for episode in store] == [0, 1, 2, 2]


@pytest.mark.parametrize("codec", ["raw", "zstd", "lz4"])
def test_awkward_values_come_back_exactly(path, codec):
    values = {
        "depth": np.array([0, 1, 256, 65535], ">u2"),
        "ratio": np.array([np.nan, -0.0, np.inf, 1e-45], "float32"),
        "time": np.array([1_700_000_000_123_456_789, -(2**63), 2**63 - 1, 0]),
        "strided": np.arange(24.0).reshape(6, 4).T,
    }
    texts = ["größer 把杯子 🤖", "", "nul\0", "two\nlines"]
    signature = {name: es.Field(v.shape[1:], v.dtype, codec=codec) for name, v in values.items()}
    attrs = {"seed": np.uint64(2**64 - 1), "pose": np.eye(2), "limit": np.inf}
    es.Writer(path, signature | {"text": es.Field((), str)}).add_episode(
        values | {"text": texts}, task="ü", attrs=attrs
    )
    (episode,) = es.open(path)
    for name, value in values.items():
        assert episode[name].tobytes() == value.astype(value.dtype.name).tobytes()
    assert (episode["text"].tolist(), episode.task) == (texts, "ü")
    assert episode.attrs == {"seed": 2**64 - 1, "pose": [[1, 0], [0, 1]], "limit": np.inf}


def test_a_list_that_mixes_floats_with_large_integers_is_not_rounded(path):
    steps = {"time": [1.0, 2**60 + 1], "pair": [[2**63 + 1, 1], [np.uint64(2**60 + 1), 3.0]]}
    es.Writer(path, {"time": es.Field((), "int64"), "pair": es.Field((2,), "uint64")}).add_episode(steps)
    assert es.open(path)[0]["time"].tolist() == [1, 2**60 + 1]
    assert es.open(path)[0]["pair"].tolist() == [[2**63 + 1, 1], [2**60 + 1, 3]]
    with pytest.raises(es.SignatureError, match="float64 cannot hold"):
        es.Writer(path.with_name("inferred")).add_episode({"time": [2**63 + 1, 1]})


@pytest.mark.parametrize("stepwise", [False, True])
def test_a_signature_is_inferred_without_loss(path, stepwise):
    rows = [{"obs": {"arm": np.ones(2, "float16")}, "pose": 1.5, "action": n, "say": "hi"} for n in range(2)]
    last = {"final": {"obs/arm": [2, 2], "pose": 2.5}, "values": {"seed": 7}, "terminated": True, "truncated": True}
    with es.Writer(path) as writer:
        if stepwise:
            episode = writer.episode()
            for row in rows:
                episode.add(row)
            episode.end(**last)
        else:
            columns = {name: [row[name] for row in rows] for name in ("pose", "action", "say")}
            writer.add_episode({"obs": {"arm": np.ones((2, 2), "float16")}} | columns, **last)
    store = es.open(path)
    assert store.signature == {
        "obs/arm": es.Field((2,), "float16"),
        "pose": es.Field((), "float64"),
        "action": es.Field((), "int64"),
        "say": es.Field((), "str"),
        "seed": es.Field((), "int64", per_episode=True),
    }
    assert [name for name, field in store.signature.items() if field.observation] == ["obs/arm", "pose"]
    assert (store[0].final["pose"], store[0]["seed"], store[0].terminated, store[0].truncated) == (2.5, 7, True, False)


def test_episodes_that_are_open_together_stay_apart(path):
    with es.Writer(path) as writer:
        episodes = [writer.episode(task=str(number)) for number in range(3)]
        for value in range(4):
            for number, episode in enumerate(episodes):
                episode.add({"x": 10 * number + value})
        assert [episode.end() for episode in reversed(episodes)] == [0, 1, 2]
    assert [(e.task, e["x"][-1]) for e in es.open(path)] == [("2", 23), ("1", 13), ("0", 3)]


def test_a_stored_key_is_skipped_by_add_episode_and_refused_by_episode(path):
    with es.Writer(path) as writer:
        assert writer.extend({"steps": {"x": [n % 2]}, "key": key} for n, key in enumerate("aba")) == [0, 1, None]
        assert ("a" in writer, "c" in writer) == (True, False)
        with pytest.raises(es.EpisodeStoreError, match="already stored"):
            writer.episode(key="b")
    assert [(episode.key, episode["x"][0]) for episode in es.open(path)] == [("a", 0), ("b", 1)]


def test_a_signature_that_disagrees_is_refused_field_by_field(path):
    es.Writer(path, SIGNATURE)
    es.Writer(path, dict(reversed(SIGNATURE.items())))
    with pytest.raises(es.SignatureError, match=r"'action' is stored as Field\(\(8,\).*got Field\(\(7,\)"):
        es.Writer(path, SIGNATURE | {"action": es.Field((7,), "float32")})


@pytest.mark.parametrize("use", [es.open, es.Writer, es.verify, es.repair, es.ReplayBuffer])
def test_what_is_no_path_is_named(path, use):
    es.Writer(path).add_episode({"obs": [0]})
    for wrong, message in ((None, "got NoneType$"), (b"x", "got bytes$"), (es.open(path), r"pass its \.path")):
        with pytest.raises(es.EpisodeStoreError, match=message):
            use(wrong)


def test_a_folder_that_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for use in (es.open, es.Writer, es.verify, es.repair):
        for place in (tmp_path, tmp_path / "notes.txt"):
            with pytest.raises(es.FormatError, match="not an episode store"):
                use(place)
    with pytest.raises(es.FormatError, match="there is no store at"):
        es.open(tmp_path / "missing")
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"x": es.Field(7, "float32")}, r"such as \(7,\)"),
        (lambda: {"x": es.Field((None, 8), "float32")}, "ragged=True"),
        (lambda: {"x": es.Field((), object)}, "dtype"),
        (lambda: {"x": es.Field((), "float32", codec="gzip")}, "codec must be one of"),
        (lambda: {"x": es.Field((), "float32", ragged=True)}, "needs a first axis"),
        (lambda: {"x": es.Field((8, 8, 3), "float32", codec="jpeg")}, "holds uint8"),
        (lambda: {"x": es.Field((3, 8, 8), "uint8", codec="jpeg")}, "channels"),
        (lambda: {"x": es.Field((2,), "uint8", names=["a"])}, "one name for each"),
        (lambda: {"x": ((7,), "float32")}, "must be an episodestore.Field"),
        (lambda: {"x": es.Field((), "int8", per_episode=True)}, "not per_episode"),
        (lambda: dict.fromkeys(["obs", "obs/x"], es.Field((), "int8")), "both a field and the parent"),
        (lambda: {"next": {"obs": es.Field((), "int8")}}, "batches use names"),
        (lambda: {"a//b": es.Field((), "int8")}, "cannot name a field"),
    ],
)
def test_a_bad_signature_is_refused_before_anything_is_made(path, make, message):
    with pytest.raises(es.SignatureError, match=message):
        es.Writer(path, make())
    assert not path.exists()


@pytest.mark.parametrize("final", [{"obs/a": 1, "obs/b": 2}, {"obs": {"a": 1, "b": 2}}, {"a": 1, "b": 2}])
def test_the_final_observation_may_be_given_as_an_env_gives_it(path, final):
    with es.Writer(path) as writer:
        writer.add_episode({"obs": {"a": [0], "b": [0]}}, final=final)
        with pytest.raises(es.SignatureError, match="final lacks 'obs/a', 'obs/b', and has 'a'"):
            writer.add_episode({"obs": {"a": [0], "b": [0]}}, final={"a": 1})
    assert es.open(path)[0].final == {"obs/a": 1, "obs/b": 2}
