"""Record a rig whose sensors keep their own rates, and train a policy on a force history with the camera.

    python sensors.py rig.zarr

A thread stands for each sensor. The right action is to follow a light, which only the camera sees, and to back off
after a tap, which lasts a few milliseconds and so is rarely the latest reading at a step. In every third take the force
sensor drops out halfway.
"""

import argparse
import threading
import time

import numpy as np
import torch

import episodestore as es

FPS = 30
HISTORY = 50
SIGNATURE = {
    "obs/camera": es.Field((16, 16, 3), "uint8", codec="jpeg", stream=True),
    "obs/force": es.Field((1,), "float32", stream=True),
    "action": es.Field((2,), "float32", names=("follow", "back_off")),
}


class Scene:
    """What the sensors measure, by the seconds since the take began."""

    def __init__(self, seed):
        luck = np.random.default_rng(seed)
        self.phase = luck.uniform(0, 2 * np.pi)
        self.taps = np.cumsum(luck.uniform(0.05, 0.25, 1000))

    def light(self, seconds):
        return np.sin(3 * seconds + self.phase)

    def since_tap(self, seconds):
        return np.min(seconds - self.taps[self.taps <= seconds], initial=np.inf)

    def camera(self, seconds):
        frame = np.zeros((16, 16, 3), np.uint8)
        frame[:, round(7.5 + 7.5 * self.light(seconds))] = 255
        return frame

    def force(self, seconds):
        return [20.0 if self.since_tap(seconds) < 0.004 else 0.0]

    def action(self, seconds):
        return [self.light(seconds), float(self.since_tap(seconds) < HISTORY / 1000)]


def ticks(began, rate, seconds):
    """Yield the time of each measurement once it has passed. A thread that is held up catches up, as a driver does."""
    for count in range(round(rate * seconds)):
        time.sleep(max(0, began + count / rate - time.monotonic()))
        yield count / rate


def record(path, takes, seconds):
    def sensor(episode, name, measure, began, rate, seconds):
        for since in ticks(began, rate, seconds):
            episode.push(name, measure(since), time=began + since)

    with es.Writer(path, SIGNATURE, attrs={"fps": FPS}) as writer:
        for take in range(takes):
            scene = Scene(take)
            episode = writer.episode(task="follow the light")
            began = time.monotonic()
            force_lasts = seconds / 2 if take % 3 == 2 else seconds
            sensors = [
                threading.Thread(target=sensor, args=(episode, "obs/camera", scene.camera, began, 25, seconds)),
                threading.Thread(target=sensor, args=(episode, "obs/force", scene.force, began, 1000, force_lasts)),
            ]
            for thread in sensors:
                thread.start()
            for since in ticks(began, FPS, seconds):
                episode.add({"action": scene.action(since)}, time=began + since)
            for thread in sensors:
                thread.join()
            episode.end(wait=False)  # The next take starts while this one is committed.


def windows(store, history):
    return es.Windows(store, {"obs/camera": 0, "obs/force": es.Readings(range(1 - history, 1)), "action": 0})


def errors(model, batch):
    """Return the squared error of each real action. Backing off can be known only where the force is."""
    batch = {key: torch.as_tensor(values) for key, values in batch.items()}
    columns = batch["obs/camera"].float().mean(dim=(1, 3)) / 255
    force = batch["obs/force"][..., 0] * batch["mask/obs/force"] / 20
    predicted = model(torch.cat([columns, force.amax(dim=1, keepdim=True)], dim=1))
    known = torch.stack([batch["mask/obs/camera"], batch["mask/obs/force"][:, -1]], dim=1)
    return ((predicted - batch["action"]) ** 2)[known]


def train(store, history, updates):
    """Return the error on held-out takes of a policy that sees this many force readings."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(17, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    training, held_out = store.split(0.75)
    batches = es.Sampler(windows(training, history), 32, order="random").stream()
    for _, batch in zip(range(updates), batches):
        optimizer.zero_grad()
        errors(model, batch).mean().backward()
        optimizer.step()
    return errors(model, windows(held_out, history)[:]).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("--takes", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--updates", type=int, default=500)
    options = parser.parse_args()
    record(options.store, options.takes, options.seconds)
    store = es.open(options.store)
    print(windows(store, HISTORY).explain())
    print(f"latest: {train(store, 1, options.updates):.4f} is the error with only the latest force reading")
    print(f"history: {train(store, HISTORY, options.updates):.4f} is the error with the last {HISTORY}")


if __name__ == "__main__":
    main()
