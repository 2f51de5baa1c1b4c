"""Real 640x480 footage, delivered at 224x224: without a cache, through one, and stored small, beside LeRobot."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np

import episodestore as es
from episodestore.store.store import selection_of
from tools.bench.harness import folder_bytes, report, scratch, shared

CAMERA = "observation.images.cam_high"
SIZE = (224, 224)
REPEATS = 28  # 20,608 frames.
QUALITY = 90
TURNS = 5  # The loaders take turns, so that a shared machine's slow spells fall on all of them.
WORKERS = (0, 2, 4)

# Each loader gives `batches` of 32 samples as tensors, each of 2 uint8 frames and 20 actions, shuffled and endless.
OURS = f"""
import episodestore as es
from episodestore.adapters.torch import loader
store = es.open(sys.argv[2])
if store.signature["{CAMERA}"].shape[:2] != {SIZE}:
    store = store.resize({{"{CAMERA}": {SIZE}}}, cache=sys.argv[3] or None)
windows = es.Windows(store, {{"{CAMERA}": range(-1, 1), "action": range(20)}})
epochs = loader(es.Sampler(windows, batch_size=32, drop_last=True))
batches = itertools.chain.from_iterable(itertools.repeat(epochs))
"""
# Torchvision's uint8 kernel is the cheapest antialiased resize that LeRobot can be given.
LEROBOT = f"""
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader
from torchvision.transforms import v2
offsets = {{"{CAMERA}": [-1 / 30, 0], "action": [step / 30 for step in range(20)]}}
dataset = LeRobotDataset(
    "local/unitree", root=sys.argv[2], delta_timestamps=offsets, video_backend="torchcodec", return_uint8=True,
    image_transforms=v2.Resize({SIZE}, antialias=True),
)
workers = int(sys.argv[3])
context = "forkserver" if workers and "lance" in sys.argv[2] else None  # Lance does not survive a fork.
batches = iter(DataLoader(dataset, batch_size=32, shuffle=True, num_workers=workers, multiprocessing_context=context))
"""
# Workers deliver in bursts, so each count is a whole number of turns for each number of them that is tried.
TIMING = f"""
warm_up, count = map(int, sys.argv[1].split("+"))
for _ in range(warm_up):
    next(batches)
began = time.perf_counter()
for _ in range(count):
    batch = next(batches)
