"""When a reading is stale is settled for each episode, and goes with it through MCAP."""

import math

import numpy as np
import pytest

import episodestore as es


def write(path, max_age):
    """The sensor dies after half a second."""
    signature = {"action": es.Field((), "float32"), "force": es.Field((), "float32", stream=True, max_age=max_age)}
    with es.Writer(path, signature) as writer:
        readings = (np.arange(50) / 100, np.arange(50))
        writer.add_episode({"action": np.zeros(20)}, times=np.arange(20) / 10, streams={"force": readings})


@pytest.mark.parametrize("max_age", [None, 0.05])
@pytest.mark.parametrize("into_a_store_that_holds", [False, True])
def test_a_dead_sensor_stays_masked(path, tmp_path, max_age, into_a_store_that_holds):
    write(path, max_age)
    with es.Writer(path) as writer:
        writer.trim(0, 10)
    if into_a_store_that_holds:
        write(tmp_path / "back", math.inf)
    es.export_dataset(es.open(path), tmp_path / "out.mcap", format="mcap")
    es.import_dataset(tmp_path / "out.mcap", tmp_path / "back")
    assert es.open(tmp_path / "back")[-1]["mask/force"].tolist() == [False] * 10
