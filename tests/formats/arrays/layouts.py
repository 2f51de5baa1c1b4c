"""Three episodes, of 9, 12 and 10 steps, in the layouts and containers that people's own scripts write."""

import collections
import dataclasses
import gzip
import json
import pickle

import numpy as np
import pytest

from tests.formats.array_sets import write_hdf5

LENGTHS = [9, 12, 10]
RNG = np.random.default_rng(0)
SEEN = [RNG.normal(size=4) * 9 + RNG.normal(size=(length + 1, 4)).cumsum(axis=0) / 9 for length in LENGTHS]
ACTIONS = [RNG.normal(size=(length, 2)) for length in LENGTHS]
REWARDS = [RNG.normal(size=length) for length in LENGTHS]
DONES = [np.arange(length) == length - 1 for length in LENGTHS]
NOW = [seen[:-1] for seen in SEEN]
NEXT = [seen[1:] for seen in SEEN]
BY_LETTER = {"s": NOW, "S": SEEN, "a": ACTIONS, "r": REWARDS, "n": NEXT, "d": DONES}
BY_LETTER |= {"m": [1.0 - dones for dones in DONES], "f": [np.zeros(length, bool) for length in LENGTHS]}

Transition = collections.namedtuple("Transition", "state action next_state reward")


@dataclasses.dataclass
class Holder:
    content: object


class Memory(list):
    pass


def lists(**letters):
    """Return a list with an array for each episode under each name."""
    return {name: BY_LETTER[letter] for name, letter in letters.items()}


def flat(**letters):
    return {name: np.concatenate(arrays) for name, arrays in lists(**letters).items()}


def episodes(**letters):
    return rows(lists(**letters))


def rows(columns):
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def tuples(letters):
    """Return a list of a tuple for each step, for each episode."""
    return [list(zip(*(BY_LETTER[letter][index] for letter in letters))) for index in range(3)]


def chained(items):
    return [step for episode in items for step in episode]


def objects(items):
    return np.fromiter(items, object, len(items))


def numbered(pattern, items):
    return {pattern.format(index, name): value for index, item in enumerate(items) for name, value in item.items()}


