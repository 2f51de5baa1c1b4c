"""Steps that name themselves, and a slow loop that says what each transition must be."""

import numpy as np

import episodestore as es

SIGNATURE = {"obs": es.Field((2,), "float32"), "action": es.Field((), "int64"), "reward": es.Field((), "float32")}


def observation(name, step):
    return np.array([name, step], np.float32)


def step_of(name, step):
    return {"obs": observation(name, step), "action": 1000 * name + step, "reward": float(step + 1)}


def play(buffer, name, length, *, env=0, end="truncated", first=0, **more):
    """Add an episode's steps from `first` on, and end it unless `end` is None."""
    for step in range(first, length):
        buffer.add(step_of(name, step), env=env)
    return end and buffer.end(final=observation(name, length), env=env, **{end: True}, **more)


class Envs:
    """Envs whose episodes have random lengths, and are named 0, 1, 2 and so on as they begin."""

    def __init__(self, count, shortest=1, longest=12, seed=0):
        self.rng = np.random.default_rng(seed)
        self.limits = (shortest, longest + 1)
        self.names = np.arange(count)
        self.steps = np.zeros(count, int)
        #: By name.
        self.lengths = self.rng.integers(*self.limits, count).tolist()
        self.env_of = list(range(count))

    def step(self, active=True):
        """Return the arguments of `add_batch`. Odd episodes terminate, and even ones are truncated."""
        names = self.names.copy()
        steps = self.steps.copy()
        self.steps += active
        done = self.steps == np.array(self.lengths)[names]
        for env in np.flatnonzero(done):
            self.names[env] = len(self.lengths)
            self.steps[env] = 0
            self.lengths.append(int(self.rng.integers(*self.limits)))
            self.env_of.append(env)
        return {
            "steps": {"obs": np.stack([names, steps], 1), "action": 1000 * names + steps, "reward": steps + 1.0},
            "terminated": done & (names % 2 == 1),
            "truncated": done & (names % 2 == 0),
            "final": np.stack([names, steps + 1], 1).astype(np.float32),
        }

    def added(self, name):
        """Return how many steps of an episode have been played."""
        return int(self.steps[self.env_of[name]]) if name in self.names else self.lengths[name]

    def ending(self, name):
        return None if name in self.names else ("truncated", "terminated")[name % 2]


def drawn(batch):
    """Return the (name, step) of each sample."""
    obs = batch["obs"]
    return [tuple(pair) for pair in (obs[:, -1] if obs.ndim == 3 else obs).astype(int).tolist()]


def expected(name, step, length, ending, *, n_step, gamma, frame_stack=None, action_horizon=None):
    """Return a transition of an episode that has a final observation, or is long enough not to need it."""
    count = min(n_step, length - step)
    terminated, truncated = (step + count == length and ending == kind for kind in ("terminated", "truncated"))
    sample = {"terminated": terminated, "truncated": truncated, "sample/n_step": count, "sample/step": step}
    sample["reward"] = sum(gamma**k * (step + k + 1) for k in range(count))
    sample["discount"] = 0 if terminated else gamma**count
    for key, at in (("obs", step), ("next/obs", step + count)):
        frames = [[name, max(0, frame)] for frame in range(at + 1 - (frame_stack or 1), at + 1)]
        sample[key] = frames if frame_stack else frames[0]
    sample["action"] = 1000 * name + step
    if action_horizon:
        sample["action"] = [1000 * name + min(step + k, length - 1) for k in range(action_horizon)]
        sample["mask/action"] = [step + k < length for k in range(action_horizon)]
    return sample


def assert_fair(counts, shares):
    """Check counts against their probabilities, by chi-square with a margin of five deviations."""
    counts, shares = np.asarray(counts), np.asarray(shares, float)
    wanted = counts.sum() * shares / shares.sum()
    assert wanted.min() > 3
    freedom = len(counts) - 1
    assert ((counts - wanted) ** 2 / wanted).sum() < freedom + 5 * (2 * freedom) ** 0.5
