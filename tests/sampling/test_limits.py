"""An absurd size works or is refused by name, under a cap on memory."""

import subprocess
import sys

import pytest

from tests.sampling.build import counting

SCRIPT = """
import itertools, resource, sys
import episodestore as es

store, huge = es.open(sys.argv[1]), 10**9
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
steps = es.Windows(store, {"action": 0})
for name, call in [
    ("window of 'action'", lambda: es.Windows(store, {"action": range(huge)})),
    ("window of 'action'", lambda: es.Windows(store, {"action": itertools.count()})),
    ("frame_stack", lambda: es.Transitions(store, frame_stack=huge)),
    ("action_horizon", lambda: es.Transitions(store, action_horizon=huge)),
    ("length", lambda: es.Sequences(store, huge)),
    ("batch_size", lambda: es.Sampler(steps, huge, order="random")),
    ("batch_size", lambda: es.Sampler(es.Mixture([steps], [1]), huge)),
    ("batch_size", lambda: es.Sampler(es.Sequences(store, 10**6), 256, order="random")),
    ("indices", lambda: es.Sequences(store, 10**6)[[0] * 256]),
    ("no index", lambda: steps[range(huge)]),
]:
    try:
        call()
    except es.EpisodeStoreError as error:
        assert name in str(error), error
    else:
        raise AssertionError(name)
assert es.Transitions(store, n_step=huge)[0]["sample/n_step"] == 5
assert len(next(iter(es.Sampler(steps, huge)))["action"]) == len(steps[:huge]["action"]) == 5
assert len(next(iter(es.Sampler(steps, 4, order="random", num_batches=huge)))["action"]) == 4
assert es.Sequences(store, 2, stride=huge)[0]["action"].tolist() == [0, 1]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_a_size_of_a_billion_works_or_is_refused_by_name(path):
    counting(path, [5], terminated=True)
    done = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
