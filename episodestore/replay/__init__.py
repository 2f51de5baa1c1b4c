"""A store that is written and sampled at once.

`buffer` is the public class, and a `handle` guards all that is behind it.

In: `intake` checks steps, one env's (`steps`) or many (`columns`). `live` has them put into the `open_episodes`, whose
values lie in `pending` rows, stores those that end through `commits`, and evicts. `index` lists every episode.

Out: a `reader` for each kind of sample numbers the valid steps as its `anchors`, draws among them, by `priorities` if
there are any, and reads `rows`, or leaves that to a worker (`sending`).

`ring` is for frameworks that number their steps as a ring, and draw them in other processes.
"""
