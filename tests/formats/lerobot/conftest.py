import numpy as np
import pytest

import episodestore as es
from tests.codecs.pictures import pictures
from tests.formats.lerobot.stores import LABELS, SIGNATURE


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def store(path):
    rng = np.random.default_rng(0)
    with es.Writer(path, SIGNATURE) as writer:
        for seed, (length, labels) in enumerate(zip((5, 4, 1), LABELS)):
            steps = {
                name: pictures(length, field.shape, seed)
                if field.dtype == np.uint8
                else rng.uniform(0, 30000, (length, *field.shape)).astype(field.dtype)
                for name, field in SIGNATURE.items()
            }
            steps["timestamp"] = 500 + 33 * np.arange(length)
            writer.add_episode(steps, **labels)
    return es.open(path)
