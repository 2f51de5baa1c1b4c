"""Two actors in their own processes fill one buffer, and a learner solves a maze from it. One actor is killed."""

import multiprocessing
import sys
import time

import numpy as np

import episodestore as es

MAZE = np.array([list(row) for row in ["..#..", ".##.#", ".....", "#.##.", "..#.G"]])
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
ENVS, LIMIT = 16, 30
SIGNATURE = {"obs": es.Field((), "int64"), "action": es.Field((), "int64"), "reward": es.Field((), "float32")}


def step(cells, actions):
    """Return the cells that these moves lead to, and which of them are the goal."""
    rows, columns = (np.stack(np.divmod(cells, 5), 1) + MOVES[actions]).clip(0, 4).T
    after = np.where(MAZE[rows, columns] == "#", cells, 5 * rows + columns)
    return after, MAZE.flat[after] == "G"


def act(path, shared_values, stop, seed):
    rng = np.random.default_rng(seed)
    values = np.frombuffer(shared_values).reshape(25, 4)
    cells, ages = np.zeros(ENVS, int), np.zeros(ENVS, int)
    with es.ReplayBuffer(path) as buffer:  # The fields and the capacity are the folder's.
        while not stop.value:
            best = (values[cells] + 1e-9 * rng.random((ENVS, 4))).argmax(1)
            actions = np.where(rng.random(ENVS) < 0.3, rng.integers(4, size=ENVS), best)
            after, won = step(cells, actions)
            ages += 1
            steps = {"obs": cells, "action": actions, "reward": won}
            buffer.add_batch(steps, terminated=won, truncated=ages == LIMIT, final=after)
            goes_on = ~won & (ages < LIMIT)
            cells, ages = after * goes_on, ages * goes_on


def steps_to_goal(values):
    cell = np.zeros(1, int)
    for count in range(1, LIMIT):
        cell, won = step(cell, values[cell].argmax(1))
        if won:
            return count
    return LIMIT


def main(path):
    context = multiprocessing.get_context("spawn")
    shared_values, stop = context.RawArray("d", 25 * 4), context.RawValue("b", 0)
    values = np.frombuffer(shared_values).reshape(25, 4)
    with es.ReplayBuffer(path, SIGNATURE, capacity=20_000, prioritized=True, gamma=0.9) as buffer:
        actors = [context.Process(target=act, args=(path, shared_values, stop, seed), daemon=True) for seed in (1, 2)]
        for actor in actors:
            actor.start()
        while buffer.num_valid < 1000 and any(actor.is_alive() for actor in actors):
            time.sleep(0.05)
        updates = 0
        while updates < 200 or (steps_to_goal(values) > 8 and actors[1].is_alive()):
            batch = buffer.sample(128)
            taken = (batch["obs"], batch["action"])
            errors = batch["reward"] + batch["discount"] * values[batch["next/obs"]].max(1) - values[taken]
            values[taken] += errors  # The maze has no chance in it, so one step is enough.
            buffer.update_priorities(batch, errors)
            updates += 1
            if updates == 100:
                actors[0].kill()
        stop.value = 1
        for actor in actors:
            actor.join()
    print(f"steps: {steps_to_goal(values)} to the goal, of 8 at best")
    print(f"episodes: {len(es.open(path))}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "maze.zarr")
