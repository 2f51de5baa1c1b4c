"""Cameras: loading against LeRobot, and the time that `add` takes while recording."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tools.bench.harness import folder_bytes, report, scratch, shared

CAMERA = "observation.images.wrist"
TICK = 1 / 30
TURNS = 5  # The loaders take turns, so that a shared machine's slow spells fall on all of them.

# Each loader gives `batches` of 32 samples, each of 2 uint8 frames and 20 actions, shuffled and endless.
OURS = f"""
import episodestore as es
windows = es.Windows(es.open(sys.argv[1]), {{"{CAMERA}": range(-1, 1), "action": range(20)}})
batches = es.Sampler(windows, batch_size=32, drop_last=True).stream()
"""
LEROBOT = f"""
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, RandomSampler
offsets = {{"{CAMERA}": [-1 / 30, 0], "action": [step / 30 for step in range(20)]}}
dataset = LeRobotDataset(
    "local/wrist", root=sys.argv[1], delta_timestamps=offsets, video_backend="torchcodec", return_uint8=True
)
order = RandomSampler(dataset, num_samples=1 << 20)
batches = iter(DataLoader(dataset, batch_size=32, sampler=order, num_workers=int(sys.argv[2])))
"""
# Workers deliver in bursts, so a round is a whole number of turns for each count that is tried.
TIMING = f"""
rates = []
for _ in range(4):
    began = time.perf_counter()
    for _ in range(12):
        batch = next(batches)
    rates.append(12 * 32 / (time.perf_counter() - began))
frames = batch["{CAMERA}"]
assert "uint8" in str(frames.dtype) and sorted(frames.shape) == [2, 3, 32, 360, 640]
assert tuple(batch["action"].shape) == (32, 20, 6)
print(statistics.median(rates[1:]))
"""


def rate(python, loader, folder, *arguments):
    """Return the samples a second that a loader gives in a fresh process."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
    command = [python, "-c", "import statistics, sys, time" + loader + TIMING, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def fidelity(store, source):
    """Return the PSNR of every 10th frame against the source's decoded frames."""
    errors = []
    for episode in source:
        ours, theirs = (one.take(CAMERA, episode.id, range(0, len(episode), 10)) for one in (store, source))
        errors.append(np.mean(np.square(ours.astype(np.float32) - theirs)))
    return f"PSNR {10 * np.log10(255**2 / np.mean(errors)):.1f} dB" if any(errors) else "the source's own pixels"


def loading(root, python, folder):
    cores, size = os.cpu_count(), folder_bytes(root)
    cases = [("video", "the source's packets", 2.5), ("video:85", "re-encoded", None), ("jpeg", "quality 90", 5)]
    loaders = {workers: (python, LEROBOT, folder, root, workers) for workers in (0, cores, 2 * cores) if python}
    for number, (codec, _, _) in enumerate(cases):
        import_dataset([root], folder / f"{number}.zarr", codecs={CAMERA: codec})
        loaders[codec] = (sys.executable, OURS, folder, folder / f"{number}.zarr")
    turns = [{name: rate(*loader) for name, loader in loaders.items()} for _ in range(TURNS)]
    rates = {name: np.median([turn[name] for turn in turns]) for name in loaders}
    peer = {workers: found for workers, found in rates.items() if isinstance(workers, int)}
    for workers, found in peer.items():
        report(f"LeRobot with torchcodec, {workers} workers", found, unit="/s", detail=f"{size / 1e6:.2f} MB")
    if not python:
        print("skipped the ratios to LeRobot: set EPISODESTORE_LEROBOT_PYTHON to a Python that has lerobot[dataset]")
    for number, (codec, how, target) in enumerate(cases):
        path, work = folder / f"{number}.zarr", f"2 frames and 20 actions, {codec} ({how})"
        found = rates[codec]
        detail = f"{folder_bytes(path) / 1e6:.2f} MB, {fidelity(es.open(path), es.open(folder / '0.zarr'))}"
        if peer:
            ratio = found / max(peer.values())
            report(f"{work}: against LeRobot", ratio, at_least=target, detail=f"{found:.0f} samples/s, {detail}")
        else:
            report(work, found, unit="/s", detail=detail)
    whole, camera = folder_bytes(folder / "0.zarr") / size, folder_bytes(folder / "0.zarr/steps" / CAMERA)
    report("video: the camera's bytes against the source's MP4", camera / folder_bytes(root / "videos"), at_most=1.1)
    report("video: the whole store's bytes against the whole source", whole, at_most=1.1)


def footage(count=30):
    """Return 640x480 frames of a panning scene with edges, shading and sensor noise."""
    rng = np.random.default_rng(0)
    scene = rng.uniform(20, 170, (15, 25, 3)).repeat(32, axis=0).repeat(32, axis=1)
    scene += np.linspace(0, 60, 480)[:, None, None]
    noisy = (scene[:, 3 * t : 3 * t + 640] + rng.normal(0, 2, (480, 640, 3)) for t in range(count))
    return [frame.clip(0, 255).astype(np.uint8) for frame in noisy]


def recording(folder, steps=200):
    frames, names = footage(), ["obs/front", "obs/left", "obs/right"]
    for codec in "raw", "zstd", "jpeg", "video", "png":
        path, waits = folder / f"{codec}.zarr", []
        signature = {name: es.Field((480, 640, 3), "uint8", codec=codec) for name in names}
        with es.Writer(path, signature) as writer, writer.episode() as episode:
            start = time.perf_counter()
            for step in range(steps):
                time.sleep(max(0, start + step * TICK - time.perf_counter()))
                began = time.perf_counter()
                episode.add({name: frames[(step + 10 * n) % len(frames)] for n, name in enumerate(names)})
                waits.append(time.perf_counter() - began)
            began = time.perf_counter()
        detail = f"median {np.median(waits) * 1e3:.2f} ms; end {time.perf_counter() - began:.2f} s"
        assert es.open(path).num_steps == steps
        report(
            f"add, three 640x480 cameras at 30 Hz, {codec}: 99th percentile",
            np.quantile(waits, 0.99) * 1e3,
            at_most=33,
            unit=" ms",
            detail=f"{detail}; {folder_bytes(path) / steps / 3e3:.0f} KB a frame",
        )
        shutil.rmtree(path)


def main():
    with scratch() as folder:
        if shared():
            root = shared() / "data/lerobot/v30_so101_wrist"
            loading(root, os.environ.get("EPISODESTORE_LEROBOT_PYTHON"), folder)
        else:
            print("skipped loading: no shared data; set EPISODESTORE_SHARED to its folder")
        recording(folder)


if __name__ == "__main__":
    main()
