"""A buffer's quick checks accept, cast and refuse exactly what a writer's do."""

import numpy as np
import pytest

import episodestore as es

VALUES = {
    "float64": np.array([0.1, -200.7]),
    "list": [0.1, 3],
    "int8": np.array([-128, 127], np.int8),
    "large": np.array([1e4, 6e4]),
    "not finite": np.array([np.nan, np.inf]),
    "overflow": np.array([0, 1e300]),
    "rounded integer": np.array([0, 2**24 + 1]),
    "lowest integer": np.array([0, -(2**63)]),
    "masked": np.ma.array([1.0, 2.0], mask=[True, False]),
    "shape": np.zeros(3),
    "uneven list": [1.0, [2.0]],
    "text": ["1", "2"],
    "complex": np.array([1j, 2]),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_a_value_narrows_as_in_a_recording(tmp_path, dtype, value):
    signature = {"obs": es.Field((2,), dtype)}

    def outcome(owner, sink):
        with owner:
            try:
                sink.add({"obs": value})
            except es.SignatureError as error:
                return str(error).partition("'obs'")[2]
            sink.end()
        return es.open(owner.path)[0]["obs"].tobytes()

    writer = es.Writer(tmp_path / "recorded", signature)
    buffer = es.ReplayBuffer(tmp_path / "buffered", signature, action=None, reward=None)
    assert outcome(buffer, buffer) == outcome(writer, writer.episode())
