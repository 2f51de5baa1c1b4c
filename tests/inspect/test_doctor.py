"""The doctor finds each planted fault and nothing in healthy data, and its commands mend what it finds."""

import itertools
import shlex
import subprocess
import tracemalloc

import av
import numpy as np
import pytest

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from episodestore.inspect import series
from episodestore.inspect.doctor import parts
from episodestore.inspect.doctor.fix_commands import id_list
from episodestore.inspect.shell import quote
from tests.cli.running import ENVIRONMENT, report, run

T = 80


def healthy(seed, length=T):
    """A robot that moves smoothly with sensor noise, and a camera that sees it."""
    rng = np.random.default_rng(seed)
    t = np.arange(length + 1)
    state = np.sin(t[:, None] * [0.11, 0.07, 0.05] + rng.uniform(0, 6, 3)) + rng.normal(0, 1e-3, (length + 1, 3))
    wave = np.sin(np.arange(24)[:, None, None] / 3 + np.arange(32)[:, None] / 4 + t[:, None, None, None] / 2 + seed)
    observations = {"obs/state": state, "obs/camera": (128 + wave * [100, 60, 30]).astype(np.uint8)}
    observations["obs/force"] = rng.normal(size=length + 1)
    steps = {name: values[:-1] for name, values in observations.items()}
    steps |= {"action": state[1:].copy(), "reward": np.zeros(length), "index": t[:-1] + 1000 * seed}
    steps["timestamp"] = 1_700_000_000 * 10**9 + t[:-1] * 50_000_000 + rng.integers(0, 5_000_000, length)
    final = {name: values[-1, ...] for name, values in observations.items()}
    return {"steps": steps, "final": final, "values": {"goal": rng.normal(size=2)}, "task": ("stack", "pour")[seed % 2]}


def write(path, episodes, codec="raw"):
    signature = {name: es.Field(v.shape[1:], v.dtype) for name, v in episodes[0]["steps"].items()}
    signature |= {
        "obs/camera": es.Field((24, 32, 3), "uint8", codec=codec),
        "goal": es.Field((2,), "f8", per_episode=True),
    }
    with es.Writer(path, signature) as writer:
        writer.extend(episodes)


def put(name, where, value, episodes=slice(3, 4)):
    def plant(all_):
        for episode in all_[episodes]:
            values = episode["steps"][name]
            values[where] = value(values) if callable(value) else value

    return plant


def rest(where, at):
    def plant(episodes):
        for name in ("obs/state", "obs/camera", "action"):
            put(name, where, lambda values: values[at])(episodes)
        put("obs/state", where, lambda v: v[where] + np.random.default_rng(0).normal(0, 1e-3, v[where].shape))(episodes)
        for name in ("obs/state", "obs/camera") if where.stop == T else ():
            episodes[3]["final"][name] = episodes[3]["steps"][name][-1]

    return plant


def copy(episodes):
    bookkeeping = {name: episodes[7]["steps"][name] for name in ("index", "timestamp")}
    episodes[7] = episodes[3] | {"steps": episodes[3]["steps"] | bookkeeping}


def lose_reward(episodes):
    episodes[3]["steps"]["reward"][-1] = 1
    episodes[3]["final"] = None


def dead_sensor(episodes):
    for episode in episodes:
        episode["steps"]["obs/force"][:] = episode["final"]["obs/force"][...] = 2


