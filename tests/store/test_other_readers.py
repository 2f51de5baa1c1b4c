"""A store is plain Zarr: zarr-python and tensorstore read it in a process that never imports episodestore."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import episodestore as es

READER = """
import pickle, sys, tensorstore, zarr
path = sys.argv[1]
members = zarr.open_group(path, mode="r").members(max_depth=None)
by_zarr = {name: node[:] for name, node in members if isinstance(node, zarr.Array)}
by_tensorstore = {
    name: tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path}/{name}"}})
    .result().read().result()
    for name, values in by_zarr.items() if values.dtype.kind in "biufc"
}
assert "episodestore" not in sys.modules
pickle.dump((by_zarr, by_tensorstore), sys.stdout.buffer)
"""
DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64", "complex64"]
ODD_NAMES = ["RGB", "rgb", "Rgb/x", "aux", "a:b", "a_b", "zarr.json", ".", "../../up", "__x", "größe", "n" * 400]


def read_elsewhere(path):
    done = subprocess.run([sys.executable, "-W", "error", "-c", READER, path], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("shard_steps", [8, None])
def test_every_layout_reads_back_without_a_warning(path, shard_steps):
    rng = np.random.default_rng(0)
    numbers = {
        f"{dtype}.{codec}": es.Field((2, 3), dtype, codec=codec) for dtype in DTYPES for codec in ("raw", "zstd", "lz4")
    }
    numbers |= {"obs/x": es.Field((), "float32"), "empty": es.Field((0, 2), "int8")}
    numbers |= {name: es.Field((), "int32") for name in ODD_NAMES}
    others = {
        "text": es.Field((), "str"),
        "texts": es.Field((2,), "str"),
        "plan": es.Field((3, 2), "int16", ragged=True),
        "goal": es.Field((2,), "float32", per_episode=True),
    }
    expected = {name: [] for name in numbers}
    writer = es.Writer(path, numbers | others, shard_steps=shard_steps, attrs={"fps": 5})
    for length in (5, 13):
        steps = {name: rng.integers(0, 100, (length, *f.shape)).astype(f.dtype) for name, f in numbers.items()}
        for name, values in steps.items():
            expected[name] += [values, np.full_like(values[:1], 7 * (name == "obs/x"))]
        steps |= {"text": ["é"] * length, "texts": [["a", "bc"]] * length, "plan": [[[1, 2]]] * length}
        writer.add_episode(steps, final={"obs/x": 7}, values={"goal": [length, 0]}, task="t", attrs={"n": length})
    with writer.episode() as still_open:
        still_open.add({name: values[0] for name, values in steps.items()})
        by_zarr, by_tensorstore = read_elsewhere(path)
        still_open.discard()
    paths = {name: entry[0] for name, entry in json.loads((path / "_store/commit.json").read_text())["arrays"].items()}
    assert len({path.lower() for path in paths.values()}) == len(paths)
    assert paths["steps/obs/x"] == "steps/obs/x"
    for name, parts in expected.items():
        for found in (by_zarr, by_tensorstore):
            np.testing.assert_array_equal(found[paths[f"steps/{name}"]], np.concatenate(parts), strict=True)
        np.testing.assert_array_equal(es.open(path)[1][name], parts[2], strict=True)
    assert by_zarr["steps/text"].tolist() == ["é"] * 5 + [""] + ["é"] * 13 + [""]
    assert by_zarr["steps/texts"][6].tolist() == ["a", "bc"]
    assert (by_zarr["steps/plan"][0].tolist(), by_zarr["lengths/plan"][0]) == ([[1, 2], [0, 0], [0, 0]], 1)
    assert by_tensorstore["values/goal"].tolist() == [[5, 0], [13, 0]]
    assert by_tensorstore["episodes/table"][:, :4].tolist() == [[0, 0, 5, 1], [1, 6, 13, 1]]
    assert (by_zarr["episodes/tasks"].tolist(), json.loads(by_zarr["episodes/attrs"][1])) == (["t"], {"n": 13})
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]
