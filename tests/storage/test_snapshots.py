"""A reader among other things that happen to its store."""

import shutil

import pytest

import episodestore as es
from tests.durability.stores import WINDOWS, output


@pytest.mark.skipif(WINDOWS, reason="Windows may keep a folder while a file in it is mapped")
@pytest.mark.parametrize("fate", ["moved", "deleted", "replaced"])
def test_a_store_that_is_gone_is_not_said_to_be_compacted(path, fate):
    es.Writer(path).add_episode({"x": [1]})
    store = es.open(path)
    if fate == "moved":
        path.rename(path.with_name("elsewhere"))
    else:
        shutil.rmtree(path)
    if fate == "replaced":
        es.Writer(path).add_episode({"x": [2]})
    with pytest.raises(es.EpisodeStoreError, match="moved or deleted") as caught:
        store[0]["x"]
    assert "compacted" not in str(caught.value)


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_add_fields_function_may_open_the_store_while_a_buffer_holds_episodes_back(path, on_another_thread):
    code = f"""
import faulthandler
from concurrent.futures import ThreadPoolExecutor
from episodestore.writing import committer
faulthandler.dump_traceback_later(120, exit=True)
committer.ALLOWANCE = -1000.0
signature = {{"obs": es.Field((), "int64"), "action": es.Field((), "int64"), "reward": es.Field((), "float32")}}
buffer = es.ReplayBuffer(path, signature, commit_within=60)
for number in range(3):
    buffer.add({{"obs": number, "action": 0, "reward": 0.0}})
    buffer.end(terminated=True)

def count(episode):
    store = ThreadPoolExecutor(1).submit(es.open, path).result() if {on_another_thread} else es.open(path)
    return len(store)

es.Writer(path).add_field("count", es.Field((), "int64", per_episode=True), count)
print(*(episode["count"] for episode in es.open(path)))
"""
    assert output(code, path).split() == ["3", "3", "3"]


@pytest.mark.parametrize("ids", [range(10**9), range(10**30), range(-(10**9), 0)])
def test_an_absurd_range_of_ids_is_refused_before_it_is_made(path, ids):
    writer = es.Writer(path)
    writer.add_episode({"x": [1]})
    store = es.open(path)
    for call in (writer.delete, lambda ids: store.filter(ids=ids), lambda ids: store.take("x", ids)):
        with pytest.raises(ValueError, match=r"ids may be at most 16,777,216"):
            call(ids)