#: How to plant each fault; its check, episode, field and steps; and its command without the store.
FAULTS = {
    "nan": (put("action", (40, 1), np.nan), ("not-finite", 3, "action", [40, 40]), "delete --ids 3"),
    "early inf": (
        put("obs/state", (slice(2), 0), np.inf),
        ("not-finite", 3, "obs/state", [0, 1]),
        "trim --ids 3 --start 2",
    ),
    "late nan": (put("obs/state", -2, np.nan), ("not-finite", 3, "obs/state", [78, 78]), "trim --ids 3 --stop -3"),
    "final nan": (
        lambda e: e[3]["final"]["obs/state"].fill(np.nan),
        ("not-finite", 3, "obs/state", [T, T]),
        "trim --ids 3 --stop -1",
    ),
    "goal nan": (lambda e: e[3]["values"]["goal"].fill(np.nan), ("not-finite", 3, "goal", None), "delete --ids 3"),
    "nan everywhere": (
        put("obs/force", 40, np.nan, slice(None)),
        ("not-finite", None, "obs/force", None),
        "field drop obs/force",
    ),
    "dark start": (
        put("obs/camera", slice(5), lambda v: v[:5] % 7),
        ("black-camera", 3, "obs/camera", [0, 4]),
        "trim --ids 3 --start 5",
    ),
    "no camera": (
        put("obs/camera", ..., 0, slice(None)),
        ("black-camera", None, "obs/camera", None),
        "field drop obs/camera",
    ),
    "freeze": (
        put("obs/camera", slice(31, 50), lambda v: v[30]),
        ("frozen-camera", 3, "obs/camera", [31, 49]),
        "delete --ids 3",
    ),
    "frozen": (put("obs/camera", ..., lambda v: v[0]), ("frozen-camera", 3, "obs/camera", [0, 79]), "delete --ids 3"),
    "spike": (put("obs/state", (33, 2), 15), ("spike", 3, "obs/state", [33, 33]), "delete --ids 3"),
    "spike in noise": (put("obs/force", 4, -40), ("spike", 3, "obs/force", [4, 4]), "trim --ids 3 --start 5"),
    "idle start": (rest(slice(20), 20), ("idle", 3, "obs/state", [0, 20]), "trim --ids 3 --idle"),
    "idle end": (rest(slice(61, T), 60), ("idle", 3, "obs/state", [60, 79]), "trim --ids 3 --idle"),
    "all idle": (rest(slice(T), 0), ("idle", 3, "obs/state", [0, 79]), "delete --ids 3"),
    "copy": (copy, ("duplicate", 7, None, None), "delete --ids 7"),
    "short": (lambda e: e.append(healthy(20, 6)), ("length", 12, None, None), "delete --ids 12"),
    "long": (lambda e: e.append(healthy(20, 400)), ("length", 12, None, None), "delete --ids 12"),
    "gap": (
        put("timestamp", slice(50, T), lambda v: v[50:] + 10**8),
        ("time-gap", 3, "timestamp", [50, 50]),
        "delete --ids 3",
    ),
    "time reset": (
        put("timestamp", slice(75, T), lambda v: v[:5]),
        ("time-gap", 3, "timestamp", [75, 75]),
        "trim --ids 3 --stop -5",
    ),
    "lost reward": (lose_reward, ("lost-reward", 3, "reward", [79, 79]), "relabel --ids 3 --set-ending terminated"),
    "dead sensor": (dead_sensor, ("constant", None, "obs/force", None), "field drop obs/force"),
    "dead joint": (put("action", (..., 1), 3, slice(None)), ("constant", None, "action", None), None),
    "rare task": (lambda e: e[3].update(task="wipe"), ("unbalanced", None, None, None), None),
    "spelling": (
        lambda e: e[3].update(task="Pour."),
        ("task-spelling", None, None, None),
        "relabel --task Pour. --set-task pour",
    ),
}


def examined(path, *options):
    found = report("doctor", path, *options, status=None)
    return [(f["check"], f["episode"], f["field"], f["steps"]) for f in found["findings"]], found["commands"]


@pytest.fixture
def episodes():
    return [healthy(seed) for seed in range(12)]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_all_that_is_found_and_its_command_mends_it(path, episodes, monkeypatch, fault):
    plant, finding, command = FAULTS[fault]
    plant(episodes)
    write(path, episodes)
    findings, commands = examined(path)
    assert findings == [finding]
    with monkeypatch.context() as patch:  # Small parts and blocks put a boundary inside the fault.
        patch.setattr(parts, "_PART_STEPS", 400)
        patch.setattr(series, "BLOCK_BYTES", 6400)
        assert examined(path) == (findings, commands)
    expected = [f"episodestore {command}"] if command else []
    assert [line.replace(f" {quote(str(path))}", "") for line in commands] == expected
    if command:
        run(*shlex.split(commands[0])[1:])
        assert examined(path) == ([], [])


@pytest.mark.parametrize("codec", ["jpeg", "video"])
def test_lossy_cameras_are_found_black_and_frozen(path, episodes, codec):
    put("obs/camera", slice(31, 70), lambda values: values[30], slice(1, 2))(episodes)
    put("obs/camera", slice(4), 0, slice(2, 3))(episodes)
    write(path, episodes[:4], codec)
    assert examined(path)[0] == [
        ("black-camera", 2, "obs/camera", [0, 3]),
        ("frozen-camera", 1, "obs/camera", [31, 69]),
    ]