def save(path, tree):
    """Write a tree in the container that the suffix names, or with none, a file for each key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == "":
        for name, content in tree.items():
            save(path / name, content)
    elif path.suffix == ".npz":
        np.savez(path, **tree) if isinstance(tree, dict) else np.savez(path, *tree)
    elif path.suffix == ".npy":
        np.save(path, objects(tree) if isinstance(tree, list) else tree)
    elif path.suffix == ".csv":
        np.savetxt(path, tree, delimiter=",")
    elif path.suffix == ".h5":
        write_hdf5(path, tree)
    elif path.suffix == ".zarr":
        root = pytest.importorskip("zarr").open_group(path, mode="w")
        for name, values in tree.items():
            root.create_array(name, data=values)
    elif path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow").table(json.loads(as_json(tree)))
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    else:
        path.write_bytes(ENCODERS[path.suffix](tree))
    return path


def as_json(tree):
    return json.dumps(tree, default=lambda value: value.tolist()).encode()


ENCODERS = {
    ".pkl": pickle.dumps,
    ".p": lambda tree: pickle.dumps(tree, protocol=0),
    ".pickle": lambda items: b"".join(map(pickle.dumps, items)),
    ".gz": lambda tree: gzip.compress(pickle.dumps(tree)),
    ".json": as_json,
    ".jsonl": lambda items: b"\n".join(map(as_json, items)),
}

USUAL = {"observations": "s", "actions": "a", "rewards": "r"}
STEPS = [rows(episode) for episode in episodes(obs="s", action="a", reward="r", done="d")]
LAST_ONLY_SEEN = [[*steps, {"obs": seen[-1], "action": None}] for steps, seen in zip(STEPS, SEEN)]
RESET_FIRST = [
    [{"obs": seen[0], "action": None, "reward": 0}, *rows({"obs": seen[1:], "action": actions, "reward": rewards})]
    for seen, actions, rewards in zip(SEEN, ACTIONS, REWARDS)
]
ENTRIES = {f"{name}_{i}": entry for name, rows_ in flat(obs="s", act="a").items() for i, entry in enumerate(rows_.T)}
UNFILLED = {
    name: np.concatenate([values, np.zeros_like(values)])
    for name, values in flat(state="s", action="a", next_state="n", reward="r", not_done="m").items()
}

#: By file name. Those with `final` in their names have the final observations.
LAYOUTS = {
    "paths.pkl": [episode | {"init_state": {"qpos": np.ones(10)}} for episode in episodes(**USUAL)],
    "paths_final.p": episodes(observation="s", action="a", reward="r", next_observation="n", terminal="d"),
    "paths_final.npy": [Holder(episode) for episode in episodes(obs="S", acts="a", rews="r")],
    "paths.pkl.gz": {"env": "Toy-v0", "trajectories": episodes(states="s", actions="a"), "returns": [1, 2, 3]},
    "paths.json": {"actions": ["left", "right"], "episodes": episodes(**USUAL)},
    "paths.jsonl": episodes(**USUAL),
    "appended.pickle": episodes(Obs="s", Actions="a"),
    "by_number.pkl": dict(enumerate(episodes(s="s", a="a", r="r"))),
    "by_task.pkl": {"lift": episodes(**USUAL)[:2], "push": episodes(**USUAL)[2:]},
    "objects.npz": {name: objects(arrays) for name, arrays in lists(obs="s", acs="a").items()},
    "objects_of_dicts.npz": {"demos": objects(episodes(**USUAL))},
    "one_dict_final.npy": lists(states="s", next_states="n", actions="a", dones="d") | {"lengths": LENGTHS},
    "lists_final.json": lists(expert_states="S", expert_actions="a"),
    "lists.parquet": lists(**USUAL) | {"success": [True, False, True]},
    "groups.h5": numbered("episode_{}/{}", episodes(**USUAL)),
    "deep_groups.h5": numbered("data/{}/{}", episodes(state="s", action="a")) | {"meta/seed": 3},
    "any_groups.h5": {
        f"{key}/{name}": values
        for key, item in zip(("ab3f", "c9e1", "ffd0"), episodes(**USUAL))
        for name, values in item.items()
    },
    "with_returns.pkl": [(steps, 1.5) for steps in tuples("sa")],
    "frames.json": [{"meta": {"seed": 1}, "frames": steps} for steps in STEPS],
    "header.json": [{"env": "Toy-v0"}, *chained(STEPS)],
    "groups.npz": numbered("ep{}/{}", episodes(**USUAL)),
    "suffixes.h5": numbered("{1}_{0}", episodes(states="s", actions="a")),
    "prefixes.npz": numbered("episode_{}_{}", episodes(**USUAL)),
    "within_arrays.h5": numbered("{1}/{0}", episodes(**USUAL)),
    "within_arrays.zarr": numbered("{1}/ep_{0}", episodes(**USUAL)),
    "step_groups.h5": {
        f"episode_{index}/{name}": value
        for index, steps in enumerate(STEPS)
        for name, value in numbered("step_{}/{}", steps).items()
    },
    "steps.pkl": STEPS,
    "steps.json": [{"id": index, "steps": steps} for index, steps in enumerate(STEPS)],
    "flat_steps.json": chained(STEPS),
    "flat_steps.npy": chained(STEPS),
    "appended_steps.pickle": chained(STEPS),
    "nested_steps.pkl": [[{"robot": {"state": s, "action": a}} for s, a in steps] for steps in tuples("sa")],
    "last_seen_final.pkl": LAST_ONLY_SEEN,
    "reset_first_final.json": RESET_FIRST,
    "pairs.pkl": tuples("sa"),
    "pairs.json": tuples("sa"),
    "deque_final.pkl": Holder(collections.deque(chained(tuples("sarnd")))),
    "subclass_final.pkl": Memory(chained(tuples("sardn"))),
    "mask_final.pkl": chained(tuples("sarnm")),
    "two_flags_final.pkl": chained(tuples("sarndf")),
    "named_tuples_final.pkl": [Transition(*step) for step in chained(tuples("sanr"))] + [None] * 3,
    "named_tuples_final.p": [Transition(*step) for step in chained(tuples("sanr"))],
    "next_second_final.npy": np.array(chained(tuples("snard")), object),
    "episode_tuples.pkl": list(zip(NOW, ACTIONS, REWARDS)),
    "tuple_of_lists.pkl": (NOW, ACTIONS),
    "no_names.npz": list(flat(s="s", a="a", r="r", d="d").values()),
    "buffers_final.pkl": Holder(flat(obs_buf="s", obs2_buf="n", act_buf="a", rew_buf="r", done_buf="d")),
    "unfilled_final.pkl": UNFILLED | {"ptr": 31, "size": 31, "max_size": 62},
    "inverted_final.npz": flat(obs="s", acts="a", next_obs="n", dones="m"),
    "torchrl_final.pkl": flat(observation="s", action="a") | {"next": flat(observation="n", reward="r", done="d")},
    "entries.parquet": ENTRIES | {"episode": np.repeat([0, 1, 2], LENGTHS)},
    "dotted.parquet": flat(**{"observation.state": "s", "action": "a", "next.reward": "r", "next.done": "d"}),
    "arrays": {f"{name}.npy": values for name, values in flat(**USUAL, dones="d").items()},
    "wrapped": {
        "actions.json": rows(flat(action="a")),
        "states.npz": [flat(s="s")["s"]],
        "dones.npy": flat(d="d")["d"],
    },
    "texts": {f"{name}.csv": values for name, values in flat(states="s", actions="a", dones="d").items()},
    "affixes": {f"{name}_Toy.npy": values for name, values in flat(states="s", actions="a", dones="d").items()},
    "numbered_arrays": numbered("{1}_{0}.npy", episodes(**USUAL)),
    "folders_of_arrays": numbered("ep{}/{}.npy", episodes(**USUAL)),
    "folders_for_arrays": numbered("{1}/{0}.npy", episodes(**USUAL)),
    "files": {f"{index}.pkl": steps for index, steps in enumerate(STEPS)} | {"stats.pkl": {"action": {"mean": [1, 2]}}},
    "step_files": {f"ep{i}/{t}.pkl": step for i, steps in enumerate(STEPS) for t, step in enumerate(steps)},
}