print(count * 32 / (time.perf_counter() - began))
frames = batch["{CAMERA}"]
assert str(frames.dtype) == "torch.uint8" and sorted(frames.shape) == [2, 3, 32, 224, 224]
assert tuple(batch["action"].shape) == (32, 20, 26)
"""


def rate(folder, python, loader, batches, *arguments):
    """Return the samples a second that a loader gives in a fresh process. `batches` is "warm-up+timed"."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
    command = [python, "-c", "import itertools, sys, time" + loader + TIMING, batches, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def packets_of(episode):
    reader = selection_of(episode).snapshot.field(CAMERA)
    start = selection_of(episode).record(0).start
    return [bytes(reader.layout.codec.unwrap(chunk)) for chunk in reader.stored(start, start + len(episode))]


def repeated(source, folder):
    """Return a store with the source's episodes many times over, in their own packets."""
    es.import_dataset(source, folder / "once", skip_bad=True)
    once = es.open(folder / "once")
    names = [CAMERA, "observation.state", "action"]
    episodes = [{name: episode[name] for name in names[1:]} | {CAMERA: packets_of(episode)} for episode in once]
    with es.Writer(folder / "video", {name: once.signature[name] for name in names}, attrs={"fps": 30}) as writer:
        writer.extend({"steps": steps, "task": "pick"} for steps in episodes * REPEATS)
    return es.open(folder / "video")


def floor(video):
    """Return the CPU seconds that FFmpeg alone takes for a keyframe, for the frame after it, and to scale one."""
    with av.open(video) as file:
        stream = file.streams.video[0]
        packets = [bytes(packet) for packet in file.demux(stream) if packet.size][:200]
    decoder = av.CodecContext.create("libdav1d", "r")
    decoder.thread_count = 1
    scaler = av.video.reformatter.VideoReformatter()
    totals = []
    for _ in range(TURNS):
        spent = np.zeros(3)
        for number, packet in enumerate(packets):
            began = time.thread_time()
            [frame] = decoder.decode(av.Packet(packet))
            decoded = time.thread_time()
            scaler.reformat(frame, *SIZE, "rgb24", threads=1)
            spent[number % 2] += 2 * (decoded - began)
            spent[2] += time.thread_time() - decoded
        totals.append(spent / len(packets))
    return np.median(totals, axis=0)


def psnr(store, reference):
    steps = range(0, 340, 10)
    errors = store.take(CAMERA, 0, steps).astype(np.float32) - reference.take(CAMERA, 0, steps)
    return 10 * np.log10(255**2 / np.mean(np.square(errors)))


def forget(cache):
    """Drop a folder's files from the page cache."""
    os.sync()
    for file in (file for file in cache.rglob("*") if file.is_file()):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def peers(store, folder, python):
    """Return each peer's loader at its best number of workers."""
    if not python:
        print("skipped the ratios to LeRobot: set EPISODESTORE_LEROBOT_PYTHON to a Python that has lerobot[dataset]")
        return {}
    es.export_dataset(store, folder / "lerobot", format="lerobot")
    roots = {"LeRobot with torchcodec": folder / "lerobot"}
    converter = Path(python).with_name("lerobot-lance-convert")
    if converter.exists():
        roots["LeRobot with Lance"] = folder / "lance"
        command = [converter, "--root", folder / "lerobot", "--out", folder / "lance"]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    else:
        print("skipped Lance: install lerobot[lancedb-convert]")
    best = {}
    for name, root in roots.items():
        rates = {workers: rate(folder, python, LEROBOT, "8+24", root, workers) for workers in WORKERS}
        print(f"{name}, by workers: {', '.join(f'{workers}: {found:.0f}/s' for workers, found in rates.items())}")
        best[name] = (python, LEROBOT, "8+24", root, max(rates, key=rates.get))
    return best


def one_turn(folder, store, theirs):
    cache = folder / "cache"
    epoch = store.num_steps // 32
    rates = {name: rate(folder, *loader) for name, loader in theirs.items()}
    rates["no cache"] = rate(folder, sys.executable, OURS, "8+48", store.path, "")
    shutil.rmtree(cache, ignore_errors=True)
    rates["a whole first epoch, filling the cache"] = rate(
        folder, sys.executable, OURS, f"0+{epoch}", store.path, cache
    )
    os.sync()
    rates["later epochs, from the cache"] = rate(folder, sys.executable, OURS, f"8+{epoch}", store.path, cache)
    forget(cache)
    rates["the cache, not in RAM"] = rate(folder, sys.executable, OURS, "4+48", store.path, cache)
    rates["stored at 224 as JPEG"] = rate(folder, sys.executable, OURS, "8+400", folder / "jpeg", "")
    return rates


def main():
    if not shared():
        sys.exit("this benchmark needs the shared data; set EPISODESTORE_SHARED to its folder")
    source = shared() / "data/lerobot/v21_unitree_g1_partial"
    with scratch() as folder:
        store = repeated(source, folder)
        small = store.resize({CAMERA: SIZE})
        es.merge(small[:2], folder / "once small", codecs={CAMERA: f"jpeg:{QUALITY}"})
        es.merge(itertools.repeat(folder / "once small", REPEATS), folder / "jpeg")
        theirs = peers(store, folder, os.environ.get("EPISODESTORE_LEROBOT_PYTHON"))
        turns = []
        floors = []
        for _ in range(TURNS):
            turns.append(one_turn(folder, store, theirs))
            floors.append(floor(next(source.rglob("*.mp4"))))

        rates = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
        peer = max((rates[name] for name in theirs), default=None)
        targets = {"a whole first epoch, filling the cache": 3.5, "later epochs, from the cache": 60}
        targets["stored at 224 as JPEG"] = 20
        for name, found in rates.items():
            spread = f"{min(turn[name] for turn in turns):,.0f} to {max(turn[name] for turn in turns):,.0f}"
            if name in theirs or not peer:
                report(name, found, unit="/s", detail=spread)
            else:
                detail = f"{found:,.0f} samples/s ({spread})"
                report(
                    f"Frames at 224, {name}: against LeRobot", found / peer, at_least=targets.get(name), detail=detail
                )

        # Half of the samples lie within one group, and half across two.
        keyframe, following, scaling = np.median(floors, axis=0)
        seconds = 1.5 * keyframe + following + 2 * scaling
        detail = f"{seconds * 1e3:.1f} ms of CPU: {keyframe * 1e3:.2f} a keyframe, {following * 1e3:.2f} the next, "
        detail += f"{scaling * 1e3:.2f} to scale"
        share = rates["no cache"] * seconds / os.cpu_count()
        report("Frames at 224, no cache: of the floor", 100 * share, at_least=90, unit="%", detail=detail)
        report("JPEG at 224: PSNR", psnr(es.open(folder / "jpeg"), small), at_least=38, unit=" dB")
        size = folder_bytes(folder / "jpeg") / (REPEATS * folder_bytes(source))
        report("JPEG at 224: bytes against the source", size, at_most=1.5)


if __name__ == "__main__":
    main()
