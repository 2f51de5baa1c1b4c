"""The CRCs that appends leave in a shard's header, and in the layout."""

import dataclasses
import sys

import google_crc32c
import numpy as np
import pytest

import episodestore as es
from episodestore.arrays.appender import Appender
from episodestore.arrays.layout import Layout, plan, with_blocks
from episodestore.io.folder import Folder


def new_array(folder, field, shard_rows):
    (folder / "steps/x").mkdir(parents=True)
    return with_blocks(plan(field, "steps/x", shard_rows))


@pytest.mark.parametrize("width", [100, 5000, 20_000])
def test_crcs_are_those_of_the_committed_rows_whatever_failed_appends_have_left(tmp_path, width):
    rng = np.random.default_rng(width)
    many = (1 << 20) // width + 1
    layout = new_array(tmp_path, es.Field((width,), "uint8"), 3 * many)
    committed = b""
    for _ in range(40):
        appender = Appender(Folder(tmp_path), layout, set())
        added = b""
        for count in rng.choice([1, 2, 7, layout.block_rows, many + 3], 2).tolist():
            if rng.random() < 0.4:
                appender.skip(count)
                added += bytes(count * width)
            else:
                added += rng.bytes(count * width)
                appender.append(np.frombuffer(added[-count * width :], np.uint8).reshape(count, width))
        finished = appender.finish()
        if rng.random() < 0.6:
            layout = Layout.from_json(layout.field, finished.to_json(), checked=False)
            committed += added

    shard_bytes = layout.shard_rows * width
    block_bytes = layout.block_rows * width
    assert len(layout.shards) > 1
    for shard in layout.shards:
        content = (tmp_path / layout.shard_name(shard)).read_bytes()
        rows = committed[shard * shard_bytes : (shard + 1) * shard_bytes]
        assert content[layout.body : layout.body + len(rows)] == rows
        full = [rows[at : at + block_bytes] for at in range(0, len(rows) - block_bytes + 1, block_bytes)]
        stored = np.frombuffer(content, "<u4", len(full), layout.index_bytes + 32)
        assert stored.tolist() == [google_crc32c.value(block) for block in full]
    assert layout.open_crc == google_crc32c.value(committed[len(committed) // block_bytes * block_bytes :])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems fill some holes")
def test_much_filler_takes_little_disk(tmp_path):
    layout = new_array(tmp_path, es.Field((224, 224, 3), "uint8"), 1 << 20)
    appender = Appender(Folder(tmp_path), layout, set())
    appender.skip(1000)
    layout = appender.finish()
    status = (tmp_path / layout.shard_name(0)).stat()
    assert status.st_blocks * 512 < 1 << 20 and status.st_size >= 1000 * layout.row_bytes


def test_a_shard_of_filler_alone_is_whole(path):
    with es.Writer(path, {"obs": es.Field((), "int8"), "say": es.Field((), "str")}, shard_steps=2) as writer:
        writer.add_episode({"obs": [1, 2], "say": ["a", "b"]}, final={"obs": 3})
    assert es.verify(path) == []


@pytest.mark.parametrize("forged", [{"block_rows": 3}, {"block_rows": 128}, {"block_rows": -1}, {"open_crc": 1 << 32}])
def test_impossible_blocks_are_refused(tmp_path, forged):
    layout = dataclasses.replace(new_array(tmp_path, es.Field((), "int8"), 64), **forged)
    with pytest.raises(ValueError, match=r"impossible|out of range"):
        Layout.from_json(layout.field, layout.to_json(), checked=False)
