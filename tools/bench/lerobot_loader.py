"""The DataLoader of LeRobot's trainer on its own format, and on a store: at 640x480, at 224x224, and from the cache."""

import json
import os
import statistics
import subprocess
import sys
import time

import episodestore as es
from episodestore.storage.cached_frames import fill_cache
from episodestore.store.store import selection_of
from tools.bench.harness import report, scratch, shared
from tools.bench.training_size import CAMERA, SIZE, repeated

EPISODES = 8  # 2,944 frames.
BATCH = 32
TURNS = 3
SECONDS = 2
WORKERS = (0, 2)
#: Each of ours, the loader that does the same work on LeRobot's format, and the target.
RACES = {
    "a store, 640x480": ("its own, 640x480", 1),
    "a store, 224x224": ("its own, 224x224", 1),
    "a store and the cache, 224x224": ("its own, 224x224", 10),
}


def datasets(folder):
    """Each sample has 2 uint8 frames and 20 actions, as in `training_size`."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torchvision.transforms import v2

    from episodestore.adapters.lerobot import dataset

    options = {"delta_timestamps": {CAMERA: [-1 / 30, 0], "action": [step / 30 for step in range(20)]}}
    options["return_uint8"] = True
    own = options | {"repo_id": "local/unitree", "root": f"{folder}/lerobot", "video_backend": "torchcodec"}
    store = es.open(f"{folder}/video")[:EPISODES]
    cached = store.resize({CAMERA: SIZE}, cache=f"{folder}/cache")
    fill_cache(selection_of(cached), lambda *_: None)
    return {
        "its own, 640x480": LeRobotDataset(**own),
        "its own, 224x224": LeRobotDataset(**own, image_transforms=v2.Resize(SIZE, antialias=True)),
        "a store, 640x480": dataset(store, **options),
        "a store, 224x224": dataset(store.resize({CAMERA: SIZE}), **options),
        "a store and the cache, 224x224": dataset(cached, **options),
    }


def rate(dataset, workers, edge):
    """Return samples a second. The clock runs from a whole round of the workers to a later one."""
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(dataset, num_samples=10**6)
    # The trainer spawns its workers, which only makes them slower to start.
    context = "fork" if workers else None
    batches = iter(DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers, multiprocessing_context=context))
    one_round = range(max(1, workers))
    for _ in one_round:
        frames = next(batches)[CAMERA]
    assert frames.shape[:3] == (BATCH, 2, 3) and frames.shape[-1] == edge
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        count += sum(len(next(batches)["index"]) for _ in one_round)
    return count / (time.perf_counter() - began)


def measure(folder):
    """Run by LeRobot's interpreter. Print each loader's median rate, by number of workers."""
    loaders = datasets(folder)
    rates = {name: {} for name in loaders}
    for workers in sorted(WORKERS, reverse=True):  # A worker must not inherit a decoder that LeRobot has opened.
        turns = [
            {name: rate(found, workers, 640 if "640" in name else SIZE[1]) for name, found in loaders.items()}
            for _ in range(TURNS)
        ]
        for name in loaders:
            rates[name][workers] = statistics.median(turn[name] for turn in turns)
    print(json.dumps(rates))


def main():
    python = os.environ.get("EPISODESTORE_LEROBOT_PYTHON")
    if not python or not shared():
        print("skipped: this benchmark needs the shared data, and LeRobot in EPISODESTORE_LEROBOT_PYTHON")
        return
    with scratch() as folder:
        source = shared() / "data/lerobot/v21_unitree_g1_partial"
        es.export_dataset(repeated(source, folder)[:EPISODES], folder / "lerobot", format="lerobot")
        offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
        command = [python, "-m", "tools.bench.lerobot_loader", folder]
        done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    rates = json.loads(done.stdout.splitlines()[-1])
    for name, by_workers in rates.items():
        print(f"{name}, by workers: {', '.join(f'{workers}: {found:.0f}/s' for workers, found in by_workers.items())}")
    best = {name: max(by_workers.values()) for name, by_workers in rates.items()}
    for name, (peer, target) in RACES.items():
        detail = f"{best[name]:,.0f} against {best[peer]:,.0f} samples/s"
        report(
            f"LeRobot's loader on {name}: against its format", best[name] / best[peer], at_least=target, detail=detail
        )


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
