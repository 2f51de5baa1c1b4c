"""Export to Minari's HDF5 form."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.formats.containers.hdf5 import open_file, parsed
from episodestore.formats.exporting.fields import ExportFields, check_distinct, info_path
from episodestore.formats.exporting.hdf5 import Group, write_attrs, write_steps
from episodestore.formats.exporting.minari_spaces import space_at
from episodestore.formats.exporting.target import Amount, Target
from episodestore.formats.minari import MAIN, REPEATED
from episodestore.store.episode import Episode


class _Closed(NamedTuple):
    """An episode in which every step has a next observation: `length` steps, then the observation at step `last`."""

    episode: Episode
    length: int
    last: int
    terminated: bool

    @property
    def observed(self) -> Array:
        return np.append(np.arange(self.length), self.last)


def export(target: Target) -> None:
    """Write a Minari dataset in its HDF5 form. It needs the `hdf5` extra.

    Export into Minari's folder under a name that ends in a version, such as `$MINARI_DATASETS_PATH/mine/reach-v0`,
    and `minari.load_dataset("mine/reach-v0")` finds it. Anywhere else, use `minari.MinariDataset("DEST/data")`.

    | In the store | In Minari |
    |---|---|
    | observations, actions | `observations` and `actions`, each a Dict if there are several; pictures as pixels |
    | final observations | the last row of `observations` |
    | `reward` | `rewards`; zeros if there is none |
    | endings | `terminations` and `truncations`; no ending is a truncation |
    | other fields | `infos/` |
    | where a field is missing | `infos/present/<name>` |
    | labels | `infos/<name>`, a text for each step |
    | tasks, attrs, per-episode fields, mixed rates | the episode's attributes |

    A store that came from Minari keeps its spaces and its `env_spec`, except that a Tuple becomes a Dict. Otherwise a
    space is the widest Box of its dtype, and a scalar integer action is Discrete.

    Minari needs an observation after every action. A terminated episode with no final observation repeats its last
    one, which no learner bootstraps from. Any other ends one step early, with its last action and reward in the
    attribute `last_step`; if that was its only reward, the export is refused.
    """
    fields = ExportFields(target)
    fields.need_action_and_observation()
    paths = _paths(fields)
    fields.need_reward()
    folder = target.path / "data"
    folder.mkdir(parents=True)
    lengths: list[int] = []
    with open_file(folder / MAIN, "w") as file:
        for episode in target.episodes():
            closed = _close(fields, episode)
            if not closed.length:
                continue
            index = len(lengths)
            group = file.create_group(f"episode_{index}", track_order=True)
            _write_arrays(group, fields, closed, paths)
            write_attrs(target, group, _episode_attrs(fields, closed, index))
            lengths.append(closed.length)
    target.written = Amount(episodes=len(lengths), steps=sum(lengths))
    metadata = _metadata(fields, paths, file_bytes=(folder / MAIN).stat().st_size)
    (folder / "metadata.json").write_text(json.dumps(metadata))


def _paths(fields: ExportFields) -> dict[str, str]:
    """Return each field's place in an episode."""
    paths = {name: f"observations/{short}".rstrip("/") for name, short in fields.observations.items()}
    paths |= {name: f"actions/{name[len('action/') :]}".rstrip("/") for name in fields.actions}
    paths |= {name: info_path(name) for name in fields.others}
    if fields.reward:
        paths[fields.reward] = "rewards"
    check_distinct(paths)
    fields.place_labels(paths, info_path, taken=())
    return paths


def _close(fields: ExportFields, episode: Episode) -> _Closed:
    """Return the episode ended by a termination or a timeout, with no next observation made up that may be used."""
    target = fields.target
    length = len(episode)
    terminated = target.as_terminated(episode)
    if episode.id in fields.with_final:
        return _Closed(episode=episode, length=length, last=length, terminated=terminated)
    if terminated:
        target.note("converted", "a terminated episode has no final observation, so its last one is repeated")
        return _Closed(episode=episode, length=length, last=length - 1, terminated=True)
    if fields.reward:
        rewards = fields.take(episode, fields.reward, np.arange(length))
        if rewards[-1] and not rewards[:-1].any():
            raise UsageError(
                f"episode {episode.id} has its only reward on its last step, which Minari cannot hold without an "
                "observation after it; if such episodes end there, mark them with `episodestore relabel STORE "
                f"--ids {episode.id} --set-ending terminated`, or export as d4rl or robomimic, which keep every step"
            )
    target.note("skipped", "the last action and reward of an episode with no observation after them: see `last_step`")
    return _Closed(episode=episode, length=length - 1, last=length - 1, terminated=False)


def _write_arrays(group: Group, fields: ExportFields, closed: _Closed, paths: dict[str, str]) -> None:
    steps = np.arange(closed.length)
    for name, path in paths.items():
        rows = closed.observed if fields.signature[name].observation else steps
        write_steps(group, path, fields, closed.episode, name, rows)
    if fields.reward is None:
        group["rewards"] = np.zeros(closed.length)
    group.require_group("infos")  # Minari cannot print an episode that has none.
    is_last = steps == steps[-1]
    group["terminations"] = is_last & closed.terminated
    group["truncations"] = is_last & (not closed.terminated)


def _episode_attrs(fields: ExportFields, closed: _Closed, index: int) -> Attrs:
    episode = closed.episode
    attrs = fields.episode_attrs(episode)
    if closed.last < closed.length:
        attrs[REPEATED] = True
    if closed.length < len(episode):
        left_out = [*fields.actions, fields.reward] if fields.reward else fields.actions
        left_out = [*left_out, *fields.presence_of(left_out)]
        attrs |= {f"last_step/{name}": fields.value(episode, name, len(episode) - 1) for name in left_out}
    if np.asarray(attrs.get("id", index)).tolist() != index:
        fields.target.note("skipped", "the attr 'id', since Minari numbers its episodes anew")
    return attrs | {"id": index, "total_steps": closed.length}


def _metadata(fields: ExportFields, paths: dict[str, str], file_bytes: int) -> Attrs:
    target = fields.target
    metadata = fields.dataset_attrs(paths) | {
        "dataset_id": _dataset_id(target),
        "minari_version": "0.5.0",
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": target.written.episodes,
        "total_steps": target.written.steps,
        "dataset_size": round(file_bytes / 1e6, 1),
    }
    names = {path: name for name, path in paths.items()}
    for key, path in {"observation_space": "observations", "action_space": "actions"}.items():
        imported = parsed(metadata.get(key))
        metadata[key] = json.dumps(space_at(path, fields, names, imported))
    if not isinstance(metadata.get("author", []), list):
        metadata["author"] = [metadata["author"]]
    return metadata


def _dataset_id(target: Target) -> str:
    """Return the id under which Minari finds the dataset: its place in Minari's folder, else its name."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser().resolve()
    dest = target.dest.resolve()
    name = dest.relative_to(root).as_posix() if root in dest.parents else dest.name
    valid = re.sub(r"[^\w/-]", "_", name)
    if not re.search(r"-v\d+$", name):
        valid += "-v0"
    if valid != name:
        target.note("warning", f"its id is {valid!r}; minari.load_dataset needs the folder to have that name")
    return valid
