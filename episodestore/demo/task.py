"""A gripper on a table must carry the red or the blue block to the tray. Only its camera shows the blocks."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.writing.writer import Writer

TASKS = ("put the red block in the tray", "put the blue block in the tray")
PIXELS, TIME_LIMIT, SPEED, REACH = 64, 80, 0.08, 0.14
TRAY = np.array([0.0, 0.72])
BLOCK_COLOURS = np.array([[225, 70, 60], [55, 110, 230]])
SIGNATURE = {
    "obs/state": Field((3,), "float32", names=("x", "y", "holding")),
    "obs/camera": Field((PIXELS, PIXELS, 3), "uint8", codec="zstd"),
    "action": Field((2,), "float32", names=("dx", "dy")),
    "reward": Field((), "float32"),
}
AXIS = np.linspace(-1, 1, PIXELS)


class Table:
    """One episode's world, which spans -1 to 1 on both axes."""

    def __init__(self, rng: np.random.Generator, task: int) -> None:
        self.task, self.holding = task, False
        self.gripper = rng.uniform(-0.8, 0.8, 2)
        self.blocks = rng.permutation(np.stack([rng.uniform(0.2, 0.8, 2) * [-1, 1], rng.uniform(-0.8, 0.2, 2)], axis=1))

    def observe(self) -> dict[str, Array]:
        image = np.full((PIXELS, PIXELS, 3), (236, 230, 218), np.uint8)
        x, y = AXIS[None, :], AXIS[:, None]
        image[(abs(x - TRAY[0]) < 0.26) & (abs(y - TRAY[1]) < 0.2)] = (150, 195, 150)
        image[abs(np.hypot(x - self.gripper[0], y - self.gripper[1]) - 0.13) < 0.03] = (50, 50, 56)
        for block, colour in zip(self.blocks, BLOCK_COLOURS):
            image[(abs(x - block[0]) < 0.08) & (abs(y - block[1]) < 0.08)] = colour
        return {"obs/state": np.array([*self.gripper, self.holding], np.float32), "obs/camera": image}

    def step(self, action: Array) -> bool:
        """Move the gripper, which takes the task's block when it comes near. Return whether the task is done."""
        self.gripper = np.clip(self.gripper + SPEED * np.clip(action, -1, 1), -0.9, 0.9)
        self.holding |= bool(np.linalg.norm(self.gripper - self.blocks[self.task]) < REACH)
        if self.holding:
            self.blocks[self.task] = self.gripper
        return self.holding and bool(np.linalg.norm(self.gripper - TRAY) < REACH)

    def expert(self) -> Array:
        way = (TRAY if self.holding else self.blocks[self.task]) - self.gripper
        heading: Array = 0.8 * way / max(float(np.linalg.norm(way)), 0.15)
        return heading


def record(path: str, episodes: int) -> Iterator[None]:
    """Record a shaky operator, who sometimes loses the way, yielding after each episode. A rerun adds none."""
    with Writer(path, SIGNATURE, attrs={"fps": 20}) as writer:
        for number in range(episodes):
            if (key := f"demo {number}") not in writer:
                rng = np.random.default_rng([0, number])
                table, skill, shake = Table(rng, number % 2), float(number % 13 != 5), np.zeros(2)
                with writer.episode(task=TASKS[table.task], key=key) as episode:
                    done = False
                    while not done and len(episode) < TIME_LIMIT:
                        shake = 0.6 * shake + rng.normal(0, 0.15, 2)
                        observation, action = table.observe(), np.clip(skill * table.expert() + shake, -1, 1)
                        done = table.step(action)
                        episode.add(observation | {"action": action, "reward": done})
                    episode.end(final=table.observe(), terminated=done, truncated=not done, attrs={"success": done})
            yield
