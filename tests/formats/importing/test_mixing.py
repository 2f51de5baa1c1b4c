"""Sources whose fields differ from each other's, or from the store's."""

import numpy as np
import pytest

import episodestore as es
from tests.formats.array_sets import imported, write_hdf5
from tests.rigs.rig import read

EXTRAS = [["touch"], [], ["touch", "wrist"], ["wrist"], ["touch"]]


def demo(path, number, extras, width=2):
    luck = np.random.default_rng(number)
    arrays = {"actions": luck.random((3, 2))}
    for name in ("state", *extras):
        values = luck.random((4, 2 if name == "state" else width))
        arrays |= {f"obs/{name}": values[:-1], f"next_obs/{name}": values[1:]}
    return write_hdf5(path, {f"data/demo_{number}/{name}": values for name, values in arrays.items()})


@pytest.fixture
def sources(tmp_path):
    return [demo(tmp_path / f"{number}.hdf5", number, extras) for number, extras in enumerate(EXTRAS)]


def having(store):
    return [[name for name in ("touch", "wrist") if f"obs/{name}" in episode] for episode in store]


def test_the_refusal_names_the_flag_only_where_it_helps(sources, tmp_path, path):
    with pytest.raises(es.FormatError, match=r"'obs/touch' is missing.*--mix-fields"):
        imported(sources, path)
    with pytest.raises(es.FormatError, match="is stored as") as refusal:
        imported(demo(tmp_path / "wide.hdf5", 9, ["touch", "wrist"], width=3), path)
    assert "mix" not in str(refusal.value).replace(str(tmp_path), "")


def test_mixed_sources_keep_their_values_with_any_number_of_workers(sources, tmp_path, path):
    sources.append(demo(tmp_path / "wide.hdf5", 9, ["wrist"], width=3))
    store, notes = imported(sources, path, mix_fields=True, skip_bad=True)
    assert having(store) == EXTRAS and "'obs/touch' to optional" in notes and "'obs/wrist' to fields that" in notes
    alone, _ = imported(sources[2], tmp_path / "alone")
    np.testing.assert_array_equal(store[2].with_final("obs/wrist"), alone[0].with_final("obs/wrist"))
    assert not store.signature["obs/state"].optional and not store[1]["mask/obs/touch"].any()
    report = es.import_dataset(sources, tmp_path / "parallel", mix_fields=True, skip_bad=True, workers=2)
    assert read(es.open(tmp_path / "parallel")) == read(store) and len(report.failed) == 1
    assert es.import_dataset(sources[:-1], path).existing == len(EXTRAS)


def test_a_source_that_cannot_be_read_leaves_the_fields_alone(sources, tmp_path, path):
    arrays = {"actions": np.ones((3, 2)), "obs/state": np.ones((3, 2)), "obs/word": np.ones((3, 2), "int64")}
    with es.Writer(path, {"action": es.Field((2,), "uint8"), "obs/state": es.Field((2,), "float64")}) as writer:
        before = writer.signature
    arrays["actions"][2] = 0.5
    odd = write_hdf5(tmp_path / "odd.hdf5", {f"data/demo_0/{name}": values for name, values in arrays.items()})
    with pytest.raises(es.FormatError, match="cannot hold"):
        imported(odd, path, mix_fields=True)
    assert es.open(path).signature == before


def test_undo_takes_the_wider_fields_back(sources, path):
    before, _ = imported(sources[0], path)
    es.import_dataset(sources[1:3], path, mix_fields=True)
    with es.Writer(path) as writer:
        writer.undo()
    assert es.open(path).signature == before.signature and read(es.open(path)) == read(before)


def test_undo_keeps_what_was_recorded_meanwhile(sources, tmp_path, path):
    before, _ = imported(demo(tmp_path / "all.hdf5", 9, ["touch", "grip"]), path)
    steps = {name: np.full((2, 2), 5.0) for name in ("action", "obs/state", "obs/touch", "obs/grip")}

    def record(done, total):
        if done < total:
            with es.Writer(path) as writer:
                writer.add_episode(steps)

    report = es.import_dataset(sources[:3], path, mix_fields=True, progress=record)
    with es.Writer(path) as writer:
        writer.undo(report.version)
    store = es.open(path)
    assert all(np.array_equal(store[0].with_final(name), before[0].with_final(name)) for name in steps)
    assert [[episode[name].sum() for name in steps] for episode in store[1:]] == [[20] * 4] * 3


def test_a_source_needs_no_flag_for_what_may_be_missing(sources, path):
    vector = es.Field((2,), "float64")
    fields = {"action": vector, "obs/state": vector, "obs/touch": es.Field((2,), "float64", optional=True)}
    es.Writer(path, fields | {"obs/force": es.Field((6,), "float32", stream=True)}).close()
    store, _ = imported(sources[:2], path)
    assert having(store) == EXTRAS[:2] and not store[0]["mask/obs/force"].any()
