"""Plant faults in real datasets, and count how many the scores and the doctor find, and their false alarms.

    python -m tools.plant_faults [SHARED]

It prints the tables of docs/reference/doctor.md, which also gives the method. SHARED is the folder of real datasets.
"""

import collections
import dataclasses
import math
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import episodestore as es
from episodestore.display.presence import evenly
from episodestore.inspect.doctor import cameras, units
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.fixing import fix_of
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores
from episodestore.inspect.scores.trimming import idle_trims
from episodestore.store.store import selection_of

#: Each set's files, and the field that is given other units.
SETS = {
    "GR00T": ("lerobot/v20_gr00t_picknplace", "observation.state"),
    "Unitree G1": ("lerobot/v21_unitree_g1_partial", "observation.state"),
    "Adroit door": ("minari/door_human_v2", "obs"),
    "Bridge": ("rlds/octo_bridge", "obs/state"),
    "robomimic MH": ("robomimic/tfds_lift_mh_image", "obs/robot0_joint_pos"),
    "robomimic PH": ("robomimic/tfds_lift_ph_lowdim", "obs/robot0_joint_pos"),
    "ManiSkill": ("maniskill/ms3_rl_boilerplate", "obs"),
    "Unitree Z1": ("logs/unitree_z1_csv", "obs"),
    "Hopper": ("d4rl/tfds_samples/**/hopper_medium-v2.hdf5", "obs"),
    "Ant": ("d4rl/tfds_samples/**/antmaze*", "obs"),
    "PushT": ("zarr/pusht_cchi_lowdim", "obs/state"),
}
TRIALS = 10
LARGEST_EDGE = 96
IDLE_STEPS = 40
#: The noise on a planted rest: as a share of each dimension's range, and in a frame's 255 levels.
NOISE = 0.0005
FRAME_NOISE = 2
SPEED = re.compile(r"vel", re.IGNORECASE)


@dataclasses.dataclass
class Take:
    """An episode to plant a fault in. Each field has its final value, if any, after its steps."""

    values: dict
    length: int
    given: DoctorInput
    main: str

    def pick(self, steps):
        """Keep these steps, in this order. Clocks and counters run on evenly."""
        for name, values in self.values.items():
            picked = values[steps]
            if name in self.given.counters and self.length > 1:
                tick = (values[self.length - 1] - values[0]) / (self.length - 1)
                picked = (values[0] + tick * np.arange(len(steps))).astype(values.dtype)
            self.values[name] = np.concatenate([picked, values[self.length :]])
        self.length = len(steps)

    def add(self, wave):
        """Add so many ranges, for each step, to every dimension of the states and actions."""
        for name in self.given.movers:
            values = self.values[name]
            width = self.given.scale(name).width.reshape(values.shape[1:])
            values[: self.length] += np.multiply.outer(wave, width).astype(values.dtype)

    def rest(self, rows):
        """Give repeated rows a sensor's noise, and speeds of zero."""
        luck = np.random.default_rng(0)
        for name in self.given.states:
            values = self.values[name][rows]
            if SPEED.search(name):
                values[:] = 0
            values += luck.normal(size=values.shape) * NOISE * self.given.scale(name).width.reshape(values.shape[1:])
        for name in self.given.cameras:
            frames = self.values[name][rows]
            frames[:] = np.clip(frames + luck.normal(0, FRAME_NOISE, frames.shape).round(), 0, 255)


def idle_start(take):
    take.pick(np.r_[[0] * IDLE_STEPS, : take.length])
    take.rest(slice(IDLE_STEPS))


def idle_end(take):
    last = take.length - 1
    take.pick(np.r_[: take.length, [last] * IDLE_STEPS])
    for values in take.values.values():
        values[take.length :] = values[last]
    take.rest(slice(last + 1, None))


def tremor(take):
    take.add(0.02 * np.sin(np.arange(take.length) * math.pi / 2))


def slow(take):
    take.pick((np.arange(int(2.5 * take.length)) / 2.5).astype(int))


