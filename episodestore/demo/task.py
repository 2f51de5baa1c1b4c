"""A gripper on a table must carry the red or the blue block to the tray. Only its camera shows the blocks."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.writing.writer import Writer

#: A task's position here is also that of its block, and of the block's colour.
TASKS = ("put the red block in the tray", "put the blue block in the tray")
BLOCK_COLOURS = np.array([[225, 70, 60], [55, 110, 230]], np.uint8)
TIME_LIMIT = 80
PIXELS = 64
#: Where on the table each of the camera's rows, and each of its columns, lies.
AXIS = np.linspace(-1, 1, PIXELS)
SIGNATURE = {
    "obs/state": Field((3,), "float32", names=("x", "y", "holding")),
    "obs/camera": Field((PIXELS, PIXELS, 3), "uint8", codec="zstd"),
    "action": Field((2,), "float32", names=("dx", "dy")),
    "reward": Field((), "float32"),
}

_TRAY = np.array([0.0, 0.72])
#: How far the gripper moves in a step at most, and how near it must come to a block or the tray.
_SPEED = 0.08
_REACH = 0.14
_TABLE_COLOUR = (236, 230, 218)
_TRAY_COLOUR = (150, 195, 150)
_GRIPPER_COLOUR = (50, 50, 56)


class Table:
    """One episode's world, which spans -1 to 1 on both axes. `task` is a position in `TASKS`."""

    def __init__(self, rng: np.random.Generator, task: int) -> None:
        self.task = task
        self.holding = False
        self.gripper = rng.uniform(-0.8, 0.8, 2)
        # One block lies on each side, and either may have either colour.
        xs = rng.uniform(0.2, 0.8, 2) * [-1, 1]
        ys = rng.uniform(-0.8, 0.2, 2)
        self.blocks = rng.permutation(np.stack([xs, ys], axis=1))

    def observe(self) -> dict[str, Array]:
        image = np.full((PIXELS, PIXELS, 3), _TABLE_COLOUR, np.uint8)
        image[_rectangle(_TRAY, half_width=0.26, half_height=0.2)] = _TRAY_COLOUR
        image[_ring(self.gripper, radius=0.13, half_width=0.03)] = _GRIPPER_COLOUR
        for block, colour in zip(self.blocks, BLOCK_COLOURS):
            image[_rectangle(block, half_width=0.08, half_height=0.08)] = colour
        return {"obs/state": np.array([*self.gripper, self.holding], np.float32), "obs/camera": image}

    def step(self, action: Array) -> bool:
        """Move the gripper, which takes the task's block when it comes near. Return whether the task is done."""
        self.gripper = np.clip(self.gripper + _SPEED * np.clip(action, -1, 1), -0.9, 0.9)
        self.holding = self.holding or self._reaches(self.blocks[self.task])
        if self.holding:
            self.blocks[self.task] = self.gripper
        return self.holding and self._reaches(_TRAY)

    def _reaches(self, place: Array) -> bool:
        return bool(np.linalg.norm(self.gripper - place) < _REACH)

    def expert(self) -> Array:
        """Return the action that heads straight for the block or the tray, and slows down near it."""
        goal = _TRAY if self.holding else self.blocks[self.task]
        way = goal - self.gripper
        return np.asarray(0.8 * way / max(float(np.linalg.norm(way)), 0.15))


def _rectangle(centre: Array, *, half_width: float, half_height: float) -> Array:
    """Say for each pixel whether it is inside."""
    return np.outer(abs(AXIS - centre[1]) < half_height, abs(AXIS - centre[0]) < half_width)


def _ring(centre: Array, *, radius: float, half_width: float) -> Array:
    distance = np.hypot(AXIS[None, :] - centre[0], AXIS[:, None] - centre[1])
    return np.asarray(abs(distance - radius) < half_width)


def record(path: str, episodes: int) -> Iterator[None]:
    """Record a shaky operator, who sometimes loses the way, yielding after each episode. A rerun adds none."""
    with Writer(path, SIGNATURE, attrs={"fps": 20}) as writer:
        for number in range(episodes):
            key = f"demo {number}"
            if key not in writer:
                _record_episode(writer, number, key)
            yield


def _record_episode(writer: Writer, number: int, key: str) -> None:
    rng = np.random.default_rng([0, number])
    table = Table(rng, task=number % len(TASKS))
    is_lost = number % 13 == 5
    shake = np.zeros(2)
    done = False
    with writer.episode(task=TASKS[table.task], key=key) as episode:
        while not done and len(episode) < TIME_LIMIT:
            observation = table.observe()
            shake = 0.6 * shake + rng.normal(0, 0.15, 2)
            action = np.clip(shake if is_lost else table.expert() + shake, -1, 1)
            done = table.step(action)
            episode.add(observation | {"action": action, "reward": done})
        episode.end(final=table.observe(), terminated=done, truncated=not done, attrs={"success": done})