def test_what_only_looks_like_a_fault_is_left_alone(path, episodes):
    rest(slice(31, 50), 30)(episodes)  # A pause, during which the camera sees nothing new.
    put("action", (..., 0), lambda values: values[:, 0] > 0.9, slice(None))(episodes)  # A gripper.
    put("reward", -1, 100, slice(None))(episodes)  # A sparse reward, which the final observation keeps.
    put("obs/camera", (slice(None), slice(1, None)), 0, slice(5, 6))(episodes)  # A dark scene.
    episodes += [healthy(seed, 400) | {"task": "fold"} for seed in range(20, 25)]  # A slow task.
    write(path, episodes)
    assert run("doctor", path).stdout == "Nothing found in 17 episodes, 2,960 steps\n"


def test_the_printed_commands_run_in_a_shell_and_do_not_cut_twice(tmp_path, episodes):
    path = tmp_path / "it's $HOME.zarr"
    for fault in ("idle start", "idle end", "dead sensor", "early inf"):
        FAULTS[fault][0](episodes)
    put("action", 40, np.nan, slice(5, 6))(episodes)
    put("obs/camera", slice(3), 0, slice(5, 6))(episodes)
    for at, episode in enumerate(episodes):
        episode["task"] = "`touch x` \x1b[2J 'ü'" + ("\n" if at == 0 else "")
    write(path, episodes)
    text = run("doctor", path, status=1).stdout
    assert "episode 5, step 40, action: NaN in [0]" in text and "episode 3, steps 0-1, obs/state: infinity" in text
    script = "\n".join(line for line in text.splitlines() if line.startswith("    episodestore "))
    subprocess.run(["bash", "-ec", script], env=ENVIRONMENT, cwd=tmp_path, check=True, capture_output=True)
    store = es.open(path)
    assert examined(path) == ([], []) and list(tmp_path.iterdir()) == [path]
    assert len(store) == 11 and {episode.task for episode in store} == {episodes[1]["task"]}
    np.testing.assert_array_equal(store.by_id(3)["action"], episodes[3]["steps"]["action"][16:65])  # With the margins.


def test_no_field_is_dropped_for_a_selection_nor_ever_the_action(path, episodes):
    put("obs/camera", ..., 0, slice(2))(episodes)
    put("action", 40, np.nan, slice(None))(episodes)
    write(path, episodes)
    findings, commands = examined(path, "--ids", "0,1")
    assert [finding[0] for finding in findings] == ["not-finite"] * 2 + ["black-camera"] * 2
    assert not any("field drop" in command for command in commands + examined(path)[1])


def test_a_sensor_that_sticks_at_a_wild_value_is_cut_out_whole(path):
    episodes = [healthy(seed) for seed in range(100)]  # So many that the fault is under 1% of the steps.
    put("obs/state", (slice(5, T), 0), -99)(episodes)
    episodes[3]["final"]["obs/state"][0] = -99
    put("obs/state", (slice(70, 73), 1), 99, slice(5, 6))(episodes)
    write(path, episodes)
    findings, commands = examined(path)
    assert findings == [("spike", 3, "obs/state", [5, T]), ("spike", 5, "obs/state", [70, 72])]
    assert [line.split(str(path)) for line in commands] == [
        ["episodestore delete ", " --ids 3"],
        ["episodestore trim ", " --ids 5 --stop -11"],
    ]


def test_garbage_in_every_episode_does_not_pass_for_the_usual_range(path, episodes):
    put("action", (slice(3), 0), 1e9, slice(None))(episodes)
    write(path, episodes)
    assert examined(path)[0] == [("spike", at, "action", [0, 2]) for at in range(12)]


def test_a_camera_that_fails_in_nearly_all_episodes_is_dropped_and_they_stay(path, episodes):
    put("obs/camera", ..., 0, slice(11))(episodes)
    write(path, episodes)
    assert examined(path)[1] == [f"episodestore field drop {path} obs/camera"]
    assert "is black, in 11 of 12 episodes" in run("doctor", path).stdout


def test_no_command_empties_the_store(path, episodes):
    put("timestamp", slice(50, T), lambda values: values[50:] + 10**8, slice(None))(episodes)
    put("action", 40, np.nan)(episodes)
    write(path, episodes)
    findings, commands = examined(path)
    assert len(findings) == 1 + 12 and commands == [f"episodestore delete {path} --ids 3"]
    assert "it would delete every episode" in run("doctor", path, status=1).stdout