def cut_short(take):
    take.pick(np.arange(take.length // 3))


def drop_steps(take):
    middle = take.length // 2
    take.values = {name: np.delete(values, range(middle, middle + 3), 0) for name, values in take.values.items()}
    take.length -= 3


def freeze(take):
    frames = take.values[take.given.cameras[0]]
    middle = take.length // 2
    frames[middle : middle + 6] = frames[middle]


def detour(take):
    take.add(0.5 * np.sin(np.linspace(0, math.pi, take.length)))


def in_degrees(take):
    take.values[take.main] *= math.degrees(1)


def in_radians(take):
    take.values[take.main] *= math.radians(1)


def black_final(take):
    for name, values in take.values.items():
        if take.given.signature[name].observation:
            take.values[name] = np.concatenate([values[: take.length], values[-1:]])
    take.values[take.given.cameras[0]][-1] = 0


#: How to plant each fault, the score or check that should find it, and what a set needs for that.
FAULTS = {
    "40 idle steps at the start": (idle_start, "idle_start", None),
    "40 idle steps at the end": (idle_end, "idle_end", None),
    "A tremor of 2% of the range, at a quarter of the rate": (tremor, "jerk", "peers"),
    "2.5 times as slow": (slow, "length_ratio", "peers"),
    "Cut to its first third": (cut_short, "length_ratio", "peers"),
    "3 steps dropped": (drop_steps, "dropped_frames", "clock"),
    "A camera frozen for 5 frames": (freeze, "frozen_frames", "camera"),
    "A detour of half the range": (detour, "distance", "peers"),
    "The state times 57.3": (in_degrees, "units", "peers"),
    "The state divided by 57.3": (in_radians, "units", "peers"),
    "A black final frame": (black_final, "black-final", "camera"),
}
CHECKS = {"units": units.other_units, "black-final": cameras.black_or_frozen}


def load(shared, pattern, folder):
    """Import a set without its copies, with small raw frames."""
    (source,) = (shared / "data").glob(pattern)
    es.import_dataset([source], folder / "imported.zarr", skip_bad=True)
    store = es.open(folder / "imported.zarr")
    given = DoctorInput(selection_of(store))
    firsts = {episode[given.states[0]].tobytes(): episode.id for episode in reversed(store)}
    large = [name for name in given.cameras if store.signature[name].shape[0] > LARGEST_EDGE]
    view = store.filter(ids=firsts.values())
    view = view.resize(dict.fromkeys(large, (LARGEST_EDGE, LARGEST_EDGE))) if large else view
    es.merge(view, folder / "set.zarr", codecs=dict.fromkeys(given.cameras, "raw"))
    return es.open(folder / "set.zarr")


def findings(store, check):
    with np.errstate(all="ignore"):
        return [found for found in CHECKS[check](DoctorInput(selection_of(store))) if found.check == check]


def can_tell(given, needs):
    has = {None: True, "peers": len(given.episodes) >= 3, "clock": given.clocks, "camera": given.cameras}
    return bool(has[needs])


def replace(writer, episode, take):
    """Put a take in the place of an episode, and return its id."""
    steps = {name: values[: take.length] for name, values in take.values.items()}
    final = {name: values[-1] for name, values in take.values.items() if len(values) > take.length}
    writer.delete(episode.id)
    return writer.add_episode(steps, final=final or None, task=episode.task)


def trial(writer, original, episode, fault, main):
    """Plant one fault in one episode of an otherwise untouched set, and return what came of it, for the tally."""
    plant, finder, _ = FAULTS[fault]
    values = {name: np.array(episode.with_final(name)) for name in original.signature}
    take = Take(values, len(episode), DoctorInput(selection_of(original)), main)
    plant(take)
    id_ = replace(writer, episode, take)
    store = es.open(writer.path)
    view = store.filter(ids=[id_])
    if finder in CHECKS:
        found = [one for one in findings(store if finder == "units" else view, finder) if one.episode == id_]
        outcome = {"found": bool(found)}
        if finder == "units" and found and found[0].remedy:
            writer.apply(fix_of(selection_of(store), found[0]))
            is_right = np.allclose(es.open(writer.path).by_id(id_)[main], episode[main], rtol=1e-4)
            outcome["right fixes" if is_right else "wrong fixes"] = True
    elif finder.startswith("idle"):
        outcome = {"found": scores(view, finder)[finder][0] >= 0.9 * IDLE_STEPS}
        for fix in idle_trims(view):
            shift = IDLE_STEPS if finder == "idle_start" else 0
            outcome["largest cut"] = largest_cut(take.given, episode, fix.start - shift, fix.stop - shift)
    else:
        outcome = {"found": SCORES[finder].is_suspect(scores(view, finder)[finder])[0]}
    writer.restore(original.version)
    return outcome


def largest_cut(given, episode, start, stop):
    """Return the largest motion, as a share of a dimension's range, in the real steps that a trim leaves out."""
    largest = 0.0
    for name in given.movers:
        values = episode[name].reshape(len(episode), -1).astype(float)
        width = given.scale(name).width
        for cut in (values[: max(0, start) + 1], values[min(stop, len(values)) - 1 :]):
            largest = max(largest, (np.ptp(cut, axis=0)[width > 0] / width[width > 0]).max(initial=0))
    return largest


def measure(shared, name):
    """Return a set's outcomes by fault, its alarms by score or check, and the largest motion that a trim cuts."""
    pattern, main = SETS[name]
    with tempfile.TemporaryDirectory() as folder:
        store = load(shared, pattern, Path(folder))
        given = DoctorInput(selection_of(store))
        alarms = {score: SCORES[score].is_suspect(values[~np.isnan(values)]) for score, values in scores(store).items()}
        for check, needs in (("units", "peers"), ("black-final", "camera")):
            if can_tell(given, needs) and (check == "units" or store.episodes["has_final"].any()):
                alarms[check] = np.isin(store.episodes["id"], [found.episode for found in findings(store, check)])
        cuts = [largest_cut(given, store.by_id(fix.ids[0]), fix.start, fix.stop) for fix in idle_trims(store)]
        chosen = [store[position] for position in evenly(np.arange(len(store)), TRIALS).tolist()]
        with es.Writer(store.path) as writer:
            outcomes = {
                fault: [trial(writer, store, episode, fault, main) for episode in chosen]
                for fault, (_, _, needs) in FAULTS.items()
                if can_tell(given, needs)
            }
    cuts += [outcome.get("largest cut", 0) for trials in outcomes.values() for outcome in trials]
    return outcomes, alarms, max(cuts)


def share(flags_by_set, counted):
    """Return a table's cells: the share of true flags, and the sets with flags of the `counted` value."""
    flags = np.concatenate([np.array(own, bool) for own in flags_by_set.values()])
    counts = {name: (list(own).count(counted), len(own)) for name, own in flags_by_set.items()}
    where = ", ".join(f"{name} {count} of {total}" for name, (count, total) in counts.items() if count)
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%}) | {where}"


def main(shared):
    measured = {name: measure(shared, name) for name in SETS}
    fixes = collections.Counter()
    print("| Planted | Found by | Found | Missed |\n|---|---|---|---|")
    for fault, (_, finder, _) in FAULTS.items():
        trials = {name: outcomes[fault] for name, (outcomes, _, _) in measured.items() if fault in outcomes}
        found = {name: [bool(outcome["found"]) for outcome in own] for name, own in trials.items()}
        fixes.update(key for own in trials.values() for outcome in own for key in outcome)
        print(f"| {fault} | `{finder}` | {share(found, counted=False)} |")
    print("\n| Score or check | False alarms | In |\n|---|---|---|")
    for finder in dict.fromkeys(finder for _, finder, _ in FAULTS.values()):
        alarms = {name: own[finder] for name, (_, own, _) in measured.items() if finder in own}
        print(f"| `{finder}` | {share(alarms, counted=True)} |")
    print(f"\nFixes of units: {fixes['right fixes']} right, {fixes['wrong fixes']} wrong")
    print(
        f"The largest motion in what `trim --idle` cuts: {max(cut for _, _, cut in measured.values()):.2%} of a range"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared"))
