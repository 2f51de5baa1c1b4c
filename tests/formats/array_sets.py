"""Small datasets in the HDF5 and Zarr layouts, and ways to look at what they became."""

import io
import json
import shlex

import h5py
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from PIL import Image

import episodestore as es
from episodestore.cli.main import cli
from episodestore.formats.importing.driver import import_dataset


def write_hdf5(path, arrays, attrs=None):
    """Write arrays by path, and attrs by the path of their group."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
        for name, values in (attrs or {}).items():
            file.require_group(name).attrs.update(values)
    return path


def robomimic(path, lengths=(3, 4, 2), side=8, seed=0, **storage):
    """Write demos with a state and a camera, each with next_obs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        env = {"env_name": "Lift", "type": 1, "env_kwargs": {"control_freq": 20}}
        file.create_group("data").attrs["env_args"] = json.dumps(env)
        for index, length in enumerate(lengths):
            rng, demo = np.random.default_rng([seed, index]), file.create_group(f"data/demo_{index}")
            camera = rng.integers(0, 256, (length + 1, side, side, 3), np.uint8)
            for name, rows in {"state": rng.normal(size=(length + 1, 5)), "camera": camera}.items():
                demo.create_dataset(f"obs/{name}", data=rows[:-1], **storage)
                demo.create_dataset(f"next_obs/{name}", data=rows[1:], **storage)
            demo.create_dataset("actions", data=rng.normal(size=(length, 2)), **storage)
            demo["rewards"], demo["dones"] = rng.normal(size=length), np.arange(length) == length - 1
    return path


def replay_zarr(path, arrays, ends, chunk=4):
    """Write a Diffusion Policy buffer, with the metadata laid out as zarr-python 2 does."""
    root = zarr.open_group(path, mode="w", zarr_format=2)
    every = {"write_empty_chunks": True}
    for name, array in arrays.items():
        root.create_array(f"data/{name}", data=array, chunks=(chunk, *array.shape[1:]), config=every)
    root.create_array("meta/episode_ends", data=np.array(ends), config=every)
    for described in path.rglob(".zarray"):
        described.write_text(json.dumps(json.loads(described.read_text()), sort_keys=True))
    return path


def encoded(pixels, format="JPEG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def imported(source, path, **options):
    """Return the store and the report's notes as one text."""
    report = import_dataset(source, path, **options)
    return es.open(path), notes(report)


def answers(source, path, match, **options):
    """Check that an import is refused, run each command that it prints, and return the stores by their flags."""
    with pytest.raises(es.FormatError, match=match) as refusal:
        import_dataset(source, path, **options)
    lines = [line.strip() for line in str(refusal.value).splitlines()]
    stores = {}
    for command in (shlex.split(line) for line in lines if line.startswith("episodestore import")):
        result = CliRunner().invoke(cli, command[1:], catch_exceptions=False)
        assert result.exit_code == 0, (command, result.output)
        stores[command[-1]] = es.open(path.rename(path.with_name(f"answer_{len(stores)}_{path.name}")))
    return stores


def notes(report):
    return "\n".join(f"{kind}: {text}" for kind, text in report.notes)


def endings(store):
    return ["terminated" if e.terminated else "truncated" if e.truncated else None for e in store]


def lengths(store):
    return [len(episode) for episode in store]


def rows(store, name, finals=False):
    """Return a field's steps over all episodes, each followed by its final value if asked."""
    parts = [[e[name], *([np.asarray(e.final[name])[None]] if finals else [])] for e in store]
    return np.concatenate([part for both in parts for part in both])


def transitions(store):
    samples = es.Transitions(store, gamma=1.0)
    return samples[np.arange(len(samples))]


def contents(store):
    """Return everything in a store as plain values, to compare with another's."""
    return [
        {name: np.asarray(episode[name]).tolist() for name in store.signature}
        | {"final": episode.final and {k: np.asarray(v).tolist() for k, v in episode.final.items()}}
        | {"about": (episode.task, episode.terminated, episode.truncated, dict(episode.attrs))}
        for episode in store
    ]


def d4rl_table(tmp_path, count=7, **columns):
    steps = np.arange(count, dtype=np.float32)
    arrays = {"observations": steps[:, None], "actions": -steps[:, None], "rewards": np.zeros(count)}
    return write_hdf5(tmp_path / "flat.hdf5", arrays | {k: np.array(v) for k, v in columns.items()})
