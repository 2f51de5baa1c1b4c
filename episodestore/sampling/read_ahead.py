"""Reading an epoch's batches ahead of the loop that takes them, in the way that suits their size.

For small rows the cost is NumPy's calls, not bytes, so many batches are read as one block and then cut apart.
Costly batches are read one by one on a thread while the caller works, and their bytes are fetched before that.
"""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from episodestore.aliases import Array
from episodestore.sampling.order import Order
from episodestore.sampling.plan import Batch, Finish
from episodestore.sampling.reader import SampleReader

#: From this `SampleReader.cost` on, a batch is costly.
_COSTLY = 1 << 20
#: The most that a block of small batches may cost and hold.
_BLOCK_COST = 8 << 20
_BLOCK_SAMPLES = 32_768
#: The first block is this many times smaller, so that a loop that takes only a batch or two pays for little more.
_FIRST_BLOCK_DIVISOR = 8
#: How many costly batches are read, and how many are fetched, ahead of the loop.
_READ_AHEAD = 2
_FETCH_AHEAD = 4
#: How many costly batches are in memory at once: those read ahead, the one being handed over, and the caller's last.
BATCHES_IN_MEMORY = _READ_AHEAD + 2


def batches(reader: SampleReader, order: Order, epoch: int, start: int) -> Iterator[Batch]:
    """Return an epoch's batches from number `start` on, with `sample/real`, and before the transform."""
    if is_costly(reader, order):
        return _on_a_thread(reader, order, epoch, start)
    blocks = _blocks(reader, order, epoch, start)
    return itertools.chain.from_iterable(_cut(block, order.batch_size) for block in blocks)


def is_costly(reader: SampleReader, order: Order) -> bool:
    """Say whether a batch is worth fetching ahead, and reading by itself."""
    return order.batch_size * reader.cost >= _COSTLY


def luck_for(reader: SampleReader, order: Order, epoch: int, first: int, indices: Array) -> Array | None:
    return order.luck(epoch, first, len(indices)) if reader.takes_luck else None


def prefetch(reader: SampleReader, order: Order, epoch: int, number: int) -> None:
    indices, _ = order.indices(epoch, number)
    reader.prefetch(indices, luck_for(reader, order, epoch, number, indices))


def _start(reader: SampleReader, order: Order, epoch: int, first: int, count: int) -> Finish:
    """Begin to read up to `count` consecutive batches as one."""
    indices, real = order.indices(epoch, first, min(count, order.batches - first))
    finish = reader.start(indices, luck_for(reader, order, epoch, first, indices))
    return lambda: finish() | {"sample/real": real}


def _blocks(reader: SampleReader, order: Order, epoch: int, start: int) -> Iterator[Batch]:
    """Yield blocks of batches. Random rows wait on memory, so each block is gathered while the last is used."""
    samples = min(_BLOCK_COST // reader.cost, _BLOCK_SAMPLES)
    per_block = 1 if reader.is_batchwise else max(1, samples // order.batch_size)
    in_first_block = max(1, per_block // _FIRST_BLOCK_DIVISOR)
    yield _start(reader, order, epoch, start, in_first_block)()
    started: collections.deque[Finish] = collections.deque()
    for first in range(start + in_first_block, order.batches, per_block):
        started.append(_start(reader, order, epoch, first, per_block))
        if len(started) > 1:
            yield started.popleft()()
    if started:
        yield started.pop()()


def _cut(block: Batch, size: int) -> list[Batch]:
    """Return a block's batches, as views that share no bytes."""
    keys = list(block)
    full, rest = divmod(len(block["sample/real"]), size)
    by_batch = [values[: full * size].reshape(full, size, *values.shape[1:]) for values in block.values()]
    cut = [dict(zip(keys, batch_values)) for batch_values in zip(*by_batch)]
    if rest:
        cut.append({key: values[full * size :] for key, values in block.items()})
    return cut


def _on_a_thread(reader: SampleReader, order: Order, epoch: int, start: int) -> Iterator[Batch]:
    unfetched = iter(range(start, order.batches))

    def read(number: int) -> Batch:
        for ahead in itertools.islice(unfetched, _FETCH_AHEAD if number == start else 1):
            prefetch(reader, order, epoch, ahead)
        return _start(reader, order, epoch, number, 1)()

    thread = ThreadPoolExecutor(1, thread_name_prefix="episodestore-sampler")
    reading: collections.deque[Future[Batch]] = collections.deque()
    try:
        for number in range(start, order.batches):
            reading.append(thread.submit(read, number))
            if len(reading) > _READ_AHEAD:
                yield reading.popleft().result()
        while reading:
            yield reading.popleft().result()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
