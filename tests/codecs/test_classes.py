"""What each codec says of itself is true."""

import numpy as np
import pytest

from episodestore import codecs
from episodestore.fields.field import CODECS, Field


def test_every_name_that_a_field_takes_has_a_class_with_its_own_reference_entry():
    assert set(codecs.CLASSES) == {*CODECS, "text"}
    assert all(codecs.class_of(name).__doc__ for name in codecs.CLASSES)


@pytest.mark.parametrize("name", CODECS)
def test_mapped_lossy_and_sequential_are_what_the_chunks_show(name):
    codec = codecs.codec_for(Field((16, 16, 3), "uint8", codec=name))
    picture = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    encode = codec.encoder()
    chunks = [encode(picture), encode(picture)]
    decoded = np.empty_like(picture)
    codec.decode_run(chunks, [None, decoded])
    assert codec.mapped == (chunks[0] == picture.tobytes())
    assert codec.lossy != np.array_equal(decoded, picture)
    assert codec.sequential != codec.is_keyframe(chunks[1])