def test_a_sound_copy_stays_if_its_original_goes(path, episodes):
    copy(episodes)
    FAULTS["gap"][0](episodes)
    write(path, episodes)
    findings, commands = examined(path)
    assert [finding[:2] for finding in findings] == [("duplicate", 7), ("time-gap", 3)]
    assert commands == [f"episodestore delete {path} --ids 3"]


def test_ids_are_written_as_ranges():
    assert id_list([9, 3, 7, 8, 11, 12]) == "3,7-9,11,12"


def test_memory_does_not_follow_the_steps(path, monkeypatch):
    monkeypatch.setattr(parts, "_PART_STEPS", 1 << 13)
    values = np.random.default_rng(0).normal(size=(5100, 8)).astype(np.float32)
    with es.Writer(path) as writer:
        writer.extend({"steps": {"obs": values[at : at + 5000]}} for at in range(100))
    peaks = []
    for ids in ("-9", "-99"):
        tracemalloc.start()
        assert examined(path, "--ids", ids)[0] == []
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


#: Every finding on the real sets. Those that are not notes were each confirmed in the data.
REAL = {
    "d3rlpy/cartpole_v1.1": {"last-reward": 134},
    "d4rl/tfds_samples/**/antmaze*": {},
    "d4rl/tfds_samples/**/door*.hdf5": {"last-reward": 2},
    "d4rl/tfds_samples/**/hopper_medium-v2.hdf5": {},
    "d4rl/tfds_samples/**/hopper_medium.hdf5": {},
    "lerobot/v20_gr00t_picknplace": {"constant": 2},
    "lerobot/v30_so101_wrist": {"idle": 2, "constant": 2},  # The arm never moves.
    "logs/unitree_z1_csv": {},
    "maniskill/ms3_rl_boilerplate": {"constant": 5},
    "minari/door_human_v2": {},
    "mlagents/**/Expert3DBall.demo": {},
    "mlagents/**/Expert3DBallHard.demo": {},
    "mlagents/**/ExpertBasic.demo": {"duplicate": 8, "length": 1, "constant": 2},  # The expert always walks right.
    "mlagents/**/ExpertGridWorld.demo": {},
    "mlagents/**/ExpertPyramid.demo": {},
    "npz/imitation_rollouts/cartpole_0": {},
    "npz/imitation_rollouts/pendulum_0": {},
    "rlds/octo_bridge": {"black-camera": 1, "duplicate": 25},  # image_3 is black, and val is train again.
    "robomimic/tfds_lift_mh_image": {},
    "robomimic/tfds_lift_ph_lowdim": {},
    "rosbag/mcap_abitobot": {"spike": 3, "constant": 3},  # Jolts of over 5 g, and 35 times the usual effort.
    "zarr/pusht_cchi_lowdim": {},
}


@pytest.mark.parametrize("pattern", REAL)
def test_real_data_raises_no_false_alarm(shared, path, pattern):
    (source,) = (shared / "data").glob(pattern)
    import_dataset([source], path)
    ids = "4-" if "so101" in pattern else "0-"  # Its AV1 is slow to decode, and its episodes are all alike.
    checks = [finding[0] for finding in examined(path, "--ids", ids)[0]]
    assert {check: checks.count(check) for check in checks} == REAL[pattern]
    assert report("info", path)["steps"] == sum(row["length"] for row in report("ls", path)["episodes"])
    assert run("show", path, 0).stdout.startswith("Episode 0")


def test_a_real_camera_is_sound_as_video_until_it_freezes(shared, path):
    (file,) = (shared / "data/frames").rglob("*.mp4")
    with av.open(file) as clip:
        frames = [frame.reformat(160, 120, "rgb24").to_ndarray() for frame in itertools.islice(clip.decode(), 50, 130)]
    with es.Writer(path, {"obs": es.Field((120, 160, 3), "uint8", codec="video")}) as writer:
        writer.extend({"steps": {"obs": steps}} for steps in (frames, frames[:41] + frames[40:41] * 39))
    ((check, episode, _, (first, last)),) = examined(path)[0]
    assert (check, episode, last) == ("frozen-camera", 1, 79) and 39 <= first <= 47
